"""`refine`: a classifier's probabilities, cleaned up by a dense CRF whose settings come from the image."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from mrfjax.core.settings import as_spacing, require_count, require_range
from mrfjax.core.summary import summary
from mrfjax.core.xla import unfused
from mrfjax.energies.dense.priors import DenseBilateral, DenseGaussian, Kernel
from mrfjax.energies.dense.separable import Separable
from mrfjax.energies.labelwise import likeliest, normalised, total
from mrfjax.energies.mrf import MRF, Prior
from mrfjax.segmentation import checks, predictions
from mrfjax.segmentation.colours import standard_colours
from mrfjax.solvers.mean_field import mean_field_sweep

# These were chosen on training images of nuclei and lungs, and on phantoms. Lengths are in the finest spacing.
_SCALE, _SMOOTHNESS_SCALE = 5.0, 1.5
# In standard deviations of the values around the predicted borders, of which a clean edge spans two.
_CONTRAST = 0.75
# The appearance kernel's weight rises from 0 to the greatest, and is halfway where `_guidance` is this.
_GREATEST_WEIGHT, _MIDDLING_GUIDANCE = 6.0, 0.375
# Sharpening is this share of the two weights. It would deepen a noisy prediction's blotches, so roughness ends it.
_SHARPENING, _MIDDLING_ROUGHNESS = 0.5, 0.03
# No classifier is surer than this, whatever rounding has made of its output.
_LEAST_PROBABILITY = 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class Refinement:
    """What `refine` found.

    Attributes:
        labels: From 0 to K-1, and 0 where all the given probabilities were 0.
        weight: The appearance kernel's weight, as given or estimated.
        num_changed: How many sites no longer have the label that was likeliest.
    """

    labels: np.ndarray
    weight: float
    num_changed: int
    _probabilities: Array = dataclasses.field(repr=False)
    _inside: Array = dataclasses.field(repr=False)

    def __repr__(self) -> str:
        return summary(self, "num_changed", "weight", "labels")

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """`(*grid, K)`, after mean field. They are 0 where the given ones all were."""
        return np.moveaxis(np.asarray(self._probabilities), 0, -1) * np.asarray(self._inside)[..., None]


def refine(
    probabilities: ArrayLike,
    image: ArrayLike,
    spacing: Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    logits: bool = False,
    weight: float | None = None,
    scale: float | None = None,
    contrast: float | None = None,
    smoothness: float = 4.0,
    smoothness_scale: float | None = None,
    sharpening: float | None = None,
    steps: int = 5,
) -> Refinement:
    """Remove specks from a prediction and draw its borders to the image's edges (Krähenbühl and Koltun, 2011).

    This runs on the host. For `jit` and gradients, give `DenseBilateral` and `DenseGaussian` to `mean_field_logits`.

    Args:
        probabilities: `(*grid, K)`, or with the classes on any axis that the image's shape singles out. One map is the
            probability of label 1. Sites where all are 0 are left out.
        image: Real values on a grid of any number of axes. NaN and infinite sites guide nothing.
        spacing: The distance between neighbours along each axis, which is the unit of both scales.
        channel_axis: The axis of `image` that holds colours or modalities.
        logits: Whether `probabilities` holds logits, or log probabilities.
        weight: Of the appearance kernel. By default up to 6, the more the clearer the edges at the predicted borders.
        scale: The appearance kernel's reach. By default 5 times the finest spacing.
        contrast: Its width in the image's units. By default it follows the spread around the predicted borders.
        smoothness: The weight of the kernel that ignores the image.
        smoothness_scale: That kernel's reach. By default 1.5 times the finest spacing.
        sharpening: Smoothing to take out of the prediction first. By default half of both weights; 0 if it is noisy.
        steps: Of mean field.

    Raises:
        ValueError: The shapes do not fit, the values are not probabilities, or a setting is out of range.
    """
    check_settings(weight=weight, smoothness=smoothness, sharpening=sharpening)
    check_settings(scale=scale, contrast=contrast, smoothness_scale=smoothness_scale)
    require_count("the number of steps", steps)
    image = checks.channels_last(image, channel_axis)
    shape = image.shape[:-1]
    given = predictions.checked(probabilities, shape, logits)
    lengths = np.ones(len(shape)) if spacing is None else np.array(as_spacing(spacing, len(shape)))
    wide = (scale or _SCALE * lengths.min()) / lengths
    narrow = (smoothness_scale or _SMOOTHNESS_SCALE * lengths.min()) / lengths

    surroundings = Separable(tuple(wide.tolist()))
    inside, before = _predicted(given)
    if weight is None or contrast is None or sharpening is None:
        survey = _survey(given, inside, before, surroundings)
    if contrast is None:
        image, contrast = standard_colours(image, np.flatnonzero(np.asarray(survey.borders) > 0.5)), _CONTRAST
    appearance = DenseBilateral(image, 0.0, wide, contrast, channel_axis=-1)
    if weight is None:
        weight = _GREATEST_WEIGHT * _rising(float(_guidance(survey, appearance)) / _MIDDLING_GUIDANCE)
    if sharpening is None:
        sharpening = (smoothness + weight) * _SHARPENING * (1 - _rising(float(survey.roughness) / _MIDDLING_ROUGHNESS))

    priors = appearance.with_weight(weight), DenseGaussian(smoothness, narrow)
    labels, refined = _infer(given, inside, (surroundings, float(sharpening)) if sharpening else None, priors, steps)
    num_changed = int(np.count_nonzero(np.asarray(labels) != np.asarray(before)))
    return Refinement(np.array(labels), float(weight), num_changed, refined, inside)


def check_settings(**settings: float | None) -> None:
    """Raise a `ValueError` for a setting of `refine` that no image could use."""
    for name, value in settings.items():
        if value is not None:
            require_range(name, value, "[0, inf)" if name in ("weight", "smoothness", "sharpening") else "(0, inf)")


def _rising(ratio: float) -> float:
    """A smooth step from 0 to 1, which is halfway at 1."""
    return ratio**6 / (1 + ratio**6)


class _Survey(NamedTuple):
    """Where a prediction's borders are. Those of its commonest label stand for all."""

    inside: Bool[Array, "*grid"]
    side: Bool[Array, "*grid"]
    """Where the commonest label is the likeliest."""
    vote: Float[Array, "*grid"]
    """The surroundings' mean side, from -1 to 1."""
    borders: Float[Array, "*grid"]
    """1 where the vote is most divided, and 0 far from there."""
    roughness: Float[Array, ""]
    """How far probabilities stray from their surroundings', away from the borders."""


