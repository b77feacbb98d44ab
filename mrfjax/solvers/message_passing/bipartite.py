"""The form in which messages pass: a left and a right side of sites, which answer each other in turn."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.xla import fold, stacks_in_one_pass, unfused
from mrfjax.energies.factors import HARD, Edges, Table, typical
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import least, lesser
from mrfjax.solvers.message_passing.messages import Rows, min_sum, min_sum_difference, min_sum_potts

Side = Float[Array, "K sites"]
Messages = tuple[Side, ...]
"""An array for each link. Whichever way a message goes, it is stored in the order of the link's edges."""
Rule = Callable[[Rows, Array, Table], Side]

LEFT, RIGHT = 0, 1

MAX_COST = 1024.0
"""The most that an edge can cost here. Dozens of messages of this size still add up in float16."""


class Link(eqx.Module):
    """Edges from left sites to right sites. Each of a graph's `Edges` gives two links in a row, one from each end."""

    weight: Float[Array, " edges"]
    table: Table

    def table_from(self, side: int) -> Table:
        return self.table.transposed() if side == RIGHT else self.table


class Bipartite(eqx.Module):
    """A graph's costs in units of `unit`, with every edge's cost finite."""

    unary: tuple[Side, Side]
    links: tuple[Any, ...]
    unit: Float[Array, ""]

    @abc.abstractmethod
    def deliver(self, values: Array, link: Any, side: int) -> Array:
        """A link's values, summed at their edges' sites on one side."""

    @abc.abstractmethod
    def reply(self, belief: Side, messages: Messages, side: int, rule: Rule) -> Messages:
        """One side's answers to the messages that it has had."""

    @abc.abstractmethod
    def merge(self, left: Array, right: Array) -> Array:
        """The two sides' values, back on the grid."""

    @abc.abstractmethod
    def decode(self, graph: FactorGraph, belief: Side) -> Int[Array, "*grid"]:
        """A labelling from the right side's beliefs."""

    @abc.abstractmethod
    def share(self, lean: ArrayLike) -> ArrayLike:
        """`share_of` the chains through each site."""

    @staticmethod
    def share_of(chains: ArrayLike, lean: ArrayLike) -> ArrayLike:
        """One over the number of chains, leaning towards belief propagation's 1. More than three lean no further."""
        return (1 + lean * jnp.minimum(chains - 1, 2)) / chains

    def zero_messages(self) -> Messages:
        unary = self.unary[LEFT]
        return tuple(jnp.zeros((len(unary), len(link.weight)), unary.dtype) for link in self.links)

    def belief(self, messages: Messages, side: int) -> Side:
        """One side's unary costs plus the messages to it."""

        def add(total: Side, arrival: tuple[Side, Link]) -> Side:
            return total + self.deliver(*arrival, side).astype(jnp.float32)

        return fold(add, list(zip(messages, self.links, strict=True)), self.unary[side].astype(jnp.float32))


def in_units(edges: Edges, unit: Array, dtype: DTypeLike) -> Edges:
    """Only the weights are stored narrow, so they take all of the scale."""
    scale = edges.typical_penalty(len(edges.potential.values), HARD * unit)
    scale = jnp.where(scale > 0, scale, unit / jnp.maximum(typical(edges.weight), 1e-30))
    table = edges.potential.with_values(jnp.minimum(edges.potential.values / scale, MAX_COST**3))
    weight = unfused(lambda: jnp.clip(edges.weight * (scale / unit), -MAX_COST, MAX_COST).astype(dtype))
    return dataclasses.replace(edges, weight=weight, potential=table)


def unary_in_units(graph: FactorGraph, unit: Array, dtype: DTypeLike, differences: bool) -> Array:
    """With `differences`, two labels take one row, the second's costs less the first's. That is min-sum only."""
    unary = graph.unary[1:] - graph.unary[:1] if differences and graph.num_labels == 2 else graph.unary
    return (unary / unit).astype(dtype)


def label_cost(side: Side, label: Any, num_labels: int) -> Array:
    """One label's costs, in float32. A side with one row for two labels holds their difference."""
    if len(side) == num_labels:
        return side[label].astype(jnp.float32)
    return side[0].astype(jnp.float32) if label else jnp.zeros(side.shape[1:], jnp.float32)


@functools.partial(jax.jit, static_argnames=("start", "rule"))
def reply(belief: Side, start: int, message: Side, weight: Array, table: Table, rule: Rule) -> Side:
    """The message from the sites at `start` onwards, given their `belief` and the `message` that they have had."""

    def costs(labels: int | slice) -> Array:
        return belief[labels, start : start + len(weight)].astype(jnp.float32) - message[labels].astype(jnp.float32)

    def send(floor: Array) -> Side:
        sent = rule(lambda labels: costs(labels) - floor[None], weight.astype(jnp.float32), table)
        return lesser(sent, MAX_COST).astype(message.dtype)

    def send_potts() -> Side:
        penalty = lesser(weight.astype(jnp.float32) * table.values.max(), MAX_COST)
        return min_sum_potts([costs(label) for label in range(len(message))], penalty).astype(message.dtype)

    def send_difference() -> Side:
        sent = min_sum_difference(costs(0), weight.astype(jnp.float32), table)
        return lesser(-lesser(-sent, MAX_COST), MAX_COST)[None].astype(message.dtype)

    if len(message) < len(table.values):
        return unfused(send_difference)
    if rule is min_sum and table.band == 0 and stacks_in_one_pass(len(message)):
        return unfused(send_potts)
    return unfused(send, unfused(lambda: least(costs, len(message))))


def unsuited(graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
    """The refusals of a solver that passes messages. Where `solve` can read the weights, it avoids them."""
    repels = [edges.weight.min() < 0 for edges in graph.edges if edges.potential.structured]
    return {"under a JAX transformation, only Pairwise takes negative weights": jnp.any(jnp.array(repels, bool))}
