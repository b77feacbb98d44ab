"""Training: the classifiers C and C+ of section 2.4."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from mrfjax.grid import Shape
from mrfjax.icpc.cascade import Estimate, Scene
from mrfjax.icpc.context import OUTSIDE, WideContext
from mrfjax.icpc.examples import Examples, Summary, grey_scale, label_values, variation
from mrfjax.icpc.filters import zoomed
from mrfjax.icpc.model import Model, Spacing, Stage
from mrfjax.icpc.moments import ROWS_AT_ONCE, Moments, Samples
from mrfjax.icpc.parts import floats, generator
from mrfjax.icpc.recipe import Recipe, default
from mrfjax.icpc.sampling import Lesson, draw
from mrfjax.icpc.storage import flatten
from mrfjax.loop import Progress

_MAX_VARIATION = 0.25


def fit(
    images: Iterable[ArrayLike],
    labels: Iterable[ArrayLike],
    recipe: Recipe | None = None,
    *,
    key: PRNGKeyArray,
    spacing: Sequence[float] | Sequence[Sequence[float]] | None = None,
    channel_axis: int | None = None,
    unlabelled: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train on labelled images. This runs on the host, not under `jit`.

    Args:
        images: a sequence of images, which may differ in size, or one array that stacks them on its first
            axis. They are read one at a time, once for each stage, so a sequence may load them on demand.
            Pixels that are NaN or infinite are left out.
        labels: a map of whole numbers for each image. Predictions use the same values.
        recipe: the settings; by default `default()`.
        key: decides all randomness.
        spacing: the distance between neighbours along each axis, for all images or for each; by default 1.
        channel_axis: the axis of each image that holds its channels, if there is one.
        unlabelled: the value that stands for no label, as between scribbles.
        progress: called with the steps done, their number, and the stage, from 1. A step is drawing from one
            image, or training one classifier.
    """
    recipe = default() if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise ValueError(f"the recipe is {recipe!r}; expected a Recipe, such as icpc.paper()")
    try:
        flatten(recipe)
    except ValueError as error:
        warnings.warn(f"this model will not be able to be saved: {error}", stacklevel=2)
    examples = Examples.of(images, labels, channel_axis, unlabelled)
    summaries = examples.survey()
    spacings = examples.spacings(spacing, len(next(iter(summaries.values())).shape))
    course = _Course(examples, summaries, spacings)
    model = course.untrained(recipe, calibrated=spacing is not None)
    steps_per_stage = len(summaries) + 1

    def report(step: int) -> None:
        if progress is not None:
            done = len(model.stages)
            progress(done * steps_per_stage + step, len(model.strides) * steps_per_stage, done + 1.0)

    def reported(lessons: Iterator[Iterator[Lesson]]) -> Iterator[Lesson]:
        for step, copies in enumerate(lessons, 1):
            yield from copies
            report(step)

    for stage_key in jax.random.split(key, len(model.strides)):
        draw_key, classifier_key = jax.random.split(stage_key)
        random = generator(draw_key)
        lessons = reported(course.lessons(model, index, random) for index in random.permutation(list(summaries)))
        stage = _fit_stage(
            recipe, draw(model, lessons, course.num_labelled(model), course.copies(model), random), classifier_key
        )
        report(steps_per_stage)
        model = dataclasses.replace(model, stages=(*model.stages, stage))
    return model


