"""Drawing a stage's training vectors from a stream of images, within a budget."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.icpc.blocks import Blocks, reader, sweep
from mrfjax.icpc.cascade import Estimate, Setting, doubtful, estimates
from mrfjax.icpc.context import OUTSIDE, LabelContext
from mrfjax.icpc.course import Lesson
from mrfjax.icpc.features import View
from mrfjax.icpc.filters import Maps
from mrfjax.icpc.model import Model
from mrfjax.icpc.moments import Samples
from mrfjax.icpc.recipe import Recipe

MAX_BYTES = 1 << 30
"""The most that the vectors of one stage may take."""

_RESERVED_SHARE = 0.25
"""Every class gets at least an equal part of this much of a draw, so that a rare one is not missed."""


def draw(
    model: Model, lessons: Iterable[Lesson], num_labelled: int, copies: int, random: np.random.Generator
) -> Samples:
    """Samples for the stage that follows those of `model`, in random order.

    If the budget allows, these are all the `num_labelled` pixels of the lessons that the stage would classify.
    The lessons hold `copies` of each training image.
    """
    width = num_values(model, with_context=bool(model.stages))
    budget = min(model.recipe.max_samples, MAX_BYTES // (4 * width), num_labelled)
    vectors, classes = np.empty((budget, width), np.float32), np.empty(budget, np.int32)
    count, due, num_eligible = 0, 0.0, 0
    for lesson in lessons:
        due += lesson.share * budget
        if (quota := min(budget, round(due)) - count) <= 0:
            continue
        setting = Setting.of(model, len(model.stages), lesson.scene, _estimate(model, lesson))
        pixels, found = _eligible(model.recipe, setting, lesson.classes)
        num_eligible += len(pixels)
        if len(pixels) > quota:
            chosen = _choose(found, quota, random)
            pixels, found = pixels[chosen], found[chosen]
        if len(pixels):
            rows = slice(count, count + len(pixels))
            vectors[rows], classes[rows] = _read(model.recipe, setting, pixels, quota, width), found
            count += len(pixels)
    order = random.permutation(count)
    return Samples(vectors.take(order, axis=0), classes[order], len(model.label_values), num_eligible / copies)


def num_values(model: Model, *, with_context: bool) -> int:
    """The length of a stage's vectors."""

    def read(image: Array, probabilities: Array) -> Array:
        view = View(image, *jnp.ones((3, model.ndim), jnp.float32))
        return reader(model.recipe, view, probabilities if with_context else None)(jnp.zeros(1, jnp.int32))

    sizes = (len(model.origin), len(model.label_values))
    return len(jax.eval_shape(read, *(jax.ShapeDtypeStruct((n, *(32,) * model.ndim), np.float32) for n in sizes)))


def _estimate(model: Model, lesson: Lesson) -> Estimate | None:
    """Where the context comes from. The paper's is the truth; the first stage fills in between scribbles."""
    if not model.stages:
        return None
    if not isinstance(model.recipe.context, LabelContext):
        *_, last = estimates(model, lesson.scene, len(model.stages))
        return last
    there, classes = ~np.isnan(np.asarray(lesson.scene.grey)[0]), lesson.classes
    if (there & (classes == OUTSIDE)).any():
        guesses = np.asarray(next(estimates(model, lesson.scene, 1)).probabilities).argmax(axis=0)
        classes = np.where(classes == OUTSIDE, guesses, classes)
    certain = np.equal.outer(np.arange(len(model.label_values)), classes)
    return Estimate(jnp.asarray(np.where(there, certain, np.float32(np.nan))), lesson.scene.unzoomed)


def _eligible(recipe: Recipe, setting: Setting, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled pixels that the stage would classify, as flat indices on the stage's grid, and their classes.

    On a coarse grid, one pixel can so be drawn with several classes, each as often as it occurs there.
    """
    open_ = np.asarray(doubtful(recipe, setting.view, setting.before))
    along = [
        ((np.arange(n) + 0.5) * zoom).astype(np.intp) for n, zoom in zip(classes.shape, setting.zooms, strict=True)
    ]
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


def _read(recipe: Recipe, setting: Setting, pixels: np.ndarray, quota: int, width: int) -> np.ndarray:
    chosen = np.zeros(setting.view.image.shape[1:], bool)
    chosen.flat[pixels] = True
    # Rounding the size up lets the images share a few compiled programs.
    size = min(chosen.size, 4 ** math.ceil(math.log(quota, 4)))
    table = _vectors(recipe, setting.blocks, (size, width), setting.view, setting.before, chosen)
    return np.asarray(table)[np.cumsum(chosen, dtype=np.int32)[pixels] - 1]


@functools.partial(jax.jit, static_argnames=("blocks", "shape"))
def _vectors(
    recipe: Recipe, blocks: Blocks, shape: tuple[int, int], view: View, before: Maps | None, chosen: Array
) -> Array:
    rows = jnp.cumsum(chosen.ravel(), dtype=jnp.int32) - 1

    def store(table: Array, pixels: Array, values: Array, valid: Array) -> Array:
        return table.at[rows[pixels]].set(values.T)

    return sweep(recipe, blocks, view, before, chosen, store, jnp.zeros(shape, jnp.float32))
