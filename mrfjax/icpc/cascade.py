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

from mrfjax.grid import Shape
from mrfjax.icpc.blocks import Blocks, sweep
from mrfjax.icpc.components import without_strays
from mrfjax.icpc.context import WideContext
from mrfjax.icpc.features import View
from mrfjax.icpc.filters import Maps, resample, zoomed
from mrfjax.icpc.model import Model, Spacing, Stage
from mrfjax.icpc.recipe import Recipe
from mrfjax.icpc.sharing import on_each_device, shared

_resample = jax.jit(resample, static_argnames="shape")


class Estimate(NamedTuple):
    """Class probabilities, on a grid with `zooms` pixels for each pixel of the image."""

    probabilities: Maps
    zooms: tuple[float, ...]

    def on_grid(self, shape: Shape, zooms: tuple[float, ...]) -> Maps:
        if zooms == self.zooms:
            return self.probabilities
        return _resample(self.probabilities, shape, np.divide(zooms, self.zooms, dtype=np.float32))


class Scene(NamedTuple):
    """An image, ready for the stages."""

    grey: ArrayLike
    spacing: Spacing
    extent: Shape
    """The image's own shape. `grey` may be padded with NaN beyond it."""
    block_size: int | None = None
    mesh: Mesh | None = None


class Setting(NamedTuple):
    """What one stage works on."""

    blocks: Blocks
    view: View
    before: Maps | None
    zooms: tuple[float, ...]

    @classmethod
    def of(cls, model: Model, index: int, scene: Scene, estimate: Estimate | None) -> "Setting":
        zooms = model.zooms(scene.spacing, model.strides[index])
        shape = zoomed(np.shape(scene.grey)[1:], zooms)
        spacing = np.divide(scene.spacing, zooms)
        image = Estimate(jnp.asarray(scene.grey), (1.0,) * model.ndim).on_grid(shape, zooms)
        geometry = spacing, np.zeros(model.ndim), np.multiply(scene.extent, zooms)
        return cls(
            Blocks.plan(model.recipe, shape, tuple(spacing), scene.block_size),
            View(image, *(part.astype(np.float32) for part in geometry)),
            None if estimate is None else estimate.on_grid(shape, zooms),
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
        probabilities = _classify(model.recipe, stage, len(model.label_values), blocks, scene.mesh, view, before)
        if model.connected and model.strides[index] > 1:
            probabilities = without_strays(probabilities, model.connected)
        yield (estimate := Estimate(probabilities, zooms))


@jax.jit
def doubtful(recipe: Recipe, view: View, before: Maps | None) -> Bool[Array, "*grid"]:
    """The pixels that a stage classifies."""
    there = ~jnp.isnan(view.image[0])
    if before is None or not isinstance(recipe.context, WideContext) or not recipe.context.min_doubt:
        return there
    return there & ~(before.max(axis=0) > 1 - recipe.context.min_doubt)


@functools.partial(jax.jit, static_argnames=("num_classes", "blocks", "mesh"))
def _classify(
    recipe: Recipe, stage: Stage, num_classes: int, blocks: Blocks, mesh: Mesh | None, view: View, before: Maps | None
) -> Maps:
    grid = view.image.shape[1:]

    def run(stage: Stage, view: View, before: Maps | None) -> Maps:
        def classify(probabilities: Array, pixels: Array, values: Array, valid: Array) -> Array:
            places = jnp.where(valid, pixels, math.prod(grid))
            return probabilities.at[:, places].set(stage(values, valid), mode="drop")

        def renew(chosen: Array, probabilities: Array) -> Array:
            return sweep(recipe, blocks, view, before, chosen.reshape(grid), classify, probabilities)

        start = jnp.zeros((num_classes, *grid), jnp.float32) if before is None else before
        start = jnp.where(jnp.isnan(view.image[:1]), jnp.nan, start).reshape(num_classes, -1)
        return shared(renew, doubtful(recipe, view, before).ravel(), start, mesh).reshape(num_classes, *grid)

    return on_each_device(mesh, run, stage, view, before)
