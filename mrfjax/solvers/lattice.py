"""A pairwise grid as a bipartite graph of flat arrays, the layout in which messages pass.

With every stride made odd, the flat index's parity is a checkerboard. Its even sites are the left side and
its odd sites the right, and a direction on the grid becomes a shift between two contiguous arrays. Where some
neighbours have equal parity, as diagonal ones do, each side holds a copy of every site instead.
"""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mrfjax import grid
from mrfjax.energies.graph import FactorGraph, Table, cheapest, least, lesser
from mrfjax.fusion import apart
from mrfjax.grid import Offset, Shape
from mrfjax.solvers import icm

Side = Float[Array, "K sites"]
Messages = tuple[Side, ...]
"""An array for each link. Whichever way a message goes, it is stored at its edge's left site."""
Rule = Callable[[Side, Array, Table], Side]

LEFT, RIGHT = 0, 1

# XLA's CPU back end may not vectorise a loop that it cannot share evenly between its threads.
_ROUND_LENGTH = 384

MAX_COST = 1024.0
"""The most that an edge can cost here. Dozens of messages of this size still add up in float16."""


class Layout(eqx.Module):
    """Where each site of a grid goes. Arrays here end with the grid's axes."""

    shape: Shape = eqx.field(static=True)
    checkerboard: bool = eqx.field(static=True)

    @property
    def padded(self) -> Shape:
        """The shape with odd strides. No edge enters the padding or wraps round, as its weight is zero."""
        if not self.checkerboard:
            return self.shape
        return (self.shape[0], *(size | 1 for size in self.shape[1:]))

    def split(self, array: Array) -> tuple[Array, Array]:
        lead = array.shape[: -len(self.shape)]
        flat = grid.pad(array, [0] * array.ndim, np.subtract(lead + self.padded, array.shape)).reshape(
            *lead, -1
        )
        flat = apart(lambda: jnp.pad(flat, [(0, 0)] * len(lead) + [(0, -flat.shape[-1] % _ROUND_LENGTH)]))
        return apart(lambda: (flat[..., 0::2], flat[..., 1::2])) if self.checkerboard else (flat, flat)

    def merge(self, left: Array, right: Array) -> Array:
        lead = left.shape[:-1]
        flat = jnp.stack([left, right], axis=-1).reshape(*lead, -1) if self.checkerboard else left
        padded = flat[..., : math.prod(self.padded)].reshape(lead + self.padded)
        return grid.box(padded, [0] * padded.ndim, lead + self.shape)

    def step(self, offset: Offset) -> int:
        """How much further along the right side a left site's neighbour lies."""
        flat = sum(step * math.prod(self.padded[axis + 1 :]) for axis, step in enumerate(offset))
        return (flat - 1) // 2 if self.checkerboard else flat


class Link(eqx.Module):
    """The edges from each left site `i` to the right site `i + step`."""

    step: int = eqx.field(static=True)
    weight: Float[Array, " sites"]
    table: Table

    def table_from(self, side: int) -> Table:
        return self.table.transposed() if side == RIGHT else self.table


class Lattice(eqx.Module):
    """A graph's costs in units of `unit`, with every edge's cost finite. Each `Edges` gives two links in a row."""

    layout: Layout
    left: Side
    right: Side
    links: tuple[Link, ...]
    unit: Float[Array, ""]

    @staticmethod
    def of(graph: FactorGraph, unit: Array, dtype: DTypeLike) -> "Lattice":
        layout = Layout(graph.shape, all(sum(edges.offset) % 2 for edges in graph.edges))
        links = []
        for edges in graph.edges:
            scale = jnp.where(edges.typical_weight > 0, edges.typical_weight, unit)
            for offset, weight, table in edges.ends():
                values = jnp.minimum((table.values - table.values.min()) * (scale / unit), MAX_COST)
                weight = layout.split(jnp.clip(weight / scale, -MAX_COST, MAX_COST).astype(dtype))[0]
                links.append(Link(layout.step(offset), weight, table.with_values(values)))
        return Lattice(layout, *layout.split((graph.unary / unit).astype(dtype)), tuple(links), unit)

    def silence(self) -> Messages:
        return tuple(jnp.zeros_like(self.left) for _ in self.links)

    def arrivals(self, messages: Messages, side: int) -> list[Side]:
        """The messages to one side, each at the site that receives it."""
        steps = [-link.step if side == RIGHT else 0 for link in self.links]
        return [grid.shift(message, (0, step)) for message, step in zip(messages, steps, strict=True)]

    def belief(self, messages: Messages, side: int) -> Side:
        """One side's unary costs plus the messages to it."""
        terms = [self.right if side == RIGHT else self.left, *self.arrivals(messages, side)]
        return functools.reduce(jnp.add, (term.astype(jnp.float32) for term in terms))

    def reply(self, belief: Side, messages: Messages, side: int, rule: Rule) -> Messages:
        """The messages from one side, each from the `belief` less the message that it answers."""
        steps = [link.step if side == RIGHT else 0 for link in self.links]
        margin = max(map(abs, steps), default=0)
        belief = apart(lambda: jnp.pad(belief, [(0, 0), (margin, margin)])) if margin else belief
        return tuple(
            _reply(belief, message, link.weight, link.table_from(side), margin + step, rule)
            for link, message, step in zip(self.links, messages, steps, strict=True)
        )

    def decode(self, graph: FactorGraph, belief: Side) -> Int[Array, "*grid"]:
        """A labelling from the right side's beliefs, polished by two ICM sweeps."""
        right = apart(lambda: cheapest(lambda label: belief[label].astype(jnp.float32), len(belief))[0])
        if not self.layout.checkerboard:
            return icm.sweep(graph, self.layout.merge(right, right), icm.mode, times=2)

        def sweep(_: Array, sides: tuple[Array, Array]) -> tuple[Array, Array]:
            left = self._best_labels(sides[RIGHT], LEFT)
            return left, self._best_labels(left, RIGHT)

        return self.layout.merge(*lax.fori_loop(0, 2, sweep, (right, right)))

    def _best_labels(self, others: Int[Array, " sites"], side: int) -> Int[Array, " sites"]:
        """One side's cheapest labels, given the other side's."""
        terms = []
        for link in self.links:
            weight = grid.shift(link.weight, (-link.step if side == RIGHT else 0,))
            theirs = grid.shift(others, (-link.step if side == RIGHT else link.step,))
            terms.append((*apart(lambda *pair: pair, weight, theirs), link.table_from(side)))

        def cost(label: Array) -> Array:
            unary = (self.right if side == RIGHT else self.left)[label].astype(jnp.float32)
            return sum(
                (weight.astype(jnp.float32) * table(label, theirs) for weight, theirs, table in terms), unary
            )

        return apart(lambda: cheapest(cost, len(self.left))[0])


def unsuited(graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
    """The objections of a solver that passes messages. Outside `jit`, `solve` has already avoided them."""
    repels = [edges.weight.min() < 0 for edges in graph.edges if edges.potential.structured]
    return {"under a JAX transformation, give negative weights to Pairwise": jnp.any(jnp.array(repels, bool))}


def _reply(belief: Side, message: Side, weight: Array, table: Table, start: int, rule: Rule) -> Side:
    def costs(label: Array | slice = slice(None)) -> Array:
        own = belief[label, start : start + len(weight)]
        return own.astype(jnp.float32) - message[label].astype(jnp.float32)

    def reply(floor: Array) -> Side:
        sent = rule(costs() - floor[None], weight.astype(jnp.float32), table)
        return lesser(sent, MAX_COST).astype(message.dtype)

    return apart(reply, apart(lambda: least(costs, len(message))))
