"""Stages that relabel all pixels at once, each on a grid of its own, from the probabilities before it."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool

from mrfjax.core.grid import Shape
from mrfjax.core.slabs import Slabs
from mrfjax.energies.labelwise import least
from mrfjax.icpc.blocks import Blocks, sweep
from mrfjax.icpc.components import without_strays
from mrfjax.icpc.context import WideContext
from mrfjax.icpc.features import View
from mrfjax.icpc.filters import Maps, Span, resample, zoomed
from mrfjax.icpc.model import Model, Spacing, Stage
from mrfjax.icpc.recipe import Recipe


class Scene(NamedTuple):
    """An image, ready for the stages."""

    grey: ArrayLike
    spacing: Spacing
    extent: Shape
    """The image's own shape. `grey` may be padded with NaN beyond it."""
    block_size: int | None = None
    mesh: Mesh | None = None

    @property
    def unzoomed(self) -> tuple[float, ...]:
        return (1.0,) * len(self.extent)

    def at(self, zooms: tuple[float, ...]) -> Maps:
        """The image on a stage's grid."""
        return Estimate(jnp.asarray(self.grey), self.unzoomed).on_grid(self, zooms)


class Estimate(NamedTuple):
    """Class probabilities, on a grid with `zooms` pixels for each pixel of the image."""

    probabilities: Maps
    zooms: tuple[float, ...]

    def on_grid(self, scene: Scene, zooms: tuple[float, ...]) -> Maps:
        if zooms == self.zooms:
            return self.probabilities
        ratios = np.divide(zooms, self.zooms, dtype=np.float32)
        source = Slabs(scene.mesh, self.probabilities.shape[1:])
        target = Slabs(scene.mesh, zoomed(np.shape(scene.grey)[1:], zooms))
        if scene.mesh is not None:
            # The two grids are cut at different places, which drift apart from one device to the next.
            drift = scene.mesh.size * abs(target.length / ratios[0] - source.length)
            # The image's last pixel is centred inside it, and so reaches half its width further back.
            source = source._replace(halo=math.ceil(drift + 1 + 0.5 / ratios[0]))
        extents = np.array([zoomed(scene.extent, self.zooms), zoomed(scene.extent, zooms)], np.int32)
        return _resample(source, target, self.probabilities, extents, ratios)


@functools.partial(jax.jit, static_argnames=("source", "target"))
def _resample(source: Slabs, target: Slabs, maps: Maps, extents: Array, ratios: Array) -> Maps:
    def in_slab(blank: Maps, maps: Maps) -> Maps:
        spans = Span(source.corner, extents[0]), Span(target.corner.at[0].set(target.own_start), extents[1])
        return resample(source.widened(maps), spans[0], blank.shape[1:], spans[1], ratios)

    return target.map(in_slab, jnp.zeros((len(maps), *target.shape), maps.dtype), maps)


class Setting(NamedTuple):
    """What one stage works on."""

    blocks: Blocks
    view: View
    before: Maps | None
    zooms: tuple[float, ...]

    @classmethod
    def of(cls, model: Model, index: int, scene: Scene, estimate: Estimate | None) -> "Setting":
        zooms = model.zooms(scene.spacing, model.strides[index])
        spacing, image = np.divide(scene.spacing, zooms), scene.at(zooms)
        geometry = spacing, np.zeros(model.ndim), np.multiply(scene.extent, zooms)
        return cls(
            Blocks.plan(model.recipe, image.shape[1:], tuple(spacing), scene.block_size, scene.mesh),
            View(image, *(part.astype(np.float32) for part in geometry)),
            None if estimate is None else estimate.on_grid(scene, zooms),
            zooms,
        )


def estimates(model: Model, scene: Scene, count: int) -> Iterator[Estimate]:
    """The probabilities after each of the first `count` stages."""
    estimate = None
    for index, stage in enumerate(model.stages[:count]):
        if estimate is not None and model.strides[index] == model.strides[index - 1]:
            before: Maps | None = estimate.probabilities
        else:
            blocks, view, before, zooms = Setting.of(model, index, scene, estimate)
        probabilities = _classify(model.recipe, stage, len(model.label_values), blocks, view, before)
        if model.connected and model.strides[index] > 1:
            probabilities = without_strays(probabilities, model.connected, scene.mesh)
        yield (estimate := Estimate(probabilities, zooms))


@jax.jit
def doubtful(recipe: Recipe, view: View, before: Maps | None) -> Bool[Array, "*grid"]:
    """The pixels that a stage classifies."""
    there = ~jnp.isnan(view.image[0])
    if before is None or not isinstance(recipe.context, WideContext) or not recipe.context.min_doubt:
        return there
    return there & ~(-least(lambda label: -before[label], len(before)) > 1 - recipe.context.min_doubt)


@functools.partial(jax.jit, static_argnames=("num_classes", "blocks"))
def _classify(recipe: Recipe, stage: Stage, num_classes: int, blocks: Blocks, view: View, before: Maps | None) -> Maps:
    slabs = blocks.slabs

    def classify(probabilities: Array, pixels: Array, values: Array, valid: Array) -> Array:
        places = jnp.where(valid, pixels, probabilities.shape[1])
        return probabilities.at[:, places].set(stage(values, valid), mode="drop")

    def renew(old: Maps, image: Maps) -> Maps:
        part, context = view.part(image, slabs.corner), None if before is None else old
        start = jnp.where(jnp.isnan(image[:1]), jnp.nan, old).reshape(num_classes, -1)
        chosen = doubtful(recipe, part, context) & slabs.own
        return sweep(recipe, blocks, part, context, chosen, classify, start).reshape(old.shape)

    unknown = jnp.zeros((num_classes, *slabs.shape), jnp.float32)
    return slabs.update(renew, unknown if before is None else before, view.image)
