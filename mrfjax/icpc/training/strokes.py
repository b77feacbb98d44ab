"""Self-training from strokes, which keep clear of borders, so that a classifier trained on them alone never sees one.

A first classifier labels the rest of each image. Its borders are then moved to where the grey value is halfway
between the local means of the classes on either side.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mrfjax.icpc.features.context import OUTSIDE
from mrfjax.icpc.recipe import Recipe
from mrfjax.icpc.training.dataset import Summary

_MOST_LABELLED = 0.25  # Of the pixels. With more, there is little to gain from guessing the rest.
_MOST_CONTACTS = 0.005  # For each labelled pixel. Strokes that meet more often than by a slip do show the borders.
_LEAST_GAP = 0.5  # Classes with closer means differ in texture or place, and fitting grey values would fit noise.

# Guessed labels tell no more than the strokes behind them, so training on them is brief.
_SAMPLES_PER_LABEL = 64
_COPIES_SHARE = 1 / 25

_GAPS_PER_VARIATION = 6  # Changes of grey value stay so far below the gap between classes that these seldom swap.
_MOST_VARIATION = 0.5  # A gain of e^0.5 either way spans the exposures of most sets of micrographs.

# In pixels, chosen on nuclei. More rounds shrink objects whose brightness falls off towards their rims.
_ROUNDS = 2
_STEP = 2  # How far a border moves in a round.
_WINDOW = 4.0  # The Gaussian in which a class's mean is taken.
_DENOISING = 1.0  # The Gaussian that smooths the image first.


def worth_propagating(summaries: Sequence[Summary]) -> bool:
    """Whether the labels are sparse, hardly ever touch, and part classes whose borders show in the grey values."""
    labelled = sum(summary.num_labelled for summary in summaries)
    sparse = labelled < _MOST_LABELLED * sum(np.prod(summary.shape) for summary in summaries)
    apart = sum(summary.num_contacts for summary in summaries) < _MOST_CONTACTS * labelled
    return bool(sparse and apart and np.median(_gaps(summaries)) > _LEAST_GAP)


def recipe_for(recipe: Recipe, summaries: Sequence[Summary]) -> Recipe:
    """The recipe for the propagated labels. Blots are left out, as they would pass for objects at full size."""
    augment, labelled = recipe.augmentation, sum(summary.num_labelled for summary in summaries)
    return recipe.replace(
        max_samples=min(recipe.max_samples, _SAMPLES_PER_LABEL * labelled),
        augmentation=augment
        and dataclasses.replace(augment, copies=math.ceil(augment.copies * _COPIES_SHARE), blots=0),
    )


def least_variation(summaries: Sequence[Summary]) -> float:
    """How much to vary grey values anyway: a few images do not show how much the next one will differ."""
    return min(_MOST_VARIATION, min(_gaps(summaries)) / _GAPS_PER_VARIATION)


def _gaps(summaries: Sequence[Summary]) -> list[float]:
    """The distances between the means of an image's classes, in units of its spread."""
    return [
        np.sqrt(np.mean(((first - second) / np.where(summary.spread > 0, summary.spread, np.inf)) ** 2))
        for summary in summaries
        for first, second in itertools.combinations(summary.class_means.values(), 2)
    ] or [0]


def propagated(
    grey: Float[np.ndarray, "channels *grid"], strokes: Int[np.ndarray, "*grid"], guess: Int[np.ndarray, "*grid"]
) -> Int[np.ndarray, "*grid"]:
    """A class for each pixel, from a guess at it. The strokes, which are OUTSIDE where there is none, stay."""
    from scipy import ndimage

    def local_mean(maps: np.ndarray, where: np.ndarray, sigma: float) -> np.ndarray:
        sums = ndimage.gaussian_filter(
            np.where(where, [*maps, where], 0).astype(np.float32), (0, *[sigma] * where.ndim)
        )
        return sums[:-1] / np.where(sums[-1] > 0, sums[-1], np.nan)

    there = ~np.isnan(grey[0])
    grey, classes = local_mean(grey, there, _DENOISING), np.where(strokes == OUTSIDE, guess, strokes)
    for _ in range(_ROUNDS):
        least, moved = np.full(classes.shape, np.inf), classes.copy()
        for label in np.unique(classes):
            region = there & (classes == label)
            misfit = ((grey - local_mean(grey, region, _WINDOW)) ** 2).sum(axis=0)
            better = (misfit < least) & (strokes == OUTSIDE) & ndimage.maximum_filter(region, 2 * _STEP + 1)
            least[better], moved[better] = misfit[better], label
        classes = moved
    return classes
