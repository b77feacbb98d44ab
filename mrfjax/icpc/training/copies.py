"""The training images as the stages get to see them: on the model's grid, distorted, and padded."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from mrfjax.core.grid import pad_to
from mrfjax.icpc.features.context import OUTSIDE, WideContext
from mrfjax.icpc.features.filters import zoomed
from mrfjax.icpc.iteration.pyramid import Pyramid
from mrfjax.icpc.model import Model, Spacing
from mrfjax.icpc.training.dataset import Dataset, Summary, variation

_MAX_VARIATION = 0.25  # In units of the spread. Stronger changes of grey value would drown the image.


class Copy(NamedTuple):
    """A training image, distorted if the recipe says so."""

    image: Pyramid
    classes: Int[np.ndarray, "*grid"]
    """OUTSIDE where there is no label."""
    share: float
    """Its part of the budget."""


class Copies:
    """What the stages learn from.

    Attributes:
        count: how many copies each example gives.
        num_labelled: about how many labelled pixels they hold in all; exactly, if they are the examples.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        summaries: dict[int, Summary],
        spacings: list[Spacing],
        least_variation: float = 0,
    ) -> None:
        self._model, self._dataset, self._spacings = model, dataset, spacings
        self._zooms = {index: model.zooms(spacings[index]) for index in summaries}
        self._labelled = {i: math.ceil(one.num_labelled * math.prod(self._zooms[i])) for i, one in summaries.items()}
        seen = variation(list(summaries.values()), normalised=model.normalised)
        self._variation = max(least_variation, min(_MAX_VARIATION, seen))
        shapes = [zoomed(one.shape, self._zooms[index]) for index, one in summaries.items()]
        self._largest = np.max(shapes, axis=0)
        augment = model.recipe.augmentation
        self.count = 1 if augment is None else augment.copies_of_each(len(shapes), sum(map(math.prod, shapes)))
        self.num_labelled = self.count * sum(self._labelled.values())

    def shuffled(self, random: np.random.Generator, report: Callable[[], None]) -> Iterator[Copy]:
        """The copies of every example, with a report after each example's."""
        for index in random.permutation(list(self._zooms)).tolist():
            yield from self._of(index, random)
            report()

    def _of(self, index: int, random: np.random.Generator) -> Iterator[Copy]:
        """One example, or its copies."""
        grey, classes = self._on_grid(index)
        recipe, shape = self._model.recipe, classes.shape
        spacing = self._model.spacing if isinstance(recipe.context, WideContext) else self._spacings[index]
        # Images of similar sizes are padded to one shape, and so share their compiled programs.
        canvas = self._largest // 2 ** np.log2(self._largest / shape).astype(int)
        for _ in range(self.count):
            copy, known = grey, classes
            if recipe.augmentation is not None:
                copy, known = recipe.augmentation(grey, classes, spacing, self._variation, random, self._model.colour)
            yield Copy(
                Pyramid(jax.device_put(pad_to(copy, canvas, np.nan)), spacing, shape),
                pad_to(known, canvas, OUTSIDE),
                self._labelled[index] / self.num_labelled,
            )

    def _on_grid(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image, labels, labelled = self._dataset[index]
        classes = np.where(labelled, np.searchsorted(np.asarray(self._model.label_values), labels), OUTSIDE)
        grey, zooms = self._model.grey(image)[:], self._zooms[index]
        if set(zooms) != {1}:
            shape = zoomed(labels.shape, zooms)
            grey = np.asarray(Pyramid(grey, self._spacings[index], labels.shape).grey(zooms))
            along = (((np.arange(n) + 0.5) / zoom).astype(np.intp) for n, zoom in zip(shape, zooms, strict=True))
            classes = classes.take(np.ravel_multi_index(np.ix_(*along), classes.shape, mode="clip"))
        return grey, classes.astype(np.int16)
