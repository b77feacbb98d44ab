"""The training images as the stages get to see them: on the model's grid, distorted, and padded."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from mrfjax.core.grid import Shape, pad_to
from mrfjax.icpc.features.context import OUTSIDE, WideContext
from mrfjax.icpc.features.filters import zoomed
from mrfjax.icpc.iteration.pyramid import Level, Pyramid
from mrfjax.icpc.iteration.stages import Stages
from mrfjax.icpc.model import Model, zooms_for
from mrfjax.icpc.training.dataset import Dataset

_MAX_VARIATION = 0.25  # In units of the spread. Stronger changes of grey value would drown the image.
_CHEAP_STRIDE = 4  # Such grids have a sixteenth of a picture's pixels.
_BYTES_TO_KEEP = 1 << 28  # For the posteriors of all copies on one grid. Those of finer grids are computed again.


class Copy(NamedTuple):
    """A training image, distorted if the recipe says so."""

    name: tuple[int, int]
    """The index of its example, and its number among that one's copies."""
    image: Pyramid
    classes: Int[np.ndarray, "*grid"]
    """OUTSIDE where there is no label."""
    share: float
    """Its part of the budget."""


class Copies:
    """What the stages learn from. Copies are renewed while the earlier stages can classify them cheaply, and then kept.

    Args:
        held_out: from an example's index and shape, the pixels whose classes are to be marked, by adding the
            number of classes.

    Attributes:
        count: how many copies each example gives.
        num_labelled: about how many labelled pixels they hold in all; exactly, if they are the examples.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        held_out: Callable[[int, Shape], Bool[np.ndarray, "*grid"] | bool] = lambda *_: False,
    ) -> None:
        self._model, self._dataset, self._held_out, self._seed = model, dataset, held_out, 0
        summaries, augment = dataset.summaries, model.recipe.augmentation
        self._zooms = {index: zooms_for(model, dataset.spacings[index]) for index in summaries}
        self._labelled = {i: math.ceil(one.num_labelled * math.prod(self._zooms[i])) for i, one in summaries.items()}
        self._variation = min(_MAX_VARIATION, dataset.variation(normalised=model.normalised))
        shapes = [zoomed(one.shape, self._zooms[index]) for index, one in summaries.items()]
        self._largest = np.max(shapes, axis=0)
        self.count = 1 if augment is None else augment.copies_of_each(len(shapes), sum(map(math.prod, shapes)))
        self.num_labelled = self.count * sum(self._labelled.values())
        self._posteriors: dict[tuple[int, int], tuple[int, Level]] = {}

    def shuffled(self, stage: int, random: np.random.Generator, report: Callable[[], None]) -> Iterator[Copy]:
        """A stage's copies of every example, with a report after each example's."""
        if stage == 0 or self._model.strides[stage - 1] >= _CHEAP_STRIDE:
            self._seed, self._posteriors = int(random.integers(1 << 63)), {}
        for index in random.permutation(list(self._zooms)).tolist():
            yield from self._of(index)
            report()

    def posterior(self, copy: Copy, stages: Stages) -> Level | None:
        """The result of the stages that are trained so far."""
        done, posterior = self._posteriors.get(copy.name, (0, None))
        for index in range(done, len(stages.model.stages)):
            posterior = stages.classify(index, posterior)
            if posterior.maps.nbytes * self.count * len(self._zooms) <= _BYTES_TO_KEEP:
                self._posteriors[copy.name] = index + 1, posterior
        return posterior

    def _of(self, index: int) -> Iterator[Copy]:
        """One example, or its copies."""
        grey, classes = self._on_grid(index)
        model, shape = self._model, classes.shape
        spacing = model.spacing if isinstance(model.recipe.context, WideContext) else self._dataset.spacings[index]
        # Images of similar sizes are padded to one shape, and so share their compiled programs.
        canvas = self._largest // 2 ** np.log2(self._largest / shape).astype(int)
        random = np.random.default_rng((self._seed, index))
        for number in range(self.count):
            copy, known = grey, classes
            if model.recipe.augmentation is not None:
                copy, known = model.recipe.augmentation(grey, classes, spacing, self._variation, random, model.colour)
            image = Pyramid(jax.device_put(pad_to(copy, canvas, np.nan)), spacing, shape)
            yield Copy(
                (index, number), image, pad_to(known, canvas, OUTSIDE), self._labelled[index] / self.num_labelled
            )

    def _on_grid(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        (image, labels, labelled), values = self._dataset[index], np.asarray(self._model.label_values)
        classes = np.searchsorted(values, labels) + len(values) * self._held_out(index, labels.shape)
        classes, grey, zooms = np.where(labelled, classes, OUTSIDE), self._model.grey(image)[:], self._zooms[index]
        if set(zooms) != {1}:
            shape = zoomed(labels.shape, zooms)
            grey = np.asarray(Pyramid(grey, self._dataset.spacings[index], labels.shape).grey(zooms))
            along = (((np.arange(n) + 0.5) / zoom).astype(np.intp) for n, zoom in zip(shape, zooms, strict=True))
            classes = classes.take(np.ravel_multi_index(np.ix_(*along), classes.shape, mode="clip"))
        return grey, classes.astype(np.int16)
