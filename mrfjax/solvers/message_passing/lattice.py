"""A pairwise grid as a bipartite graph of flat arrays.

With every stride made odd, the flat index's parity is a checkerboard. Its even sites are the left side and its odd
sites the right, and a direction on the grid becomes a shift between two contiguous arrays. Where some neighbours
have equal parity, as diagonal ones do, each side holds a copy of every site instead.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Int

from mrfjax.core import devices, grid
from mrfjax.core.grid import Offset, Shape
from mrfjax.core.xla import round_up, unfused, unfused_on_cpu
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import cheapest
from mrfjax.solvers import icm
from mrfjax.solvers.message_passing.bipartite import (
    LEFT,
    RIGHT,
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

# With more offsets than these, compiling a kernel for each link takes longer than copying its sites out.
_FEW_OFFSETS = 4


class Layout(eqx.Module):
    """Where each site of a grid goes. Arrays here end with the grid's axes.

    No edge enters the padding or wraps round the grid, since its weight is zero.
    """

    shape: Shape = eqx.field(static=True)
    offsets: tuple[Offset, ...] = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)
    """The devices that share the first axis."""

    @property
    def checkerboard(self) -> bool:
        return all(sum(offset) % 2 for offset in self.offsets)

    @property
    def shares_kernels(self) -> bool:
        """Whether links copy their sites out, and so compile once for all. Devices would gather such a copy."""
        return len(self.offsets) > _FEW_OFFSETS and devices.count(self.mesh) == 1

    @property
    def padded(self) -> Shape:
        return (devices.even(self.shape[0], self.mesh), *(size | self.checkerboard for size in self.shape[1:]))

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


def _extend(array: Array, before: int, after: int) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(before, after)])


class _Shift(Link):
    """The edges from each left site `i` to the right site `start + i`."""

    start: int = eqx.field(static=True)

    def ends(self, side: int) -> slice:
        """The edges' sites on one side."""
        start = self.start if side == RIGHT else 0
        return slice(start, start + len(self.weight))


@functools.partial(jax.jit, static_argnames="length")
def _part(side: Side, start: int, length: int) -> Side:
    return unfused(lambda start: lax.dynamic_slice_in_dim(side, start, length, 1), lax.optimization_barrier(start))


class Lattice(Bipartite):
    links: tuple[_Shift, ...]
    layout: Layout

    @staticmethod
    def of(graph: FactorGraph, unit: Array, dtype: DTypeLike, *, differences: bool) -> "Lattice":
        layout = Layout(graph.shape, tuple(edges.offset for edges in graph.edges), graph.mesh)
        links = []
        for edges in graph.edges:
            for offset, weight, table in in_units(edges, unit, dtype).ends():
                links.append(_Shift(layout.split(weight)[LEFT], table, layout.start(offset)))
        return Lattice(layout.split(unary_in_units(graph, unit, dtype, differences)), tuple(links), unit, layout)

    def share(self, lean: ArrayLike) -> ArrayLike:
        return self.share_of(max(len(self.links) // 2, 1), lean)

    def merge(self, left: Array, right: Array) -> Array:
        return self.layout.merge(left, right)

    def deliver(self, values: Array, link: _Shift, side: int) -> Array:
        return _extend(values, link.start, 2 * self.layout.margin - link.start) if side == RIGHT else values

    def arrivals(self, messages: Messages, side: int) -> list[Side]:
        return [self.deliver(message, link, side) for message, link in zip(messages, self.links, strict=True)]

    def reply(self, belief: Side, messages: Messages, side: int, rule: Rule) -> Messages:
        def along(link: _Shift, had: Side) -> Side:
            source, start = belief, link.ends(side).start
            if side == RIGHT and self.layout.shares_kernels:
                source, start = _part(belief, start, len(link.weight)), 0
            return reply(source, start, had, link.weight, link.table_from(side), rule)

        return tuple(map(along, self.links, messages))

    def decode(self, graph: FactorGraph, belief: Side) -> Int[Array, "*grid"]:
        """A labelling from the right side's beliefs, polished by two ICM sweeps."""
        count = graph.num_labels
        right = unfused(lambda: cheapest(lambda label: label_cost(belief, label, count), count)[0])
        left = jnp.zeros(self.unary[LEFT].shape[1:], right.dtype)
        if not self.layout.checkerboard:
            return icm.sweep(graph, self.layout.merge(left, right), icm.mode, times=2)

        def sweep(_: Array, sides: tuple[Array, Array]) -> tuple[Array, Array]:
            left = self._best_labels(sides[RIGHT], LEFT, count)
            return left, self._best_labels(left, RIGHT, count)

        return self.layout.merge(*lax.fori_loop(0, 2, sweep, (left, right)))

    def _best_labels(self, others: Int[Array, " sites"], side: int, num_labels: int) -> Int[Array, " sites"]:
        """One side's cheapest labels, given the other side's."""
        weights = unfused_on_cpu(lambda: [self.deliver(link.weight, link, side) for link in self.links])
        theirs = unfused_on_cpu(lambda: [self.deliver(others[link.ends(1 - side)], link, side) for link in self.links])

        def cost(label: Array) -> Array:
            total = label_cost(self.unary[side], label, num_labels)
            for link, weight, labels in zip(self.links, weights, theirs, strict=True):
                total += weight.astype(jnp.float32) * link.table_from(side)(label, labels)
            return total

        return unfused(lambda: cheapest(cost, num_labels)[0])
