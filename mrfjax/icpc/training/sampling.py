"""Drawing a stage's training vectors from a stream of images, within a budget."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.context import OUTSIDE, LabelContext
from mrfjax.icpc.features.filters import Maps
from mrfjax.icpc.iteration.blocks import Blocks, fold_vectors, num_values
from mrfjax.icpc.iteration.cascade import posterior_after
from mrfjax.icpc.iteration.pyramid import Level, Zooms
from mrfjax.icpc.iteration.stages import Inputs, Stages, uncertain
from mrfjax.icpc.model import Model
from mrfjax.icpc.recipe import Recipe
from mrfjax.icpc.training.copies import Copy

MAX_BYTES = 1 << 30  # For the vectors of one stage. With the classifier's copies of them, that fits a laptop.
_RESERVED_SHARE = 0.25  # Every class gets at least an equal part of this much of a draw, so a rare one is not missed.


def draw(
    model: Model, copies: Iterable[Copy], num_labelled: int, copies_of_each: int, random: np.random.Generator
) -> Samples:
    """Samples for the stage that follows those of `model`, in random order.

    If the budget allows, these are all the `num_labelled` pixels of the copies that the stage would classify.
    """
    width = num_values(model, with_context=bool(model.stages))
    budget = min(model.recipe.max_samples, MAX_BYTES // (4 * width), num_labelled)
    vectors, classes = np.empty((budget, width), np.float32), np.empty(budget, np.int32)
    count, due, num_eligible = 0, 0.0, 0
    for copy in copies:
        due += copy.share * budget
        if (quota := min(budget, round(due)) - count) <= 0:
            continue
        stages = Stages(model, copy.image)
        inputs = stages.inputs(len(model.stages), _context(stages, copy.classes))
        pixels, found = _eligible(model.recipe, inputs, stages.zooms(len(model.stages)), copy.classes)
        num_eligible += len(pixels)
        if len(pixels) > quota:
            chosen = _choose(found, quota, random)
            pixels, found = pixels[chosen], found[chosen]
        if len(pixels):
            rows = slice(count, count + len(pixels))
            vectors[rows], classes[rows] = _read(model.recipe, inputs, pixels, quota, width), found
            count += len(pixels)
    order = random.permutation(count)
    return Samples(vectors.take(order, axis=0), classes[order], len(model.label_values), num_eligible / copies_of_each)


def _context(stages: Stages, classes: np.ndarray) -> Level | None:
    """Where the context comes from. The paper's is the truth; the first stage fills in between scribbles."""
    model, (grey, zooms) = stages.model, stages.image.base
    if not model.stages or not isinstance(model.recipe.context, LabelContext):
        return posterior_after(stages, len(model.stages))
    there = ~np.isnan(np.asarray(grey)[0])
    if (there & (classes == OUTSIDE)).any():
        classes = np.where(classes == OUTSIDE, np.asarray(stages.classify(0).maps).argmax(axis=0), classes)
    certain = np.equal.outer(np.arange(len(model.label_values)), classes)
    return Level(jnp.asarray(np.where(there, certain, np.float32(np.nan))), zooms)


def _eligible(recipe: Recipe, inputs: Inputs, zooms: Zooms, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled pixels that the stage would classify, as flat indices on the stage's grid, and their classes.

    On a coarse grid, one pixel can so be drawn with several classes, each as often as it occurs there.
    """
    open_ = np.asarray(uncertain(recipe, inputs.view, inputs.before))
    along = [((np.arange(n) + 0.5) * zoom).astype(np.intp) for n, zoom in zip(classes.shape, zooms, strict=True)]
    labelled = np.flatnonzero(classes != OUTSIDE)
    pixels = np.ravel_multi_index(np.ix_(*along), open_.shape).take(labelled)
    if (kept := open_.take(pixels)).any():
        labelled, pixels = labelled[kept], pixels[kept]
    return pixels, classes.take(labelled)


def _choose(found: np.ndarray, quota: int, random: np.random.Generator) -> np.ndarray:
    """`quota` indices into the classes `found`. If it is too small for all classes, the rarest come first."""
    counts = np.bincount(found)
    reserved = np.minimum(counts, math.ceil(quota * _RESERVED_SHARE / np.count_nonzero(counts)))
    # A fair draw, in which the classes with more than their reserve make room for those with less.
    surplus = np.maximum(random.multivariate_hypergeometric(counts, quota) - reserved, 0)
    sizes = reserved + random.multivariate_hypergeometric(surplus, max(0, quota - reserved.sum()))
    rows = [random.choice(np.flatnonzero(found == k), sizes[k], replace=False) for k in np.argsort(counts)]
    return np.concatenate(rows)[:quota]


def _read(recipe: Recipe, inputs: Inputs, pixels: np.ndarray, quota: int, width: int) -> np.ndarray:
    chosen = np.zeros(inputs.view.image.shape[1:], bool)
    chosen.flat[pixels] = True
    # Rounding the size up lets the images share a few compiled programs.
    size = min(chosen.size, 4 ** math.ceil(math.log(quota, 4)))
    table = _vectors(recipe, inputs.blocks, (size, width), inputs.view, inputs.before, chosen)
    return np.asarray(table)[np.cumsum(chosen, dtype=np.int32)[pixels] - 1]


@functools.partial(jax.jit, static_argnames=("blocks", "shape"))
def _vectors(
    recipe: Recipe, blocks: Blocks, shape: tuple[int, int], view: View, before: Maps | None, chosen: Array
) -> Array:
    rows = jnp.cumsum(chosen.ravel(), dtype=jnp.int32) - 1

    def store(table: Array, pixels: Array, values: Array, valid: Array) -> Array:
        return table.at[rows[pixels]].set(values.T)

    return fold_vectors(recipe, blocks, view, before, chosen, store, jnp.zeros(shape, jnp.float32))