@jax.jit
def _predicted(probabilities: Float[Array, "K *grid"]) -> tuple[Bool[Array, "*grid"], Int[Array, "*grid"]]:
    """The sites that have a prediction, and their likeliest labels."""
    return total(probabilities) > 0, likeliest(probabilities)


@jax.jit
def _survey(probabilities: Float[Array, "K *grid"], inside: Array, labels: Array, kernel: Kernel) -> _Survey:
    commonest = probabilities.reshape(len(probabilities), -1).sum(1).argmax()
    side, own = labels == commonest, probabilities[commonest]
    vote, around = _means(kernel, jnp.stack([2.0 * side - 1, own]), inside)
    divided, united = jnp.where(inside, 1 - vote**2, 0), vote**16
    borders = (divided / jnp.maximum(divided.max(), jnp.finfo(jnp.float32).eps)) ** 2
    roughness = jnp.sum(united * jnp.abs(own - around)) / jnp.maximum(united.sum(), jnp.finfo(jnp.float32).tiny)
    return _Survey(inside, side, vote, borders, roughness)


def _means(kernel: Kernel, values: Float[Array, "C *grid"], where: Bool[Array, "*grid"]) -> Float[Array, "C *grid"]:
    """The kernel's weighted means over the sites `where`, and 0 at others."""
    return jnp.where(where[None], kernel(values * where[None]) / kernel(where[None].astype(values.dtype)), 0)


@jax.jit
def _guidance(survey: _Survey, appearance: DenseBilateral) -> Float[Array, ""]:
    """How far the image changes the vote at the borders: about 0.45 at clean edges, and 0.2 on soft slopes.

    On a slope, the kernel would only move a border from where the classifier learnt to put it.
    """
    (guided,) = _means(appearance.lattice, 2.0 * survey.side[None] - 1, survey.inside & appearance.finite)
    borders = survey.borders * appearance.finite
    return jnp.sqrt(jnp.sum(borders * (guided - survey.vote) ** 2) / jnp.maximum(borders.sum(), 1))


@jax.jit
def _infer(
    given: Float[Array, "K *grid"],
    inside: Bool[Array, "*grid"],
    sharpening: tuple[Kernel, float] | None,
    priors: tuple[Prior, ...],
    steps: int,
) -> tuple[Int[Array, "*grid"], Float[Array, "K *grid"]]:
    unary, start = -jnp.log(jnp.maximum(given, _LEAST_PROBABILITY)), given
    if sharpening is not None:
        # Smoothing what is smooth already would wear corners and small objects away. So the surroundings' say is taken
        # out of the costs, and mean field starts from an unsharp mask of the prediction.
        kernel, amount = sharpening
        around = unfused(_means, kernel, given, inside)
        unary += amount * around
        start = normalised(unfused(lambda: jnp.maximum(given + amount / 2 * (given - around), _LEAST_PROBABILITY)))
    graph, _ = MRF(jnp.moveaxis(unary, 0, -1), *priors, mask=inside).graph()
    probabilities = lax.fori_loop(0, steps, lambda _, old: mean_field_sweep(graph, old), start)
    return likeliest(probabilities).astype(jnp.int32), probabilities
