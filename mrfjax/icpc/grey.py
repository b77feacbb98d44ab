"""From the user's pixels to the grey values that features are made from."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.values import is_concrete

RGB = 3

_BRIGHTEST = 1e12  # In units of the spread. Sums of squares of such values still fit in float32.
_VALUES_AT_ONCE = 1 << 20  # On the host, an image is read in parts, so that no copy of it is made in float64.


class Standardised(eqx.Module):
    """`(image - origin) / unit` in float32, with NaN where any channel is not finite. Slicing it computes that part.

    An offset is taken off before the rounding to float32, so that it costs no digits.
    """

    image: Any
    origin: Any
    unit: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape

    def __getitem__(self, where: Any) -> Float[Any, "channels *grid"]:
        xp = library(self)
        values = finite(self.image[where], xp)
        origin, unit = (xp.asarray(part).reshape(-1, *(1,) * (values.ndim - 1)) for part in (self.origin, self.unit))
        return ((values - origin) / xp.where(unit > 0, unit, 1)).clip(-_BRIGHTEST, _BRIGHTEST).astype(np.float32)


def normalised(image: Array | np.ndarray, colour: bool) -> Standardised:
    """With zero mean and unit variance in each channel's finite pixels."""
    xp, axes = library(image), tuple(range(1, image.ndim))
    sums = [(xp.nansum(part, axes, keepdims=True), (~xp.isnan(part[0])).sum()) for part in _parts(image)]
    count = xp.maximum(sum(count for _, count in sums), 1)
    mean = sum(total for total, _ in sums) / count
    spread = xp.sqrt(sum(xp.nansum((part - mean) ** 2, axes) for part in _parts(image)) / count)
    # With its mean, a slide loses its tint. One scale for all colours keeps the hue of what stands out from it.
    return Standardised(image, mean.ravel(), spread.mean() if colour else spread)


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


def as_colour(channels: Array | np.ndarray) -> Array | np.ndarray:
    """A grey picture as three equal channels. Any other stays as it is."""
    return library(channels).broadcast_to(channels, (RGB, *channels.shape[1:])) if len(channels) == 1 else channels


def library(values: Any) -> Any:
    """NumPy, for its float64, unless the values are traced."""
    return np if is_concrete(values) else jnp


def finite(image: Any, xp: Any) -> Any:
    """As floats, with NaN where any channel is not finite."""
    values = xp.asarray(image, float)
    return xp.where(xp.isfinite(values).all(axis=0, keepdims=True), values, np.nan)


def _parts(image: Array | np.ndarray) -> Iterator[Any]:
    xp = library(image)
    rows = max(1, _VALUES_AT_ONCE * image.shape[1] // image.size) if xp is np else image.shape[1]
    return (finite(image[:, start : start + rows], xp) for start in range(0, image.shape[1], rows))