def _fit_stage(recipe: Recipe, samples: Samples, key: PRNGKeyArray) -> Stage:
    if not len(samples.vectors):
        raise ValueError("resampling and augmentation left no labelled pixel; expected more labels")
    if recipe.reduction is None:
        return Stage(None, recipe.classifier.fit(samples, key))
    projection = recipe.reduction.fit(Moments.of(samples))
    # A reduction never adds axes, so its results can take the place of the vectors.
    reduced = samples.vectors[:, : projection.matrix.shape[1]]
    project = jax.jit(type(projection).__call__)
    for start in range(0, len(reduced), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        reduced[rows] = project(projection, samples.vectors[rows])
    return Stage(projection, recipe.classifier.fit(samples._replace(vectors=np.ascontiguousarray(reduced)), key))


@dataclasses.dataclass(frozen=True)
class _Course:
    """The examples, as the stages get to see them."""

    examples: Examples
    summaries: dict[int, Summary]
    spacings: list[Spacing]

    def untrained(self, recipe: Recipe, *, calibrated: bool) -> Model:
        """A model with everything but its stages."""
        summaries = list(self.summaries.values())
        spacing = np.quantile([self.spacings[index] for index in self.summaries], 0.5, axis=0, method="lower")
        sizes = [max(np.multiply(s.shape, self.spacings[index])) for index, s in self.summaries.items()]
        values = label_values(summaries)
        strides: tuple[int, ...] = (1, 1)
        connected: tuple[int, ...] = ()
        if isinstance(recipe.context, WideContext):
            num_labelled = sum(summary.num_labelled for summary in summaries)
            strides = recipe.context.strides_for(np.median(sizes) / min(spacing), len(spacing), num_labelled)
            if recipe.context.prune and max(strides) > 1:
                connected = self.examples.connected(self.summaries, values)
        normalised = recipe.normalise
        if normalised is None:
            normalised = variation(summaries, True) < variation(summaries, False)
        return Model(
            recipe,
            jax.device_put(values),
            floats(spacing),
            calibrated,
            self.examples.channel_axis,
            normalised,
            *grey_scale(summaries),
            strides=strides,
            stages=(),
            connected=connected,
        )

    def num_labelled(self, model: Model) -> int:
        """About how many labelled pixels the lessons of a stage hold; exactly, if they are the examples."""
        return self.copies(model) * sum(self._labelled(model, index) for index in self.summaries)

    def lessons(self, model: Model, index: int, random: np.random.Generator) -> Iterator[Lesson]:
        """One example on the model's grid, or its copies."""
        image, labels, labelled = self.examples[index]
        classes = np.where(labelled, np.searchsorted(np.asarray(model.label_values), labels), OUTSIDE).astype(np.int16)
        grey, zooms, shape = np.asarray(model.grey(image)), model.zooms(self.spacings[index]), self._shape(model, index)
        if set(zooms) != {1}:
            grey = np.asarray(Estimate(jax.device_put(grey), (1.0,) * model.ndim).on_grid(shape, zooms))
            along = (((np.arange(n) + 0.5) / zoom).astype(np.intp) for n, zoom in zip(shape, zooms, strict=True))
            classes = classes.take(np.ravel_multi_index(np.ix_(*along), classes.shape, mode="clip"))
        spacing = model.spacing if isinstance(model.recipe.context, WideContext) else self.spacings[index]
        padding = [(0, extra) for extra in np.subtract(self._canvas(model, shape), shape)]
        share = self._labelled(model, index) / self.num_labelled(model)
        differences = min(_MAX_VARIATION, variation(list(self.summaries.values()), model.normalised))
        augment = model.recipe.augmentation
        for _ in range(self.copies(model)):
            copy, known = (grey, classes) if augment is None else augment(grey, classes, spacing, differences, random)
            scene = Scene(jax.device_put(np.pad(copy, [(0, 0), *padding], constant_values=np.nan)), spacing, shape)
            yield Lesson(scene, np.pad(known, padding, constant_values=OUTSIDE), share)

    def _shape(self, model: Model, index: int) -> Shape:
        return zoomed(self.summaries[index].shape, model.zooms(self.spacings[index]))

    def _labelled(self, model: Model, index: int) -> int:
        return math.ceil(self.summaries[index].num_labelled * math.prod(model.zooms(self.spacings[index])))

    def copies(self, model: Model) -> int:
        if model.recipe.augmentation is None:
            return 1
        pixels = sum(math.prod(self._shape(model, index)) for index in self.summaries)
        return model.recipe.augmentation.copies_of_each(len(self.summaries), pixels)

    def _canvas(self, model: Model, shape: Shape) -> Shape:
        """A shape to pad to. Images of similar sizes share one, and so share their compiled programs."""
        largest = np.max([self._shape(model, index) for index in self.summaries], axis=0)
        return tuple((largest // 2 ** np.log2(largest / shape).astype(int)).tolist())
