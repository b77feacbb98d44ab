"""Training: the classifiers C and C+ of section 2.4."""

import functools
from collections.abc import Iterable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.icpc.context import OUTSIDE, neighbours, with_context
from mrfjax.icpc.features import as_image, grey_values, num_features, pixel_features
from mrfjax.icpc.nearest import NearestNeighbour
from mrfjax.icpc.recipe import Recipe, paper
from mrfjax.loop import Progress


class Model(eqx.Module):
    """A trained model. Inside it, class k stands for the user's label `label_values[k]`."""

    recipe: Recipe
    ndim: int = eqx.field(static=True)
    label_values: Int[Array, " classes"]
    origin: Float[Array, ""]
    """The grey value from which all others are measured."""
    classifier: NearestNeighbour
    """C, which sees the features x_i."""
    contextual_classifier: NearestNeighbour
    """C+, which sees (c_i, x_i)."""


def fit(
    images: Iterable[ArrayLike],
    labels: Iterable[ArrayLike],
    recipe: Recipe | None = None,
    *,
    key: PRNGKeyArray,
    progress: Progress | None = None,
) -> Model:
    """Train on labelled images. This runs on the host, not under `jit`.

    Args:
        images: a sequence of images, which may differ in size, or one array that stacks them on its first
            axis. Pixels that are NaN or infinite are left out.
        labels: a map of whole numbers for each image. Predictions use the same values.
        recipe: the settings; by default `paper()`.
        key: for recipes that draw at random. The paper's does not.
        progress: called with the stages done, their number, and the number of training pixels.
    """
    recipe = paper() if recipe is None else recipe
    pairs = _checked_pairs(images, labels)
    ndim = pairs[0][0].ndim
    values = np.unique(np.concatenate([np.unique(truth[np.isfinite(image)]) for image, truth in pairs]))
    if not len(values):
        raise ValueError("every training pixel is NaN or infinite; expected finite grey values")
    origin = _typical_grey([image for image, _ in pairs])
    samples, classes = _training_set(recipe, pairs, values, origin)

    def report(stages: int) -> None:
        if progress is not None:
            progress(stages, 3, float(len(samples)))

    report(1)
    classifier = NearestNeighbour.fit(samples[:, -num_features(recipe, ndim) :], classes)
    report(2)
    contextual_classifier = NearestNeighbour.fit(samples, classes)
    report(3)
    return Model(recipe, ndim, jax.device_put(values), origin, classifier, contextual_classifier)


def _checked_pairs(
    images: Iterable[ArrayLike], labels: Iterable[ArrayLike]
) -> list[tuple[np.ndarray, np.ndarray]]:
    images, labels = list(images), list(labels)
    if not images or len(images) != len(labels):
        raise ValueError(
            f"got {len(images)} images and {len(labels)} label maps; expected as many of each, and at least one"
        )
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    for index in range(len(images)):
        image = np.asarray(as_image(images[index], f"image {index}"))
        truth = np.asarray(as_image(labels[index], f"label map {index}"))
        if pairs and image.ndim != pairs[0][0].ndim:
            raise ValueError(f"image {index} is {image.ndim}-D, but image 0 is {pairs[0][0].ndim}-D")
        if truth.shape != image.shape:
            raise ValueError(f"image {index} has shape {image.shape}, but its label map has {truth.shape}")
        with np.errstate(invalid="ignore"):
            whole = truth.astype(np.int32)
        if (whole != truth).any():
            raise ValueError(
                f"label map {index} holds {truth[whole != truth][0]}; expected whole numbers that fit in 32 bits"
            )
        pairs.append((image, whole))
    return pairs


def _typical_grey(images: list[np.ndarray]) -> Array:
    """The median. It is one of the values, so whole numbers stay whole when it is subtracted."""
    finite = np.concatenate([image[np.isfinite(image)].astype(np.float64) for image in images])
    if (largest := np.abs(finite).max()) > 1e30:
        raise ValueError(f"the images hold a grey value of size {largest:.3g}; expected at most 1e30")
    return jax.device_put(np.float32(np.quantile(finite, 0.5, method="lower")))


def _training_set(
    recipe: Recipe, pairs: list[tuple[np.ndarray, np.ndarray]], values: np.ndarray, origin: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The vector (c_i, x_i) and the class of every finite pixel. Contexts come from the true labels."""
    samples, classes = [], []
    for image, truth in pairs:
        inside = np.isfinite(image)
        known = np.where(inside, np.searchsorted(values, truth), OUTSIDE).astype(np.int32)
        vectors = _vectors(recipe, grey_values(image, origin), known, len(values))
        samples.append(np.compress(inside.ravel(), np.asarray(vectors), axis=0))
        classes.append(known[inside])
    return np.concatenate(samples), np.concatenate(classes)


@functools.partial(jax.jit, static_argnames="num_classes")
def _vectors(recipe: Recipe, grey: Array, classes: Array, num_classes: int) -> Array:
    return with_context(neighbours(recipe, classes), pixel_features(recipe, grey), num_classes)
