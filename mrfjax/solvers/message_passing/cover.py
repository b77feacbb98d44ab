"""A graph of listed edges as its bipartite double cover: each side holds a copy of every site."""

import equinox as eqx
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.incidence import Incidence
from mrfjax.energies.labelwise import cheapest
from mrfjax.solvers.message_passing.bipartite import (
    Bipartite,
    Link,
    Messages,
    Rule,
    Side,
    in_units,
    label_cost,
    reply,
    unary_in_units,
)
from mrfjax.solvers.message_passing.lattice import Lattice


class _Listed(Link):
    ends: Incidence
    left: int = eqx.field(static=True)
    """Which of its edges' ends is on the left side."""


class Cover(Bipartite):
    links: tuple[_Listed, ...]
    degrees: Float[Array, "1 N"]

    @staticmethod
    def of(graph: FactorGraph, unit: Array, dtype: DTypeLike, *, differences: bool) -> "Cover":
        links = tuple(
            _Listed(edges.weight, table, edges.incidence, left)
            for edges in (in_units(edges, unit, dtype) for edges in graph.edges)
            for left, table in enumerate((edges.potential, edges.potential.transposed()))
        )
        degrees = sum(link.ends.to_site(jnp.ones(len(link.weight), jnp.float32), link.left) for link in links)
        unary = unary_in_units(graph, unit, dtype, differences)
        return Cover((unary, unary), links, unit, jnp.asarray(degrees)[None])

    def deliver(self, values: Array, link: _Listed, side: int) -> Array:
        return link.ends.to_site(values.astype(jnp.float32), link.left ^ side, lead=1)

    def reply(self, belief: Side, messages: Messages, side: int, rule: Rule) -> Messages:
        def along(link: _Listed, had: Side) -> Side:
            source = unfused(lambda: link.ends.at_site(belief, link.left ^ side, lead=1))
            return reply(source, 0, had, link.weight, link.table_from(side), rule)

        return tuple(map(along, self.links, messages))

    def merge(self, left: Array, right: Array) -> Array:
        return right

    def decode(self, graph: FactorGraph, belief: Side) -> Int[Array, " N"]:
        return cheapest(lambda label: label_cost(belief, label, graph.num_labels), graph.num_labels)[0]

    def share(self, lean: ArrayLike) -> ArrayLike:
        return self.share_of(jnp.maximum(self.degrees / 2, 1), lean)


def bipartite(graph: FactorGraph, unit: Array, dtype: DTypeLike, *, differences: bool = False) -> Bipartite:
    return (Cover if graph.listed else Lattice).of(graph, unit, dtype, differences=differences)
