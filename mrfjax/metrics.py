"""How well one labelling agrees with another. All of these work under `jit` and `vmap`.

Labels are whole numbers, or floats that nearly are. Others raise an error, or give NaN under a transformation.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core.grid import ball, shift
from mrfjax.core.values import as_mask, is_concrete, raise_if_any
from mrfjax.core.worklist import for_each
from mrfjax.core.xla import batch_size, unfused

__all__ = ["SurfaceDistances", "dice", "error_rate", "jaccard", "surface_distances"]

# Batches that keep the distance transform's temporaries in a CPU's cache.
_LINES_AT_ONCE = 64
_TARGETS_AT_ONCE = 256
_LISTED_AT_ONCE = 1 << 14
# A batch of lines compares all pairs of sites on each. This bounds them at 64 MB, however long the lines are.
_MOST_PAIRS = 1 << 24
# Labels stored with a slope come back near whole numbers, and so do confident probabilities.
_ROUNDING_TOLERANCE = 0.05
_WHITE = 255
_NOT_WHOLE = "expected whole labels, but got fractions or NaN; threshold probabilities, or take their argmax"

Scores = TypeVar("Scores")


class SurfaceDistances(NamedTuple):
    """Statistics of the distances from each site on either surface to the other surface, taken together."""

    hausdorff95: Float[Array, ""]
    """Their 95th percentile."""
    mean: Float[Array, ""]


def error_rate(predicted: ArrayLike, true: ArrayLike, mask: ArrayLike | None = None) -> Float[Array, ""]:
    """The share of sites, or of those in `mask`, whose labels differ."""
    predicted, true = _same_shape(predicted, true)
    return _checked(*_error_rate(predicted, true, None if mask is None else _same_shape(as_mask(mask), true)[0]))


def dice(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> Float[Array, " K"]:
    """2 |P ∩ T| / (|P| + |T|) for each label in 0..K-1; NaN for a label that neither has. Negative ones are none."""
    shared, total = _overlaps(predicted, true, operator.index(num_labels))
    return 2 * shared / total


def jaccard(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> Float[Array, " K"]:
    """Intersection over union for each label in 0..K-1; NaN for a label that neither has."""
    shared, total = _overlaps(predicted, true, operator.index(num_labels))
    return shared / (total - shared)


def surface_distances(
    predicted: ArrayLike, true: ArrayLike, spacing: Sequence[float] | Array | None = None
) -> SurfaceDistances:
    """How far apart the surfaces of two masks lie, in the units of `spacing`; NaN if either is empty.

    A surface is the sites of a mask that share a face with a site outside it, or with the border. Axes of
    length 1 have no border, so a slice scores the same in a volume as on its own.
    """
    predicted, true = _same_shape(predicted, true)
    steps = jnp.ones(true.ndim, jnp.float32) if spacing is None else jnp.asarray(spacing, jnp.float32)
    if steps.shape != (true.ndim,):
        raise ValueError(f"the spacing has shape {steps.shape}; expected one number for each of {true.ndim} axes")
    axes = [axis for axis, size in enumerate(true.shape) if size > 1] or [0]
    masks, fractional = _binary(predicted, true)
    masks = masks.reshape(2, *(true.shape[axis] for axis in axes))
    return _checked(_surface_distances(masks, steps[np.array(axes)]), {_NOT_WHOLE: fractional})


@jax.jit
def _binary(predicted: Array, true: Array) -> tuple[Bool[Array, "2 *grid"], Array]:
    masks, fractions = zip(*(_whole(jnp.where(as_mask(mask), mask, 0)) for mask in (predicted, true)), strict=True)
    return jnp.stack([mask != 0 for mask in masks]), (fractions[0] | fractions[1]).any()


@jax.jit
def _surface_distances(masks: Bool[Array, "2 *grid"], spacing: Array) -> SurfaceDistances:
    faces = [shift(masks, (0, *offset), False) for offset in ball(1, masks.ndim - 1)]
    surfaces = masks & ~functools.reduce(jnp.logical_and, faces)
    size = min(batch_size(_TARGETS_AT_ONCE), masks.size)

    def measure(carry: tuple[Array, Array], pair: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        """List the distances from one surface's sites to the other. The last axis is searched only from them."""
        sources, targets = pair
        lines, length = _squared_distances(sources, targets, spacing).reshape(-1, targets.shape[-1]), targets.shape[-1]

        def append(carry: tuple[Array, Array], sites: Array, valid: Array) -> tuple[Array, Array]:
            along = ((sites % length)[:, None] - jnp.arange(length)[None]).astype(jnp.float32) * spacing[-1]
            found = jnp.where(valid, jnp.sqrt(unfused(lambda: lines[sites // length] + along**2).min(1)), jnp.inf)
            return lax.dynamic_update_slice(carry[0], found, carry[1:]), carry[1] + valid.sum(dtype=jnp.int32)

        return for_each(targets.ravel(), size, append, carry), None

    empty = jnp.full(masks.size + max(size, _LISTED_AT_ONCE), jnp.inf, jnp.float32), jnp.int32(0)
    distances, count = lax.scan(measure, empty, (surfaces[::-1], surfaces))[0]

    def summed(term: Callable[[Array], Array]) -> Array:
        """A sum over the start of the list, where the distances are."""

        def add(part: Array, total: Array) -> Array:
            return total + term(lax.dynamic_slice(distances, (part * _LISTED_AT_ONCE,), (_LISTED_AT_ONCE,))).sum()

        return lax.fori_loop(0, -(-count // _LISTED_AT_ONCE), add, jnp.float32(0))

    rank = 0.95 * (count - 1)
    below, above = lax.map(functools.partial(_ranked, summed), jnp.stack([jnp.floor(rank), jnp.ceil(rank)]))
    statistics = below + rank % 1 * (above - below), summed(lambda part: jnp.where(part < jnp.inf, part, 0)) / count
    return SurfaceDistances(*(jnp.where(distances[0] < jnp.inf, value, jnp.nan) for value in statistics))


def _squared_distances(sources: Array, targets: Array, spacing: Array) -> Array:
    """The exact distance transform of `sources` along all axes but the last, on the lines that hold `targets`."""
    squares = jnp.where(sources, jnp.float32(0), jnp.inf)
    if sources.ndim == 1:
        return squares
    for reverse in (False, True):
        _, squares = lax.scan(
            lambda last, row: (jnp.minimum(row, last + 1),) * 2, squares[0] + jnp.inf, squares, reverse=reverse
        )
    squares = (squares * spacing[0]) ** 2
    for axis, size in enumerate(sources.shape[1:-1], 1):
        # A line matters if a source has reached it, and the later axes can carry it on to a target.
        wanted = (squares < jnp.inf).any(axis, keepdims=True) & targets.any(range(axis, targets.ndim), keepdims=True)
        moved = jnp.moveaxis(squares, axis, -1)
        places = jnp.arange(size, dtype=jnp.float32) * spacing[axis]

        def spread(lines: Array, rows: Array, valid: Array, places: Array = places) -> Array:
            nearest = jnp.min(lines[rows][:, None, :] + ((places[:, None] - places[None]) ** 2)[None], axis=2)
            return lines.at[rows].set(nearest)

        at_once = max(1, min(batch_size(_LINES_AT_ONCE), _MOST_PAIRS // size**2))
        lines = for_each(wanted.ravel(), at_once, spread, moved.reshape(-1, size))
        squares = jnp.moveaxis(lines.reshape(moved.shape), -1, axis)
    return squares


def _ranked(summed: Callable[[Callable[[Array], Array]], Array], rank: Array) -> Array:
    """`sort(values)[rank]` for values of at least 0, found bit by bit, which is much faster than a sort."""

    def refine(step: Array, found: Array) -> Array:
        trial = found | (jnp.int32(1 << 30) >> step.astype(jnp.int32))
        less = summed(lambda part: (part.view(jnp.int32) < trial).astype(jnp.float32))
        return jnp.where(less <= rank, trial, found)

    return lax.fori_loop(0, 31, refine, jnp.int32(0)).view(jnp.float32)


@jax.jit
def _error_rate(predicted: Array, true: Array, mask: Array | None) -> tuple[Array, dict[str, Array]]:
    inside = jnp.ones(true.shape, bool) if mask is None else mask
    (predicted, fractions), (true, true_fractions) = _whole(predicted), _whole(true)

    def is_mask_of(labels: Array, on: int) -> Array:
        return jnp.all((labels == 0) | (labels == on)) & jnp.any((labels == on) & inside)

    mixed = (is_mask_of(predicted, 1) & is_mask_of(true, _WHITE)) | (
        is_mask_of(true, 1) & is_mask_of(predicted, _WHITE)
    )
    faults = {
        _NOT_WHOLE: jnp.any((fractions | true_fractions) & inside),
        "one mask holds 0 and 1, and the other 0 and 255; compare `predicted != 0` with `true != 0`": mixed,
    }
    return jnp.sum((predicted != true) & inside) / jnp.sum(inside), faults


def _overlaps(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> tuple[Array, Array]:
    """For each label, the sites that have it in both maps, and the sum of those that have it in each."""
    counts, fractional, highest = _count_overlaps(*_same_shape(predicted, true), num_labels)
    beyond = (
        f"with num_labels={num_labels} the labels are 0 to {num_labels - 1}, but one is "
        f"{highest if is_concrete(highest) else 'higher'}; for masks of 0 and 255, pass `mask != 0`"
    )
    return _checked(counts, {_NOT_WHOLE: fractional, beyond: highest >= num_labels})


@functools.partial(jax.jit, static_argnames="num_labels")
def _count_overlaps(predicted: Array, true: Array, num_labels: int) -> tuple[tuple[Array, Array], Array, Array]:
    (predicted, fractions), (true, true_fractions) = _whole(predicted.ravel()), _whole(true.ravel())

    def count(labels: Array) -> Array:
        # bincount drops labels past the end, but would count negative ones as 0.
        return jnp.bincount(jnp.where(labels < 0, num_labels, labels), length=num_labels)

    counts = count(jnp.where(predicted == true, true, num_labels)), count(predicted) + count(true)
    return counts, jnp.any(fractions | true_fractions), jnp.maximum(predicted, true).max(initial=0)


def _whole(labels: Array) -> tuple[Array, Array]:
    """Labels as integers, and the sites where they were not near one."""
    if not jnp.issubdtype(labels.dtype, jnp.floating):
        return labels.astype(jnp.int32), jnp.zeros(labels.shape, bool)
    return jnp.rint(labels).astype(jnp.int32), ~(jnp.abs(labels - jnp.rint(labels)) <= _ROUNDING_TOLERANCE)


def _checked(scores: Scores, faults: dict[str, Array]) -> Scores:
    """Raise the first fault that applies. Under a transformation, where that cannot be, the scores become NaN."""
    if is_concrete(faults):
        raise_if_any(faults)
        return scores
    faulty = functools.reduce(operator.or_, faults.values())
    return jax.tree.map(lambda score: jnp.where(faulty, jnp.nan, score), scores)


def _same_shape(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    first, second = (
        jnp.asarray(array.astype(array.dtype.newbyteorder("="), copy=False) if isinstance(array, np.ndarray) else array)
        for array in (first, second)
    )
    if first.shape != second.shape:
        raise ValueError(f"cannot compare shape {first.shape} with shape {second.shape}")
    return first, second
