"""Exact nearest-neighbour search in a `Tree`.

A query first descends to one leaf, which bounds its distance. Then the tree is opened level by level, as
lists of (query, node) pairs that are worked off in batches, and every box beyond a query's bound is dropped.
Distances are sums of squared differences, never matrix products, so they neither cancel nor depend on TF32.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.worklist import Worklist
from mrfjax.core.xla import any_in_batch, batch_size, between_tests, skippable, unfused
from mrfjax.icpc.classifiers.kd_tree.tree import MIXED, WIDTH, Cuts, Tree

_NO_CLASS = MIXED - 1
_NO_LEAF = jnp.iinfo(jnp.int32).max
_FARTHEST = float(jnp.finfo(jnp.float32).max)

_PAIRS = 1024  # In a batch. Their distances take 256 kB, which stays in a CPU's cache.
_PASSES = 3  # The most that a query takes: greedy, skipping a class, and in full.
_AXES_PER_KERNEL = 32  # Axes are unrolled, and longer kernels are slow to compile.
_OUTLYING = 0.7  # A query whose squared distances to its leaf's points are all within this ratio lies well outside it.
_ROUNDING = 1e-5  # A box's distance may be rounded otherwise than that of a point on its edge.


class _Best(NamedTuple):
    """The k leaves whose nearest points are nearest. The k nearest points are among them."""

    distances: Float[Array, "k queries"]
    leaves: Int[Array, "k queries"]
    bound: Float[Array, " queries"]


class _Plan(NamedTuple):
    """What one pass does for each query."""

    wanted: Bool[Array, " queries"]
    greedy: Bool[Array, " queries"]
    """Below the root, open only the nearest child of each node. That is quick, and gives a good bound."""
    skipped: Int[Array, " queries"]
    """Leave out the boxes that hold only this class."""


class _Opened(eqx.Module):
    """A batch of (query, node) pairs, and those of their children that are still to be visited."""

    owners: Int[Array, " pairs"]
    first_child: Int[Array, " pairs"]
    children: Worklist
    width: int = eqx.field(static=True)
    """The places that each pair has in `children`."""

    def take(self, size: int, due: Bool[Array, ""]) -> tuple["_Opened", Array, Array, Array]:
        """What is left, and a batch of children as (query, node, valid). None is taken unless it is `due`."""
        places, valid = self.children.peek(size)
        pairs, child = lax.div(places, jnp.int32(self.width)), lax.rem(places, jnp.int32(self.width))
        left = dataclasses.replace(self, children=self.children._replace(taken=self.children.taken + size * due))
        return left, _rows(self.owners, pairs), _rows(self.first_child, pairs) + child, valid & due


def nearest(tree: Tree, queries: Float[Array, "queries axes"], k: int = 1) -> Int[Array, "queries k"]:
    """Each query's k nearest prototypes, nearest first, as flat indices into `tree.classes`.

    Of prototypes at the same distance, the one stored first wins.
    """
    return _passes(tree, queries, jnp.ones(len(queries), bool), k, skipping=False)


def nearest_classes(
    tree: Tree, queries: Float[Array, "queries axes"], wanted: Bool[Array, " queries"], k: int = 1
) -> Int[Array, "queries k"]:
    """The classes of `nearest(tree, queries, k)`, for the wanted queries, and sooner.

    If the best candidates so far share a class, only a prototype of another class can change the answer. So a
    first pass skips every box of that class alone, and only a query that finds a rival is searched in full.
    """
    return _rows(tree.classes.ravel(), _passes(tree, queries, wanted, k, skipping=True))


def _passes(tree: Tree, queries: Array, wanted: Array, k: int, *, skipping: bool) -> Array:
    def shared_class(places: Array) -> Array:
        classes = _rows(tree.classes.ravel(), places)
        return jnp.where(skipping & (classes == classes[:, :1]).all(axis=1), classes[:, 0], _NO_CLASS)

    def one_pass(carry: tuple[_Plan, _Best, Array]) -> tuple[_Plan, _Best, Array]:
        plan, best, _ = carry
        best = _search(tree, queries, plan, best)
        distances, places, _ = _pick(tree, queries, best.leaves, k)
        shared = shared_class(places)
        rivalled = (plan.skipped >= 0) & (shared != plan.skipped)
        again = plan.wanted & (plan.greedy | rivalled)
        plan = _Plan(again, jnp.zeros_like(again), jnp.where(plan.greedy, shared, _NO_CLASS))
        return plan, best._replace(bound=jnp.minimum(best.bound, distances[:, -1])), places

    home = _descend(tree.cuts, queries)[None]
    distances, places, in_home = _pick(tree, queries, home, k)
    others = [(0, k - 1), (0, 0)]
    best = _Best(
        jnp.pad(distances.T[:1], others, constant_values=jnp.inf),
        jnp.pad(home, others, constant_values=_NO_LEAF),
        jnp.minimum(distances[:, -1], _FARTHEST / 2),
    )
    # An outlier's bound may span the tree, so a greedy pass tightens it first.
    outlying = distances[:, 0] > _OUTLYING * jnp.where(in_home < jnp.inf, in_home, 0).max(axis=1)
    plan = _Plan(wanted, outlying, jnp.where(outlying, _NO_CLASS, shared_class(places)))
    start = plan, best, places
    return lax.fori_loop(0, _PASSES, lambda _, carry: skippable(carry[0].wanted.any(), one_pass, carry), start)[2]


def _descend(cuts: Cuts, queries: Array) -> Int[Array, " queries"]:
    """The leaf to which the cuts lead each query."""

    def follow(at: Array) -> Array:
        value = _rows(queries.ravel(), jnp.arange(len(at)) * queries.shape[1] + _rows(cuts.axes, at))
        side = _rows(cuts.sides.ravel(), 2 * at + (value >= _rows(cuts.thresholds, at)))
        # Cuts only ever lead to later ones, so this ends even on a damaged tree.
        return jnp.where(at < 0, at, jnp.where((side > at) | (side < 0), side, -1))

    return ~lax.while_loop(lambda at: (at >= 0).any(), between_tests(follow), jnp.zeros(len(queries), jnp.int32))


def _search(tree: Tree, queries: Array, plan: _Plan, best: _Best) -> _Best:
    """Improve `best` with every leaf that could do so, as far as the plan allows.

    The search is depth first, a batch at a time. A stack holds the wanted queries, and one opened batch for each
    level. A turn of the loop refills the batches that are used up, and visits one batch of leaves.
    """
    size = min(batch_size(_PAIRS), len(queries) * WIDTH)
    sizes = [min(size, len(queries))] + [size] * len(tree.levels)

    def opens(distances: Array, bounds: Array, classes: Array, nodes: Array, skipped: Array) -> Array:
        return (distances <= bounds[:, None]) & (_rows(classes, nodes) != skipped[:, None])

    def refill(depth: int, bound: Array, due: Array, batches: list[_Opened]) -> list[_Opened]:
        level, (above, owners, nodes, valid) = tree.levels[depth], batches[0].take(sizes[depth], due)
        distances = _to_boxes(level.boxes, nodes, _rows(queries, owners))
        bounds = jnp.where(valid, _rows(bound, owners) * (1 + _ROUNDING), -1)
        if depth:
            bounds = jnp.where(_rows(plan.greedy, owners), jnp.minimum(bounds, distances.min(axis=1)), bounds)
        opened = unfused(opens, distances, bounds, level.classes, nodes, _rows(plan.skipped, owners))
        new = _Opened(owners, _rows(level.first_child, nodes), Worklist.of(opened.ravel()), WIDTH)
        return [above, jax.tree.map(functools.partial(jnp.where, due), new, batches[1])]

    def visit_leaves(carry: tuple[_Opened, _Best]) -> tuple[_Opened, _Best]:
        left, owners, leaves, valid = carry[0].take(size, carry[0].children.pending)
        distances = _to_points(tree.points, leaves, _rows(queries, owners)).min(axis=1)
        return left, _merge(carry[1], owners, jnp.where(valid, leaves, _NO_LEAF), jnp.where(valid, distances, jnp.inf))

    def pending(stack: list[_Opened]) -> Array:
        return functools.reduce(operator.or_, (batch.children.pending for batch in stack))

    def turn(carry: tuple[list[_Opened], _Best]) -> tuple[list[_Opened], _Best]:
        stack, best = list(carry[0]), carry[1]
        for depth in range(len(tree.levels)):
            due, pair = stack[depth].children.pending & ~pending(stack[depth + 1 :]), slice(depth, depth + 2)
            stack[pair] = skippable(due, functools.partial(refill, depth, best.bound, due), stack[pair])
        stack[-1], best = skippable(stack[-1].children.pending, visit_leaves, (stack[-1], best))
        return stack, best

    def unopened(count: int) -> _Opened:
        zeros = jnp.zeros(count, jnp.int32)
        return _Opened(zeros, zeros, Worklist.of(jnp.zeros(count * WIDTH, bool)), WIDTH)

    numbers = jnp.arange(len(queries), dtype=jnp.int32)
    # Each query has the root as its only child.
    stack = [_Opened(numbers, 0 * numbers, Worklist.of(plan.wanted), 1), *map(unopened, sizes[:-1])]
    return lax.while_loop(lambda carry: any_in_batch(pending(carry[0])), turn, (stack, best))[1]


def _merge(best: _Best, owners: Array, leaves: Array, distances: Array) -> _Best:
    """Put a batch of leaves into their queries' sorted lists, one for each query at a time."""

    def insert(_: Array, best: _Best) -> _Best:
        new = (best.leaves[:, owners] != leaves[None]).all(axis=0)
        distance = jnp.full_like(best.bound, jnp.inf).at[owners].min(jnp.where(new, distances, jnp.inf))
        wins = new & (distances == distance[owners])
        leaf = jnp.full_like(best.leaves[0], _NO_LEAF).at[owners].min(jnp.where(wins, leaves, _NO_LEAF))
        ahead = (best.distances < distance[None]) | ((best.distances == distance[None]) & (best.leaves < leaf[None]))

        def placed(entries: Array, entry: Array) -> Array:
            behind = jnp.where(ahead[:-1], entry[None], entries[:-1])
            return jnp.where(ahead, entries, jnp.concatenate([entry[None], behind]))

        merged = placed(best.distances, distance)
        return _Best(merged, placed(best.leaves, leaf), jnp.minimum(best.bound, merged[-1]))

    return lax.fori_loop(0, len(best.leaves), insert, best)


