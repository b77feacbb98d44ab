"""Drawing a stage's training vectors from a stream of images, within a budget."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.core.grid import Shape
from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.context import OUTSIDE, LabelContext
from mrfjax.icpc.features.filters import Maps
from mrfjax.icpc.iteration.blocks import Blocks, fold_vectors, num_values
from mrfjax.icpc.iteration.pyramid import Level, Zooms
from mrfjax.icpc.iteration.stages import Inputs, Stages, uncertain
from mrfjax.icpc.model import Model
from mrfjax.icpc.recipe import Sight
from mrfjax.icpc.training.copies import Copies, Copy

Item = TypeVar("Item")

MAX_BYTES = 1 << 30  # For the vectors of one stage. With the classifier's copies of them, that fits a laptop.
_LEAST_ROWS = 1 << 12  # A smaller table saves less time than its own program takes to compile.
_RESERVED_SHARE = 0.25  # Every class gets at least an equal part of this much of a draw, so a rare one is not missed.


def draw(
    model: Model, copies: Copies, random: np.random.Generator, report: Callable[[], None] = lambda: None
) -> Samples:
    """Samples for the stage that follows those of `model`, in random order.

    If the budget allows, these are all the labelled pixels of the copies that the stage would classify.
    """
    width = num_values(model, with_context=bool(model.stages))
    budget = min(model.recipe.max_samples, MAX_BYTES // (4 * width), copies.num_labelled)
    vectors, classes = np.empty((budget, width), np.float32), np.empty(budget, np.int32)
    order, count, num_eligible = random.permutation(budget), 0, 0

    def prepare(copy: Copy) -> tuple[Copy, Zooms, Inputs, Array]:
        stages = Stages(model, copy.image)
        inputs = stages.inputs(len(model.stages), _context(stages, copies, copy))
        return (
            copy,
            stages.zooms(len(model.stages)),
            inputs,
            uncertain(model.recipe.context, inputs.view, inputs.before),
        )

    def requests() -> Iterator[tuple[np.ndarray, Array, np.ndarray]]:
        nonlocal count, num_eligible
        due = 0.0
        for copy, zooms, inputs, unsettled in _one_ahead(
            map(prepare, copies.shuffled(len(model.stages), random, report))
        ):
            due += copy.share * budget
            quota = min(budget, round(due)) - count
            pixels = _eligible(np.asarray(unsettled), zooms, copy.classes)
            num_eligible += len(pixels)
            if len(pixels) and quota > 0:
                pixels = pixels[_choose(copy.classes.take(pixels), quota, random)] if len(pixels) > quota else pixels
                rows, count = order[count : count + len(pixels)], count + len(pixels)
                classes[rows] = copy.classes.take(pixels)
                places = tuple(map(_covering, np.unravel_index(pixels, copy.classes.shape), zooms))
                yield rows, *_read(model.recipe.sight, inputs, places, width, copy.share * budget)

    for rows, table, places in _one_ahead(requests()):
        vectors[rows] = np.asarray(table)[places]
    filled = np.sort(order[:count]) if count < budget else slice(None)
    return Samples(vectors[filled], classes[filled], len(model.label_values), num_eligible / copies.count)


def _context(stages: Stages, copies: Copies, copy: Copy) -> Level | None:
    """Where the context comes from. The paper's is the truth; the first stage fills in between scribbles."""
    model, (grey, zooms), classes = stages.model, stages.image.base, copy.classes
    if not model.stages or not isinstance(model.recipe.context, LabelContext):
        return copies.posterior(copy, stages)
    there = ~np.isnan(np.asarray(grey)[0])
    if (there & (classes == OUTSIDE)).any():
        classes = np.where(classes == OUTSIDE, np.asarray(stages.classify(0).maps).argmax(axis=0), classes)
    certain = np.equal.outer(np.arange(len(model.label_values)), classes)
    return Level(jnp.asarray(np.where(there, certain, np.float32(np.nan))), zooms)


def _one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Each item once the next has been asked for, so that the device works on that while the host works on this."""
    return (item for item, _ in itertools.pairwise(itertools.chain(items, [None])) if item is not None)


def _covering(along: np.ndarray, zoom: float) -> np.ndarray:
    """The pixel of a stage's grid that covers each of the image's. A coarse one is drawn with each class it covers."""
    return ((along + 0.5) * zoom).astype(np.intp)


def _eligible(unsettled: np.ndarray, zooms: Zooms, classes: np.ndarray) -> np.ndarray:
    """The flat indices of the labelled pixels that the stage would classify, or of all if those are none."""
    for axis, (length, zoom) in enumerate(zip(classes.shape, zooms, strict=True)):
        unsettled = unsettled.take(_covering(np.arange(length), zoom), axis) if zoom != 1 else unsettled
    labelled = classes != OUTSIDE
    return np.flatnonzero(both if (both := labelled & unsettled).any() else labelled)


def _choose(found: np.ndarray, quota: int, random: np.random.Generator) -> np.ndarray:
    """`quota` indices into the classes `found`. If it is too small for all classes, the rarest come first."""
    counts = np.bincount(found)
    reserved = np.minimum(counts, math.ceil(quota * _RESERVED_SHARE / np.count_nonzero(counts)))
    # A fair draw, in which the classes with more than their reserve make room for those with less.
    surplus = np.maximum(random.multivariate_hypergeometric(counts, quota) - reserved, 0)
    sizes = reserved + random.multivariate_hypergeometric(surplus, max(0, quota - reserved.sum()))
    rows = [random.choice(np.flatnonzero(found == k), sizes[k], replace=False) for k in np.argsort(counts)]
    return np.concatenate(rows)[:quota]


def _read(sight: Sight, inputs: Inputs, places: tuple, width: int, usual: float) -> tuple[Array, np.ndarray]:
    """A table that holds the vectors at some places, and the row of each."""
    rows = np.full(inputs.view.image.shape[1:], -1, np.int32)
    rows[places] = 0
    distinct = np.flatnonzero(rows == 0)
    rows.flat[distinct] = np.arange(len(distinct))
    # Rounding the size up lets the images share a few compiled programs.
    size = min(rows.size, 4 ** math.ceil(math.log(max(len(distinct), usual, _LEAST_ROWS), 4)))
    return _vectors(sight, (size, width), *inputs, rows), rows[places]


@functools.partial(jax.jit, static_argnames=("blocks", "shape"))
def _vectors(sight: Sight, shape: Shape, blocks: Blocks, view: View, before: Maps | None, rows: Array) -> Array:
    def store(table: Array, pixels: Array, values: Array, valid: Array) -> Array:
        return table.at[rows.ravel()[pixels]].set(values.T)

    return fold_vectors(sight, blocks, view, before, rows >= 0, store, jnp.zeros(shape, jnp.float32))
