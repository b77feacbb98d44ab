"""Self-training from strokes, which keep clear of borders, so that a classifier trained on them alone never sees one.

A first classifier labels the rest of each image. Its borders are then moved to where the grey value is halfway
between the local means of the classes on either side.
"""

import dataclasses
import itertools
import math

import numpy as np
from jaxtyping import Float, Int

from mrfjax.icpc.features.context import OUTSIDE
from mrfjax.icpc.model import Model
from mrfjax.icpc.training.dataset import Dataset

_MOST_LABELLED = 0.25  # Of the pixels. With more, there is little to gain from guessing the rest.
_MOST_CONTACTS = 0.005  # For each labelled pixel. Strokes that meet more often than by a slip do show the borders.
_LEAST_GAP = 0.5  # Classes with closer means differ in texture or place, and fitting grey values would fit noise.

# Guessed labels tell no more than the strokes behind them, so training on them is brief.
_SAMPLES_PER_LABEL = 64
_COPIES_SHARE = 1 / 8
_CROWDING = 1.3  # Within two such spreads, objects that cover a tenth of one field cover 1% to 60% of the next.

_GAPS_PER_VARIATION = 6  # Changes of grey value stay so far below the gap between classes that these seldom swap.
_MOST_VARIATION = 0.3  # With more, dim objects drown in the changes of offset and shading.

# In pixels, chosen on nuclei. More rounds shrink objects whose brightness falls off towards their rims.
_ROUNDS = 2
_STEP = 2  # How far a border moves in a round.
_WINDOW = 4.0  # The Gaussian in which a class's mean is taken.
_DENOISING = 1.0  # The Gaussian that smooths the image first.


def worth_propagating(dataset: Dataset) -> bool:
    """Whether the labels are sparse, hardly ever touch, and part classes whose borders show in the grey values."""
    summaries = dataset.summaries.values()
    sparse = dataset.num_labelled < _MOST_LABELLED * sum(np.prod(summary.shape) for summary in summaries)
    apart = sum(summary.num_contacts for summary in summaries) < _MOST_CONTACTS * dataset.num_labelled
    return bool(sparse and apart and np.median(_gaps(dataset)) > _LEAST_GAP)


def model_for(model: Model, dataset: Dataset) -> Model:
    """The untrained model for the propagated labels. A few images do not show how much the next one will differ."""
    recipe, augment = model.recipe, model.recipe.augmentation
    # Objects on a ground differ from it in the same way at any exposure. More classes may need their grey levels.
    any_exposure = recipe.normalise is None and len(model.label_values) == 2 and augment is not None
    if any_exposure:
        model = dataclasses.replace(model, normalised=True, grey_range=None)
    augment = augment and dataclasses.replace(
        augment,
        copies=math.ceil(augment.copies * _COPIES_SHARE),
        blots=0,  # At full size, they would pass for objects.
        least_variation=min(_MOST_VARIATION, min(_gaps(dataset)) / _GAPS_PER_VARIATION),
        crowding=_CROWDING if any_exposure else augment.crowding,
    )
    max_samples = min(recipe.max_samples, _SAMPLES_PER_LABEL * dataset.num_labelled)
    return dataclasses.replace(model, recipe=recipe.replace(max_samples=max_samples, augmentation=augment))


def _gaps(dataset: Dataset) -> list[float]:
    """The distances between the means of an image's classes, in units of its spread."""
    return [
        np.sqrt(np.mean(((first - second) / np.where(summary.spread > 0, summary.spread, np.inf)) ** 2))
        for summary in dataset.summaries.values()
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
