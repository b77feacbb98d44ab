"""A trained model, and how it takes in an image."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core.settings import as_spacing
from mrfjax.icpc.classifiers.base import Rule
from mrfjax.icpc.context import WideContext
from mrfjax.icpc.parts import Fitted, Part, floats, single
from mrfjax.icpc.recipe import Recipe
from mrfjax.icpc.reductions import Projection

Spacing = tuple[float, ...]

_SAME_SPACING = 0.02
_MAX_ENLARGEMENT = 64
_BRIGHTEST = 1e12


class Stage(Part):
    """A reduction and a classifier, trained."""

    projection: Projection | None
    rule: Rule

    def __call__(self, values: Float[Array, "features pixels"], wanted: Array) -> Float[Array, "classes pixels"]:
        return self.rule(values.T if self.projection is None else self.projection(values.T), wanted).T


class Model(Part):
    """A trained model. Inside it, class k stands for the user's label `label_values[k]`."""

    recipe: Recipe
    label_values: Int[Array, " classes"]
    spacing: Spacing = eqx.field(static=True, converter=floats)
    """The median spacing of the training images."""
    calibrated: bool = eqx.field(static=True)
    """Whether that spacing was given. If not, it is 1."""
    channel_axis: int | None = eqx.field(static=True)
    normalised: bool = eqx.field(static=True)
    """Whether each image gets zero mean and unit variance. If not, `origin` and `unit` apply."""
    origin: Float[Fitted, " channels"] = eqx.field(converter=single)
    unit: Float[Fitted, " channels"] = eqx.field(converter=single)
    strides: tuple[int, ...] = eqx.field(static=True)
    stages: tuple[Stage, ...]
    """C, which sees the features x_i, and then each C+, which sees (c_i, x_i)."""
    connected: tuple[int, ...] = eqx.field(static=True, default=())
    """The classes whose stray regions are pruned."""
    sides: tuple[int, ...] = eqx.field(static=True, default=())
    """The longest side of the smallest training image, and of the largest."""

    def __check_init__(self) -> None:
        as_spacing(self.spacing, self.ndim)
        if len(self.strides) < 2 or min(self.strides) < 1:
            raise ValueError(f"the strides are {self.strides}; expected two or more, each at least 1")

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    def grey(self, image: Array | np.ndarray) -> Float[ArrayLike, "channels *grid"]:
        """The values that features are made from: float32, of about unit spread, NaN where any is not finite.

        An offset is taken off before the rounding to float32, so that it costs no digits.
        """
        traced = isinstance(image, jax.core.Tracer) or isinstance(self.origin, jax.core.Tracer)
        xp = jnp if traced else np
        values = jnp.asarray(image, float) if traced else np.asarray(image, np.float64)
        values = xp.where(xp.isfinite(values).all(axis=0, keepdims=True), values, np.nan)
        origin, unit = (xp.asarray(part).reshape(-1, *(1,) * self.ndim) for part in (self.origin, self.unit))
        if self.normalised:
            axes, there = tuple(range(1, values.ndim)), ~xp.isnan(values)
            count = xp.maximum(there.sum(axes, keepdims=True), 1)
            origin = xp.where(there, values, 0).sum(axes, keepdims=True) / count
            unit = xp.sqrt((xp.where(there, values - origin, 0) ** 2).sum(axes, keepdims=True) / count)
        return ((values - origin) / xp.where(unit > 0, unit, 1)).clip(-_BRIGHTEST, _BRIGHTEST).astype(np.float32)

    def zooms(self, spacing: Spacing, stride: int = 1) -> tuple[float, ...]:
        """The pixels of a stage's grid for each pixel of an image, along each axis.

        Wide context works at the model's spacing, and its strides spare an axis that is coarse already.
        Labels are taken on the image's own grid.
        """
        if not isinstance(self.recipe.context, WideContext):
            return (1.0,) * self.ndim
        ratios = np.divide(spacing, self.spacing)
        if math.prod(ratios) > _MAX_ENLARGEMENT:
            raise ValueError(
                f"the spacing is {spacing}, but the model was trained at {self.spacing}; expected the same units"
            )
        ratios[np.abs(ratios - 1) < _SAME_SPACING] = 1
        return floats(ratios / np.maximum(1, np.rint(stride * min(self.spacing) / np.array(self.spacing))))


def as_array(values: ArrayLike, name: str) -> Array | np.ndarray:
    """An array of real numbers with at least one pixel, or a ValueError."""
    array = values if isinstance(values, jax.core.Tracer) else np.asarray(values)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} holds {array.dtype} values; expected real numbers")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; expected a grid with at least one pixel")
    return array


def channels_first(image: ArrayLike, channel_axis: int | None, name: str) -> Array | np.ndarray:
    """An image as (channels, *grid), or a ValueError."""
    array = as_array(image, name)
    if channel_axis is None:
        return array[None]
    if array.ndim < 2 or not -array.ndim <= channel_axis < array.ndim:
        raise ValueError(f"{name} has shape {array.shape}; expected a grid and channels on axis {channel_axis}")
    axis = channel_axis % array.ndim
    return array.transpose(axis, *(other for other in range(array.ndim) if other != axis))
