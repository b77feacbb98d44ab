"""A pairwise grid as a bipartite graph of flat arrays, the layout in which messages pass.

With every stride made odd, the flat index's parity is a checkerboard. Its even sites are the left side and its odd
sites the right, and a direction on the grid becomes a shift between two contiguous arrays. Where some neighbours
have equal parity, as diagonal ones do, each side holds a copy of every site instead.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import devices, grid
from mrfjax.core.grid import Offset, Shape
from mrfjax.core.xla import fold, round_up, unfused
from mrfjax.energies.graph import FactorGraph, Table, typical
from mrfjax.energies.labelwise import cheapest, least, lesser
from mrfjax.solvers import icm
from mrfjax.solvers.message_passing.messages import Rows, min_sum_difference

Side = Float[Array, "K sites"]
Messages = tuple[Side, ...]
"""An array for each link. Whichever way a message goes, it is stored at its edge's left site."""
Rule = Callable[[Rows, Array, Table], Side]

LEFT, RIGHT = 0, 1

_FEW_OFFSETS = 4

MAX_COST = 1024.0
"""The most that an edge can cost here. Dozens of messages of this size still add up in float16."""


class Layout(eqx.Module):
    """Where each site of a grid goes. Arrays here end with the grid's axes.

    No edge enters the padding or wraps round the grid, since its weight is zero.
    """

    shape: Shape = eqx.field(static=True)
    offsets: tuple[Offset, ...] = eqx.field(static=True)
    slabs: int = eqx.field(static=True)
    """How many devices share the first axis."""

    @property
    def checkerboard(self) -> bool:
        return all(sum(offset) % 2 for offset in self.offsets)

    @property
    def shares_kernels(self) -> bool:
        """Whether links copy their sites out, and so compile once for all. Devices would gather such a copy."""
        return len(self.offsets) > _FEW_OFFSETS and self.slabs == 1

    @property
    def padded(self) -> Shape:
        return (self.shape[0] + -self.shape[0] % self.slabs, *(size | self.checkerboard for size in self.shape[1:]))

    @property
    def margin(self) -> int:
        """The padding at each end of the right side, with which every link reads a plain slice of it."""
        reach = max((abs(self._step(offset)) + 1 for offset in self.offsets), default=0)
        return round_up(2 * reach) // 2

    def _step(self, offset: Offset) -> int:
        flat = sum(step * math.prod(self.padded[axis + 1 :]) for axis, step in enumerate(offset))
        return (flat - 1) // 2 if self.checkerboard else flat

    def start(self, offset: Offset) -> int:
        """Where on the right side the first left site's neighbour lies."""
        return self.margin + self._step(offset)

    def split(self, array: Array) -> tuple[Array, Array]:
        lead = array.shape[: -len(self.shape)]
        flat = grid.pad(array, [0] * array.ndim, np.subtract(lead + self.padded, array.shape)).reshape(*lead, -1)
        size = flat.shape[-1]
        flat = unfused(lambda: _extend(flat, 0, 2 * round_up(-(-size // 2)) - size))
        left, right = unfused(lambda: (flat[..., 0::2], flat[..., 1::2])) if self.checkerboard else (flat, flat)
        return left, _extend(right, self.margin, self.margin)

    def merge(self, left: Array, right: Array) -> Array:
        lead, right = left.shape[:-1], right[..., self.margin :][..., : left.shape[-1]]
        flat = jnp.stack([left, right], axis=-1).reshape(*lead, -1) if self.checkerboard else right
        padded = flat[..., : math.prod(self.padded)].reshape(lead + self.padded)
        return grid.box(padded, [0] * padded.ndim, lead + self.shape)


def _cost(side: Side, label: Any, num_labels: int) -> Array:
    """One label's costs, in float32. A side with one row for two labels holds their difference."""
    if len(side) == num_labels:
        return side[label].astype(jnp.float32)
    return side[0].astype(jnp.float32) if label else jnp.zeros(side.shape[1:], jnp.float32)


def _extend(array: Array, before: int, after: int) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(before, after)])


class Link(eqx.Module):
    """The edges from each left site `i` to the right site `start + i`."""

    start: int = eqx.field(static=True)
    weight: Float[Array, " sites"]
    table: Table

    def table_from(self, side: int) -> Table:
        return self.table.transposed() if side == RIGHT else self.table

    def ends(self, side: int) -> slice:
        """The edges' sites on one side."""
        start = self.start if side == RIGHT else 0
        return slice(start, start + len(self.weight))


@functools.partial(jax.jit, static_argnames=("start", "rule"))
def _reply(belief: Side, start: int, message: Side, weight: Array, table: Table, rule: Rule) -> Side:
    """The message from the sites at `start` onwards, given their `belief` and the `message` that they have had."""

    def costs(labels: int | slice) -> Array:
        return belief[labels, start : start + len(weight)].astype(jnp.float32) - message[labels].astype(jnp.float32)

    def send(floor: Array) -> Side:
        sent = rule(lambda labels: costs(labels) - floor[None], weight.astype(jnp.float32), table)
        return lesser(sent, MAX_COST).astype(message.dtype)

    def send_difference() -> Side:
        sent = min_sum_difference(costs(0), weight.astype(jnp.float32), table)
        return lesser(-lesser(-sent, MAX_COST), MAX_COST)[None].astype(message.dtype)

    if len(message) < len(table.values):
        return unfused(send_difference)
    return unfused(send, unfused(lambda: least(costs, len(message))))


@functools.partial(jax.jit, static_argnames="length")
def _part(side: Side, start: int, length: int) -> Side:
    return unfused(lambda start: lax.dynamic_slice_in_dim(side, start, length, 1), lax.optimization_barrier(start))


@functools.partial(jax.jit, static_argnames="dtype")
def _narrow(layout: Layout, weight: Array, factor: Array, dtype: DTypeLike) -> Float[Array, " sites"]:
    return layout.split(unfused(lambda: jnp.clip(weight * factor, -MAX_COST, MAX_COST).astype(dtype)))[LEFT]


class Lattice(eqx.Module):
    """A graph's costs in units of `unit`, with every edge's cost finite. Each `Edges` gives two links in a row."""

    layout: Layout
    unary: tuple[Side, Side]
    links: tuple[Link, ...]
    unit: Float[Array, ""]

    @staticmethod
    def of(graph: FactorGraph, unit: Array, dtype: DTypeLike, *, differences: bool = False) -> "Lattice":
        """With `differences`, two labels take one row, the second's costs less the first's. That is min-sum only."""
        layout = Layout(graph.shape, tuple(edges.offset for edges in graph.edges), devices.count(graph.mesh))
        links = []
        for edges in graph.edges:
            # Only the weights are stored narrow, so they take all of the scale.
            scale = edges.typical_penalty(graph.num_labels)
            scale = jnp.where(scale > 0, scale, unit / jnp.maximum(typical(edges.weight), 1e-30))
            for offset, weight, table in edges.ends():
                values = jnp.minimum(table.values / scale, MAX_COST**3)
                weight = _narrow(layout, weight, scale / unit, dtype)
                links.append(Link(layout.start(offset), weight, table.with_values(values)))
        unary = graph.unary[1:] - graph.unary[:1] if differences and graph.num_labels == 2 else graph.unary
        return Lattice(layout, layout.split((unary / unit).astype(dtype)), tuple(links), unit)

    def zero_messages(self) -> Messages:
        return tuple(jnp.zeros_like(self.unary[LEFT]) for _ in self.links)

    def _deliver(self, values: Array, link: Link, side: int) -> Array:
        """A link's values, each at its edge's site on one side."""
        return _extend(values, link.start, 2 * self.layout.margin - link.start) if side == RIGHT else values

    def arrivals(self, messages: Messages, side: int) -> list[Side]:
        return [self._deliver(message, link, side) for message, link in zip(messages, self.links, strict=True)]

    def belief(self, messages: Messages, side: int) -> Side:
        """One side's unary costs plus the messages to it."""

        def add(total: Side, arrival: tuple[Side, Link]) -> Side:
            return total + self._deliver(*arrival, side).astype(jnp.float32)

        return fold(add, list(zip(messages, self.links, strict=True)), self.unary[side].astype(jnp.float32))

    def reply(self, belief: Side, messages: Messages, side: int, rule: Rule) -> Messages:
        def along(link: Link, had: Side) -> Side:
            source, start = belief, link.ends(side).start
            if side == RIGHT and self.layout.shares_kernels:
                source, start = _part(belief, start, len(link.weight)), 0
            return _reply(source, start, had, link.weight, link.table_from(side), rule)

        return tuple(map(along, self.links, messages))

    def decode(self, graph: FactorGraph, belief: Side) -> Int[Array, "*grid"]:
        """A labelling from the right side's beliefs, polished by two ICM sweeps."""
        count = graph.num_labels
        right = unfused(lambda: cheapest(lambda label: _cost(belief, label, count), count)[0])
        left = jnp.zeros(self.unary[LEFT].shape[1:], right.dtype)
        if not self.layout.checkerboard:
            return icm.sweep(graph, self.layout.merge(left, right), icm.mode, times=2)

        def sweep(_: Array, sides: tuple[Array, Array]) -> tuple[Array, Array]:
            left = self._best_labels(sides[RIGHT], LEFT, count)
            return left, self._best_labels(left, RIGHT, count)

        return self.layout.merge(*lax.fori_loop(0, 2, sweep, (left, right)))

    def _best_labels(self, others: Int[Array, " sites"], side: int, num_labels: int) -> Int[Array, " sites"]:
        """One side's cheapest labels, given the other side's."""
        weights = unfused(lambda: [self._deliver(link.weight, link, side) for link in self.links])
        theirs = unfused(lambda: [self._deliver(others[link.ends(1 - side)], link, side) for link in self.links])

        def cost(label: Array) -> Array:
            total = _cost(self.unary[side], label, num_labels)
            for link, weight, labels in zip(self.links, weights, theirs, strict=True):
                total += weight.astype(jnp.float32) * link.table_from(side)(label, labels)
            return total

        return unfused(lambda: cheapest(cost, num_labels)[0])


def unsuited(graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
    """The violations of a solver that passes messages. Where `solve` can read the weights, it avoids them."""
    repels = [edges.weight.min() < 0 for edges in graph.edges if edges.potential.structured]
    return {"under a JAX transformation, only Pairwise takes negative weights": jnp.any(jnp.array(repels, bool))}
