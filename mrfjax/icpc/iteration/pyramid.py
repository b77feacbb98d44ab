"""An image, and maps of it, on the grids at which the stages work."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from mrfjax.core.grid import Shape
from mrfjax.core.slabs import Slabs
from mrfjax.icpc.features.filters import Maps, Span, resample, zoomed

Zooms = tuple[float, ...]
"""The pixels of a grid for each pixel of the image, along each axis."""


class Level(NamedTuple):
    """Grey values or class probabilities, as (maps, *grid), on one grid."""

    maps: Any
    zooms: Zooms


class Pyramid:
    """An image of shape `extent`. Its grey values may be padded with NaN beyond that."""

    def __init__(self, grey: Any, spacing: tuple[float, ...], extent: Shape, mesh: Mesh | None = None) -> None:
        self.base = self._latest = Level(grey, (1.0,) * len(extent))
        self.spacing, self.extent, self.mesh = spacing, extent, mesh

    def shape(self, zooms: Zooms) -> Shape:
        return zoomed(self.base.maps.shape[1:], zooms)

    def grey(self, zooms: Zooms) -> Maps:
        if self._latest.zooms != zooms:
            self._latest = Level(self.resampled(self.base, zooms), zooms)
        return self._latest.maps

    def resampled(self, level: Level, zooms: Zooms) -> Maps:
        if zooms == level.zooms:
            return level.maps
        ratios, extents = self._scaling(level, zooms)
        source, target = Slabs(self.mesh, level.maps.shape[1:]), Slabs(self.mesh, self.shape(zooms))
        if self.mesh is not None:
            # The two grids are cut at different places, which drift apart from one device to the next.
            drift = self.mesh.size * abs(target.length / ratios[0] - source.length)
            source = source._replace(halo=math.ceil(drift + _reach(ratios[0])))
        return _in_slabs(source, target, level.maps, extents, ratios)

    def window(self, level: Level, zooms: Zooms, corner: np.ndarray, shape: Shape) -> Maps:
        """A part of `resampled(level, zooms)`, for which only a part of the level is read."""
        if zooms == level.zooms:
            return level.maps[box(corner, shape)]
        ratios, extents = self._scaling(level, zooms)
        size = np.minimum(level.maps.shape[1:], np.ceil(shape / ratios + 2 * _reach(ratios) + 1).astype(int))
        first = np.clip(np.floor(corner / ratios - _reach(ratios)), 0, level.maps.shape[1:] - size).astype(np.int32)
        return _resample(level.maps[box(first, size)], Span(first, extents[0]), shape, Span(corner, extents[1]), ratios)

    def _scaling(self, level: Level, zooms: Zooms) -> tuple[np.ndarray, np.ndarray]:
        extents = [zoomed(self.extent, level.zooms), zoomed(self.extent, zooms)]
        return np.divide(zooms, level.zooms, dtype=np.float32), np.array(extents, np.int32)


def box(corner: Any, shape: Any) -> tuple[slice, ...]:
    """The index of a part of every map."""
    return slice(None), *map(slice, corner, np.add(corner, shape))


def _reach(ratio: Any) -> Any:
    """How far beyond itself a new pixel reads, in old ones. The last is centred in the image, so further back."""
    return 1 + 0.5 / ratio


_resample = jax.jit(resample, static_argnames="shape")


@functools.partial(jax.jit, static_argnames=("source", "target"))
def _in_slabs(source: Slabs, target: Slabs, maps: Maps, extents: Array, ratios: Array) -> Maps:
    def in_slab(blank: Maps, maps: Maps) -> Maps:
        spans = Span(source.corner, extents[0]), Span(target.corner.at[0].set(target.own_start), extents[1])
        return resample(source.widened(maps), spans[0], blank.shape[1:], spans[1], ratios)

    return target.map(in_slab, jnp.zeros((len(maps), *target.shape), maps.dtype), maps)