def _pick(tree: Tree, queries: Array, leaves: Int[Array, "count queries"], k: int) -> tuple[Array, Array, Array]:
    """The distances and flat indices of the k nearest points in each query's leaves, and all the distances."""
    leaves = jnp.sort(leaves.T, axis=1) if len(leaves) > 1 else leaves.T
    distances = _to_points(tree.points, leaves.ravel(), jnp.repeat(queries, leaves.shape[1], axis=0))
    if leaves.shape[1] > 1:
        distances = jnp.where(leaves.reshape(-1, 1) == _NO_LEAF, jnp.inf, distances)
    least, places = _least(distances.reshape(len(queries), -1), k)
    return least, jnp.take_along_axis(leaves, places // WIDTH, axis=1) * WIDTH + places % WIDTH, distances


def _least(distances: Array, k: int) -> tuple[Array, Array]:
    """The k least of each row, and their places. On a CPU, two minima are much faster than one argmin."""
    if k > 1:
        negated, places = lax.top_k(-distances, k)
        return -negated, places
    least = distances.min(axis=1, keepdims=True)
    order = np.arange(distances.shape[1], dtype=np.float32)[None]
    return least, unfused(lambda row, low: jnp.where(row > low, jnp.inf, order), distances, least).min(
        axis=1, keepdims=True
    ).astype(jnp.int32)


def _to_points(points: Array, leaves: Array, queries: Array) -> Float[Array, "pairs WIDTH"]:
    return _sum_of_squares(lambda line, axis, at: line(axis) - at, points, leaves, queries)


def _to_boxes(boxes: Array, nodes: Array, queries: Array) -> Float[Array, "pairs WIDTH"]:
    def gap(line: Callable[[int], Array], axis: int, at: Array) -> Array:
        # Unlike `clip`, a select needs no extra instructions for NaN.
        lower, upper = line(axis), line(queries.shape[1] + axis)
        inside = jnp.where(at < upper, at, upper)
        return jnp.where(inside > lower, inside, lower) - at

    return _sum_of_squares(gap, boxes, nodes, queries)


def _sum_of_squares(gap: Callable[..., Array], table: Array, rows: Array, queries: Array) -> Array:
    """Kernels that read the table in place, with the axes unrolled and a node across the vector lanes."""

    def kernel(axes: range, table: Array, rows: Array, queries: Array) -> Array:
        def line(number: int) -> Array:
            return _rows(table.reshape(-1, WIDTH), rows * (table[0].size // WIDTH) + number)

        return functools.reduce(operator.add, (gap(line, axis, queries[:, axis, None]) ** 2 for axis in axes))

    axes = range(queries.shape[1])
    groups = (axes[start : start + _AXES_PER_KERNEL] for start in axes[::_AXES_PER_KERNEL])
    return functools.reduce(
        operator.add, (unfused(functools.partial(kernel, group), table, rows, queries) for group in groups)
    )


def _rows(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="clip", wrap_negative_indices=False)
