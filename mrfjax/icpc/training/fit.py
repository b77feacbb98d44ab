"""Training: the classifiers C and C+ of section 2.4."""

import dataclasses
import functools
import itertools
import operator
import warnings
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from mrfjax.core.loop import Progress
from mrfjax.core.progress import with_progress_bar
from mrfjax.icpc.classifiers.moments import ROWS_AT_ONCE, Moments, Samples
from mrfjax.icpc.features.context import OUTSIDE, WideContext
from mrfjax.icpc.iteration.pyramid import Pyramid
from mrfjax.icpc.iteration.stages import Stages
from mrfjax.icpc.model import Model, Stage
from mrfjax.icpc.parts import floats, generator
from mrfjax.icpc.recipe import Recipe, default
from mrfjax.icpc.schema import flatten
from mrfjax.icpc.training import strokes
from mrfjax.icpc.training.copies import Copies
from mrfjax.icpc.training.dataset import Dataset
from mrfjax.icpc.training.sampling import draw
from mrfjax.icpc.training.validation import validated

_DOUBT_PER_SHARE = 0.25  # A coarse stage cannot see a speck, and gives it about its prior. That is not yet settled.


@with_progress_bar
def fit(
    images: Iterable[ArrayLike],
    labels: Iterable[ArrayLike],
    recipe: Recipe | None = None,
    *,
    key: PRNGKeyArray,
    spacing: Sequence[float] | Sequence[Sequence[float]] | None = None,
    channel_axis: int | None = None,
    colour: bool = False,
    unlabelled: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train on labelled images. This runs on the host, not under `jit`.

    Args:
        images: a sequence of images, which may differ in size, or one array that stacks them on its first
            axis. They are read one at a time, once for each stage, so a sequence may load them on demand.
            Pixels that are NaN or infinite are left out.
        labels: a map of whole numbers for each image. Predictions use the same values. An anti-aliased rim
            goes to the nearer of its two labels, as in a file.
        recipe: the settings; by default `default()`.
        key: decides all randomness.
        spacing: the distance between neighbours along each axis, for all images or for each; by default 1.
        channel_axis: the axis of each image that holds its channels, if there is one.
        colour: whether three channels are red, green and blue, so that the model takes grey pictures too. That
            goes without saying if some training pictures are grey.
        unlabelled: the value that stands for no label, as between strokes. With wide context, strokes that
            keep clear of the borders are first propagated to them.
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
    dataset = Dataset.of(images, labels, channel_axis, unlabelled, spacing, colour)
    model, random = _untrained(recipe, dataset), generator(key)
    stroke_key, trial_key, stages_key = jax.random.split(key, 3)
    if isinstance(recipe.context, WideContext) and unlabelled is not None and strokes.worth_propagating(dataset):
        model, dataset = strokes.model_for(model, dataset), _with_strokes_propagated(model, dataset, stroke_key)
    if recipe.validate:
        model = validated(model, dataset, trial_key)
    copies, steps = Copies(model, dataset), itertools.count(1)

    def report() -> None:
        if callable(progress):
            progress(next(steps), len(model.strides) * (len(dataset.summaries) + 1), len(model.stages) + 1.0)

    # Draw the vectors x_i, or (c_i, x_i) with context from the stages so far, and train a classifier on them.
    for stage_key in jax.random.split(stages_key, len(model.strides)):
        stage = _fit_stage(model, draw(model, copies, random, report), stage_key)
        report()
        model = dataclasses.replace(model, stages=(*model.stages, stage))
    return model


def _with_strokes_propagated(model: Model, dataset: Dataset, key: PRNGKeyArray) -> Dataset:
    """A label for every pixel of each image that has strokes, from a classifier without context."""
    first = dataclasses.replace(model, recipe=model.recipe.replace(augmentation=None), strides=(1, 1))
    values, random, labels = dataset.label_values, generator(key), []
    samples = draw(first, Copies(first, dataset), random)
    first = dataclasses.replace(first, stages=(_fit_stage(first, samples, key),))
    for index, spacing in enumerate(dataset.spacings):
        image, drawn, labelled = dataset[index]
        if index in dataset.summaries:
            grey = model.grey(image)[:]
            stages = Stages(first, Pyramid(grey, spacing, drawn.shape))
            guess = np.searchsorted(values, stages.decide(stages.classify(0), final=False).labels)
            drawn = values[strokes.propagated(grey, np.where(labelled, np.searchsorted(values, drawn), OUTSIDE), guess)]
        labels.append(drawn)
    return dataclasses.replace(dataset, labels=labels)


def _fit_stage(model: Model, samples: Samples, key: PRNGKeyArray) -> Stage:
    recipe = model.recipe
    if not len(samples.vectors):
        raise ValueError("resampling and augmentation left no labelled pixel; expected more labels")
    if recipe.reduction is None and model.stages:
        return Stage(None, recipe.classifier.refit(model.stages[-1].rule, samples, key))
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


def _untrained(recipe: Recipe, dataset: Dataset) -> Model:
    """A model with everything but its stages."""
    summaries, spacings, values = dataset.summaries, dataset.spacings, dataset.label_values
    listed, num_labelled = list(summaries.values()), dataset.num_labelled
    spacing = floats(np.quantile([spacings[index] for index in summaries], 0.5, axis=0, method="lower"))
    strides: tuple[int, ...] = (1, 1)
    connected: tuple[int, ...] = ()
    if isinstance(recipe.context, WideContext):
        size = np.median([max(np.multiply(one.shape, spacings[index])) for index, one in summaries.items()])
        strides = recipe.context.strides_for(size / min(spacing), len(spacing), num_labelled)
        if recipe.context.prune and max(strides) > 1:
            connected = dataset.connected()
        rarest = min(sum(one.class_sizes.get(value, 0) for one in listed) for value in values.tolist()) / num_labelled
        min_doubt = min(recipe.context.min_doubt, rarest * _DOUBT_PER_SHARE)
        recipe = recipe.replace(context=dataclasses.replace(recipe.context, min_doubt=min_doubt))
    normalised = recipe.normalise
    if normalised is None:
        normalised = dataset.variation(normalised=True) < dataset.variation(normalised=False)
    origin, unit = dataset.grey_scale()
    sides = [max(summary.shape) for summary in listed]
    return Model(
        recipe=recipe,
        label_values=jax.device_put(values),
        spacing=spacing,
        calibrated=dataset.spacing is not None,
        channel_axis=dataset.channel_axis,
        normalised=normalised,
        origin=origin,
        unit=unit,
        strides=strides,
        stages=(),
        connected=connected,
        sides=(min(sides), max(sides)),
        grey_range=None if normalised else functools.reduce(operator.or_, (one.grey_range for one in listed)),
        colour=dataset.colour,
    )
