"""Training: the classifiers C and C+ of section 2.4."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from mrfjax.core.loop import Progress
from mrfjax.icpc.classifiers.moments import ROWS_AT_ONCE, Moments, Samples
from mrfjax.icpc.features.context import WideContext
from mrfjax.icpc.model import Model, Spacing, Stage
from mrfjax.icpc.parts import floats, generator
from mrfjax.icpc.recipe import Recipe, default
from mrfjax.icpc.schema import flatten
from mrfjax.icpc.training.copies import Copies, Copy
from mrfjax.icpc.training.dataset import Dataset, Summary, grey_scale, label_values, variation
from mrfjax.icpc.training.sampling import draw

_DOUBT_PER_SHARE = 0.25  # A coarse stage cannot see a speck, and gives it about its prior. That is not yet settled.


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
    dataset = Dataset.of(images, labels, channel_axis, unlabelled)
    summaries = dataset.survey()
    spacings = dataset.spacings(spacing, len(next(iter(summaries.values())).shape))
    model = _untrained(recipe, dataset, summaries, spacings, calibrated=spacing is not None)
    copies = Copies(model, dataset, summaries, spacings)
    steps_per_stage = len(summaries) + 1

    def report(step: int) -> None:
        if progress is not None:
            done = len(model.stages)
            progress(done * steps_per_stage + step, len(model.strides) * steps_per_stage, done + 1.0)

    def shuffled(random: np.random.Generator) -> Iterator[Copy]:
        for step, index in enumerate(random.permutation(list(summaries)).tolist(), 1):
            yield from copies.of(index, random)
            report(step)

    for stage_key in jax.random.split(key, len(model.strides)):
        draw_key, classifier_key = jax.random.split(stage_key)
        random = generator(draw_key)
        samples = draw(model, shuffled(random), copies.num_labelled, copies.count, random)
        stage = _fit_stage(recipe, samples, classifier_key)
        del samples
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


def _untrained(
    recipe: Recipe, dataset: Dataset, summaries: dict[int, Summary], spacings: list[Spacing], *, calibrated: bool
) -> Model:
    """A model with everything but its stages."""
    listed = list(summaries.values())
    values = label_values(listed)
    spacing = floats(np.quantile([spacings[index] for index in summaries], 0.5, axis=0, method="lower"))
    strides: tuple[int, ...] = (1, 1)
    connected: tuple[int, ...] = ()
    if isinstance(recipe.context, WideContext):
        size = np.median([max(np.multiply(one.shape, spacings[index])) for index, one in summaries.items()])
        num_labelled = sum(summary.num_labelled for summary in listed)
        strides = recipe.context.strides_for(size / min(spacing), len(spacing), num_labelled)
        if recipe.context.prune and max(strides) > 1:
            connected = dataset.connected(summaries, values)
        rarest = min(sum(one.class_sizes.get(value, 0) for one in listed) for value in values.tolist()) / num_labelled
        min_doubt = min(recipe.context.min_doubt, rarest * _DOUBT_PER_SHARE)
        recipe = recipe.replace(context=dataclasses.replace(recipe.context, min_doubt=min_doubt))
    normalised = recipe.normalise
    if normalised is None:
        normalised = variation(listed, normalised=True) < variation(listed, normalised=False)
    origin, unit = grey_scale(listed)
    sides = [max(summary.shape) for summary in listed]
    return Model(
        recipe=recipe,
        label_values=jax.device_put(values),
        spacing=spacing,
        calibrated=calibrated,
        channel_axis=dataset.channel_axis,
        normalised=normalised,
        origin=origin,
        unit=unit,
        strides=strides,
        stages=(),
        connected=connected,
        sides=(min(sides), max(sides)),
    )
