"""Applying one stage to all the pixels of an image at once."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from mrfjax.core import grid
from mrfjax.energies.labelwise import least, likeliest
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.context import Context, WideContext
from mrfjax.icpc.features.filters import Maps
from mrfjax.icpc.iteration.blocks import Blocks, fold_vectors
from mrfjax.icpc.iteration.islands import without_islands
from mrfjax.icpc.iteration.pyramid import Level, Pyramid, Zooms
from mrfjax.icpc.model import Model, Stage, zooms_for
from mrfjax.icpc.recipe import Sight


class Inputs(NamedTuple):
    """What a stage reads: the image, and the probabilities before it, if there are any."""

    blocks: Blocks
    view: View
    before: Maps | None


class Decision(NamedTuple):
    labels: Any
    probabilities: Any
    num_outside: Any


class Stages:
    """A model's stages, on one image. A posterior is a `Level` of class probabilities."""

    def __init__(self, model: Model, image: Pyramid, block_size: int | None = None) -> None:
        self.model, self.image, self.block_size = model, image, block_size

    def zooms(self, index: int) -> Zooms:
        return zooms_for(self.model, self.image.spacing, self.model.strides[index])

    def blocks(self, zooms: Zooms) -> Blocks:
        spacing = tuple(np.divide(self.image.spacing, zooms))
        return Blocks.plan(self.model.recipe, self.image.shape(zooms), spacing, self.block_size, self.image.mesh)

    def view(self, grey: Maps, zooms: Zooms) -> View:
        geometry = np.divide(self.image.spacing, zooms), np.zeros(len(zooms)), np.multiply(self.image.extent, zooms)
        return View(grey, *np.array(geometry, np.float32))

    def inputs(self, index: int, posterior: Level | None) -> Inputs:
        zooms = self.zooms(index)
        before = None if posterior is None else self.image.resampled(posterior, zooms)
        return Inputs(self.blocks(zooms), self.view(self.image.grey(zooms), zooms), before)

    def classify(self, index: int, posterior: Level | None = None) -> Level:
        """The posterior after a stage, from the one before it."""
        return self.pruned(index, self.apply(index, self.inputs(index, posterior)))

    def in_steps(self, index: int, posterior: Level | None) -> Iterator[Level | None]:
        """`classify`, in `num_steps(index)` steps. The last gives the result, and the others None."""
        yield self.classify(index, posterior)

    def num_steps(self, index: int) -> int:
        return 1

    def apply(self, index: int, inputs: Inputs, wanted: Array | None = None) -> Maps:
        return _apply(self.model.recipe.sight, self.model.stages[index], len(self.model.label_values), *inputs, wanted)

    def pruned(self, index: int, probabilities: Maps) -> Level:
        if self.model.connected and self.model.strides[index] > 1:
            probabilities = without_islands(probabilities, self.model.connected, self.image.mesh)
        return Level(probabilities, self.zooms(index))

    def decide(self, posterior: Level, *, final: bool) -> Decision:
        """The likeliest labels, on the image's own grid. Only a final decision needs to hold the probabilities."""
        (grey, zooms), extent = self.image.base, self.image.extent
        labels, probabilities, num_outside = decide(
            self.model.label_values, grey, self.image.resampled(posterior, zooms)
        )
        if padding := labels.size - math.prod(extent):
            labels, probabilities = (grid.box(one, [0] * len(extent), extent) for one in (labels, probabilities))
            num_outside -= padding
        return Decision(labels, probabilities if final else None, num_outside)


@jax.jit
def uncertain(context: Context, view: View, before: Maps | None) -> Bool[Array, "*grid"]:
    """The pixels that a stage classifies."""
    there = ~jnp.isnan(view.image[0])
    if before is None or not isinstance(context, WideContext) or not context.min_doubt:
        return there
    return there & ~(-least(lambda label: -before[label], len(before)) > 1 - context.min_doubt)


@jax.jit
def decide(label_values: Array, grey: Maps, maps: Maps) -> Decision:
    """The pixels that are not there get the lowest label."""
    outside = jnp.isnan(grey[:1])
    maps = jnp.where(outside | jnp.isnan(maps), grid.trailing(jnp.arange(len(maps)) == 0, maps.ndim), maps)
    return Decision(label_values[likeliest(maps)], jnp.moveaxis(maps, 0, -1), outside.sum())


@functools.partial(jax.jit, static_argnames=("num_classes", "blocks"))
def _apply(
    sight: Sight,
    stage: Stage,
    num_classes: int,
    blocks: Blocks,
    view: View,
    before: Maps | None,
    wanted: Array | None,
) -> Maps:
    slabs = blocks.slabs

    def classify(probabilities: Array, pixels: Array, values: Array, valid: Array) -> Array:
        places = jnp.where(valid, pixels, probabilities.shape[1])
        return probabilities.at[:, places].set(stage(values, valid), mode="drop")

    def renew(old: Maps, image: Maps) -> Maps:
        part, context = view.part(image, slabs.corner), None if before is None else old
        start = jnp.where(jnp.isnan(image[:1]), jnp.nan, old).reshape(num_classes, -1)
        chosen = uncertain(sight.context, part, context) & (slabs.own if wanted is None else wanted)
        return fold_vectors(sight, blocks, part, context, chosen, classify, start).reshape(old.shape)

    unknown = jnp.zeros((num_classes, *slabs.shape), jnp.float32)
    return slabs.update(renew, unknown if before is None else before, view.image)
