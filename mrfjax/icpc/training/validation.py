"""Whether position and the coarse grids hold up on held-out images.

With few images, a network can learn from either where each region lay. Its context is then flawless in training, so
later stages trust it, and on a new image they follow it against the grey values.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from mrfjax.core.grid import Shape
from mrfjax.icpc.classifiers.mlp import MLP, Network
from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.features.position import Position
from mrfjax.icpc.model import Model
from mrfjax.icpc.parts import generator
from mrfjax.icpc.training.augmentation import tiling
from mrfjax.icpc.training.copies import Copies
from mrfjax.icpc.training.dataset import Dataset
from mrfjax.icpc.training.sampling import draw

_FOLDS = 3  # One image in so many is held out, or one block in so many of a lone image.
_BLOCKS = 4  # Along each axis. Smaller blocks could be filled in from their neighbours.

# A trial is about an eighth of a default stage. So few steps need a high rate.
_COPIES, _SAMPLES = 48, 48_000
_STEPS, _RATE, _SPARSITY = 512, 0.02, 10
_SCORED = 4096  # Enough samples to know an error to within a point.

_TILES = 8  # Most pixels then have a seam within reach of the rings, on one grid or another.

_CHANCE = 1.25  # Two trials that differ only by chance have errors within this factor.
_FLATTERY = 2  # A lone image's held-out blocks flatter its layout, since their surroundings have been seen.


def validated(model: Model, dataset: Dataset, key: PRNGKeyArray) -> Model:
    """The untrained model, without what brief trials show to mislead it on held-out images."""
    recipe, strides, random = model.recipe, model.strides, generator(key)
    is_lone = len(dataset.summaries) == 1
    if (augment := recipe.augmentation) is None:
        return model
    own = recipe.classifier if isinstance(recipe.classifier, MLP) else MLP()
    network = dataclasses.replace(own, max_steps=_STEPS, learning_rate=_RATE, sparsity=_SPARSITY)

    def held_out(index: int, shape: Shape) -> np.ndarray | bool:
        if not is_lone:
            return list(dataset.summaries).index(index) % _FOLDS == 1
        return sum(tiling(shape, _BLOCKS)) % _FOLDS == 1

    def samples(stride: int, tiles: int) -> Samples:
        fewer = dataclasses.replace(augment, copies=min(_COPIES, augment.copies), tiles=tiles)
        brief = recipe.replace(augmentation=fewer, max_samples=min(_SAMPLES, recipe.max_samples))
        trial = dataclasses.replace(model, recipe=brief, strides=(stride, 1))
        return draw(trial, Copies(trial, dataset, held_out), random)

    # Mosaics hide the layout. If that costs nothing, position is of no use; if it helps, the layout misleads.
    plain, tiles = samples(1, augment.tiles), augment.tiles
    error, mosaic_error = (_errors(network, one, plain, key)[1] for one in (plain, samples(1, _TILES)))
    expected = error * (_FLATTERY if is_lone else 1)
    if mosaic_error <= expected * _CHANCE:
        features = [feature for feature in recipe.features if not isinstance(feature, Position)]
        recipe = recipe.replace(features=features or recipe.features)
    if mosaic_error < expected / _CHANCE:
        tiles = _TILES

    # Later stages mend the errors that they meet in training. Those beyond that must be fewer than a grid could spare.
    while strides[0] > 1 and getattr(recipe.context, "strides", None) is None:
        seen, unseen = _errors(network, samples(strides[0], tiles), samples(strides[0], tiles), key)
        if unseen - seen <= min(error, mosaic_error):
            break
        strides = tuple(stride for stride in strides if stride < strides[0])
    recipe = recipe.replace(augmentation=dataclasses.replace(augment, tiles=tiles))
    return dataclasses.replace(model, recipe=recipe, strides=strides)


def _errors(classifier: MLP, samples: Samples, tests: Samples, key: PRNGKeyArray) -> tuple[float, float]:
    """Learn from the samples that are not held out. The errors are on such tests, and on the held-out ones."""
    kept = samples.classes < samples.num_classes
    is_held, classes = np.divmod(tests.classes, tests.num_classes)
    parts = [np.flatnonzero((is_held == part) & np.isin(classes, samples.classes[kept])) for part in (0, 1)]
    if not all(map(len, parts)):
        return 0, 0
    network = classifier.fit(samples._replace(vectors=samples.vectors[kept], classes=samples.classes[kept]), key)
    rows = np.concatenate([np.resize(part, _SCORED) for part in parts])
    found = np.asarray(_classify(network, tests.vectors[rows], True)).argmax(axis=1)
    seen, unseen = (found != classes[rows]).reshape(2, -1).mean(axis=1)
    return seen, unseen


_classify = jax.jit(Network.__call__)
