"""Neighbourhoods and shifts on regular grids of any dimension.

Arrays here lead with their grid axes. Any further axes (labels, samples) ride along.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int

Offset = tuple[int, ...]
Shape = tuple[int, ...]


def ball(radius: float, ndim: int, *, centre: bool = True) -> tuple[Offset, ...]:
    """The offsets within a Euclidean radius, in raster order."""
    reach = math.floor(radius)
    cube = itertools.product(range(-reach, reach + 1), repeat=ndim)
    return tuple(offset for offset in cube if math.hypot(*offset) <= radius and (centre or any(offset)))


def trailing(array: Array, ndim: int) -> Array:
    """`array` with axes of length one added at the end, up to `ndim`."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def coordinates(indices: Int[Array, " N"], shape: Shape) -> list[Int[Array, " N"]]:
    """The coordinates of flat indices, which must be in range."""
    return [
        lax.rem(lax.div(indices, jnp.int32(math.prod(shape[axis + 1 :]))), jnp.int32(size))
        for axis, size in enumerate(shape)
    ]


def shift(array: ArrayLike, offset: Sequence[int], fill: ArrayLike = 0) -> Array:
    """Each site's neighbour: `result[p] = array[p + offset]`, and `fill` past the border."""
    array = jnp.asarray(array)
    steps = [max(-size, min(size, step)) for step, size in zip(offset, array.shape, strict=False)]
    padding = [(-step, step, 0) for step in steps] + [(0, 0, 0)] * (array.ndim - len(steps))
    return lax.pad(array, jnp.asarray(fill, array.dtype), padding)


def box(array: Array, corner: Iterable[int], shape: Shape) -> Array:
    """The part of `array` that starts at `corner` and has `shape` on the grid axes."""
    return array[tuple(slice(start, start + size) for start, size in zip(corner, shape, strict=True))]


def pad(array: Array, before: Iterable[int], after: Iterable[int]) -> Array:
    """`array` with zeros added on each grid axis."""
    widths = list(zip(before, after, strict=True))
    return jnp.pad(array, widths + [(0, 0)] * (array.ndim - len(widths)))


def pad_to(array: Any, shape: Shape, fill: float) -> Any:
    """`array` with its last axes lengthened to `shape`. A NumPy array stays on the host."""
    extras = [0] * (array.ndim - len(shape)) + np.subtract(shape, array.shape[-len(shape) :]).tolist()
    library = np if isinstance(array, np.ndarray) else jnp
    return library.pad(array, [(0, extra) for extra in extras], constant_values=fill) if any(extras) else array


def neighbourhood(neighbours: int | Sequence[Offset] | None, ndim: int) -> tuple[Offset, ...]:
    """One offset for each pair of opposite neighbours, with the axes first and in order.

    `neighbours` is a count (4 or 8 in 2-D; 6, 18 or 26 in 3-D), None for the nearest along each axis,
    or the offsets themselves.
    """
    if neighbours is None or isinstance(neighbours, int):
        forward = [offset for offset in itertools.product((1, 0, -1), repeat=ndim) if offset > (0,) * ndim]
        forward.sort(key=lambda offset: sum(map(abs, offset)))
        shells = [[o for o in forward if sum(map(abs, o)) <= axes] for axes in range(1, ndim + 1)]
        by_count = {2 * len(shell): tuple(shell) for shell in shells}
        count = 2 * ndim if neighbours is None else neighbours
        if count not in by_count:
            raise ValueError(f"a {ndim}-D grid has neighbourhoods of {list(by_count)} sites, not {count}")
        return by_count[count]
    for index, offset in enumerate(neighbours):
        if len(offset) != ndim or not any(offset):
            raise ValueError(f"an offset on this grid has {ndim} entries, not all zero, but got {offset}")
        if {offset, tuple(-step for step in offset)} & set(neighbours[:index]):
            raise ValueError(f"offset {offset} repeats an edge: give one of each pair of opposite offsets")
    return tuple(neighbours)


@functools.cache
def _linear_colouring(conflicts: frozenset[Offset], ndim: int) -> tuple[int, tuple[int, ...]]:
    return next(
        (count, strides)
        for count in itertools.count(1)
        for strides in itertools.product(range(count), repeat=ndim)
        if all(sum(map(math.prod, zip(strides, offset, strict=True))) % count for offset in conflicts)
    )


def colouring(shape: Shape, cliques: Iterable[Sequence[Offset]]) -> tuple[Array, int]:
    """A colour for each site, such that no clique holds a colour twice, and the number of colours."""
    pairs = (pair for clique in cliques for pair in itertools.combinations(clique, 2))
    conflicts = frozenset(tuple(a - b for a, b in zip(*pair, strict=True)) for pair in pairs)
    count, strides = _linear_colouring(conflicts, len(shape))
    position = sum(stride * lax.broadcasted_iota(jnp.int32, shape, axis) for axis, stride in enumerate(strides))
    return jnp.asarray(position % count).astype(np.min_scalar_type(count)), count
