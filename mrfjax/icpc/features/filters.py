"""Filters on stacks of maps, in which NaN marks a pixel that is not there. NaN never spreads."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core.grid import Offset, Shape, coordinates
from mrfjax.core.xla import unfused

Maps = Float[Array, "maps *grid"]

Reader = Callable[[Int[Array, " pixels"]], Float[Array, "values pixels"]]
"""From flat pixel indices to some values for each. Only the pixels that are asked for cost anything."""

SIGMAS_OF_REACH = 3  # Where a Gaussian is cut off, which loses 0.3% of its weight.
_PLACES_PER_SHIFT = 8  # On a CPU, adding a shifted copy takes as long as about this many columns of a matrix product.
_LONG_AXIS = 192  # On a shorter axis, shifts save less time than they take to compile.
_SLIVER = 1e-3  # In pixels: a width that counts as none, and is still far above rounding.


def smooth(maps: Maps, sigmas: ArrayLike) -> Maps:
    """Gaussian smoothing. `sigmas` is in pixels: one number, or one for each axis."""

    def gaussian(offsets: Any, sigma: Any, xp: Any) -> Any:
        steps = xp.abs(offsets) / xp.maximum(sigma, _SLIVER)
        return xp.where(steps <= SIGMAS_OF_REACH, xp.exp(-(steps**2) / 2), 0).astype(np.float32)

    filters = []
    for size, sigma in zip(maps.shape[1:], jnp.broadcast_to(jnp.asarray(sigmas), maps.ndim - 1), strict=True):
        if isinstance(sigmas, float) and size >= max(_LONG_AXIS, _PLACES_PER_SHIFT * 2 * SIGMAS_OF_REACH * sigmas):
            reach = math.floor(SIGMAS_OF_REACH * sigmas)
            filters.append(gaussian(np.arange(-reach, reach + 1), sigmas, np))
        else:
            places = jnp.arange(size, dtype=jnp.float32)
            filters.append(gaussian(places[:, None] - places[None, :], sigma, jnp))
    return jnp.where(jnp.isnan(maps[:1]), jnp.nan, _weighted_means(maps, filters))


def zoomed(shape: Shape, zooms: Sequence[float]) -> Shape:
    """The grid that covers `shape` with `zooms` times as many pixels along each axis."""
    return tuple(max(1, math.ceil(size * zoom - _SLIVER)) for size, zoom in zip(shape, zooms, strict=True))


class Span(NamedTuple):
    """Which part of a grid an array holds, in that grid's pixels."""

    corner: Int[ArrayLike, " axes"]
    extent: Int[ArrayLike, " axes"]
    """The size of the image, past which the grid is padding."""


def resample(maps: Maps, source: Span, shape: Shape, target: Span, zooms: Float[ArrayLike, " axes"]) -> Maps:
    """Maps on a grid with the same first corner: means over larger pixels, or linear interpolation."""
    matrices = []
    for axis, zoom in enumerate(jnp.asarray(zooms)):
        (first, end), (new_first, new_end) = ([jnp.asarray(part)[axis] for part in span] for span in (source, target))
        old, new = first + jnp.arange(maps.shape[1 + axis]), new_first + jnp.arange(shape[axis])
        centres = jnp.minimum((new.astype(jnp.float32) + 0.5) / zoom, end.astype(jnp.float32)) - 0.5
        distances = jnp.abs(centres[:, None] - old.astype(jnp.float32)[None])
        matrices.append(jnp.clip((jnp.maximum(1, 1 / zoom) + 1) / 2 - distances, 0, 1) * (new < new_end)[:, None])
    return _weighted_means(maps, matrices)


def _weighted_means(maps: Maps, filters: Sequence[Array]) -> Maps:
    """Normalised convolution. Each axis has a matrix, or else a short kernel."""
    there = ~jnp.isnan(maps[:1])
    sums = jnp.concatenate([jnp.where(there, maps, 0), there.astype(maps.dtype)])
    for axis, weights in enumerate(filters, 1):
        sums = (_multiplied if weights.ndim == 2 else _convolved)(sums, weights, axis)
    return sums[:-1] / sums[-1:]


def _multiplied(maps: Maps, matrix: Array, axis: int) -> Maps:
    before, after = maps.shape[:axis], maps.shape[axis + 1 :]
    flat = maps.reshape(math.prod(before), -1, math.prod(after))
    # As a batch of plain products, this needs no transposes.
    factors = (jnp.broadcast_to(matrix, (len(flat), *matrix.shape)), flat) if after else (flat[..., 0], matrix.T)
    return jnp.matmul(*factors, precision="highest").reshape(*before, len(matrix), *after)


def _convolved(maps: Maps, kernel: Array, axis: int) -> Maps:
    def total(padded: Maps) -> Maps:
        shifted = (lax.slice_in_dim(padded, at, at + maps.shape[axis], axis=axis) for at in range(len(kernel)))
        return functools.reduce(operator.add, map(operator.mul, shifted, kernel))

    widths = [(len(kernel) // 2 * (other == axis),) * 2 for other in range(maps.ndim)]
    return unfused(total, unfused(lambda maps: jnp.pad(maps, widths), maps))


def taps(maps: Maps, offsets: Sequence[Offset]) -> Callable[[Array], Float[Array, "maps offsets pixels"]]:
    """Read the maps at offsets from given pixels. Past the border, that gives NaN."""
    reach = np.abs(offsets).max(axis=0)
    padded = jnp.pad(maps, [(0, 0), *((side, side) for side in reach)], constant_values=jnp.nan)
    strides = [math.prod(padded.shape[axis + 1 :]) for axis in range(maps.ndim)]
    steps = np.arange(len(maps))[:, None] * strides[0] + (np.asarray(offsets) + reach) @ strides[1:]

    def read(pixels: Array) -> Array:
        corners = sum(at * stride for at, stride in zip(coordinates(pixels, maps.shape[1:]), strides[1:], strict=True))
        return unfused(gather, padded.ravel(), corners)

    def gather(flat: Array, corners: Array) -> Array:
        places = steps.astype(np.int32)[..., None] + corners[None, None]
        return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return read


def around(maps: Maps, offsets: Sequence[Offset]) -> Callable[[Array], Array]:
    """`taps` at symmetric offsets, with the middle one's value for any that is not there."""
    read = taps(maps, offsets)

    def filled(pixels: Array) -> Array:
        values = read(pixels)
        return jnp.where(jnp.isnan(values), values[:, len(offsets) // 2, None], values)

    return filled


def joined(readers: Sequence[Reader]) -> Reader:
    """The values of several readers, one after the other."""
    return lambda pixels: jnp.concatenate([read(pixels) for read in readers])
