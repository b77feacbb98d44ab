"""Telling which axis of a classifier's output holds the classes, and whether its values are probabilities."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from mrfjax.core.grid import Shape
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann, total

# What resampling and half precision leave of an error in a probability, or in the sum of a site's.
_SLACK = 0.02
# Each class that was stored in 8 bits can add this to the error of the sum.
_ROUNDING = 1 / 255


def class_axes(shape: Shape, grid: Shape) -> list[int]:
    """The axes without which `shape` is `grid`."""
    return [axis for axis in range(len(shape)) if shape[:axis] + shape[axis + 1 :] == grid]


def checked(values: ArrayLike, grid: Shape, logits: bool) -> Float[Array, "K *grid"]:
    """Probabilities with their classes first. Where the shape leaves a choice of axes, the last holds the classes."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif" or not array.size:
        raise ValueError(f"expected probabilities as real numbers, not {array.dtype} of shape {array.shape}")
    array = array[..., None] if array.shape == grid else array
    if not (axes := class_axes(array.shape, grid)):
        raise ValueError(
            f"the probabilities have shape {array.shape}, but the image has the grid {grid}, so they need that and one "
            "axis of classes; if the image has channels, give channel_axis"
        )
    if len(axes) > 1 and axes[-1] < len(grid):
        raise ValueError(f"the class axis of shape {array.shape} is ambiguous: it could be any of {axes}; put it last")
    probabilities, *faults = _converted(array.astype(np.float32, copy=False), axes[-1], logits)
    lowest, highest, furthest_sum = map(float, faults)
    if np.isnan(furthest_sum):
        raise ValueError(f"the {'logits hold NaN or inf' if logits else 'probabilities hold NaN'}; mend those sites")
    if lowest < -_SLACK or highest > 1 + _SLACK:
        raise ValueError(
            f"the values run from {array.min():.4g} to {array.max():.4g}, so they are not probabilities; "
            "if they are logits, say so with logits=True or --logits"
        )
    if abs(furthest_sum - 1) > _SLACK + _ROUNDING * len(probabilities):
        raise ValueError(
            f"a site's probabilities sum to {furthest_sum:.3g} over axis {axes[-1]}, not to 1; include every class and "
            "the background, or if they are logits, say so with logits=True or --logits"
        )
    return probabilities


@functools.partial(jax.jit, static_argnames=("axis", "logits"))
def _converted(values: Array, axis: int, logits: bool) -> tuple[Array, Array, Array, Array]:
    """The probabilities, their least and greatest, and the sum furthest from 1. Sums of 0 count only if all are."""
    values = unfused(lambda: jnp.moveaxis(values, axis, 0))
    if len(values) == 1:
        values = jax.nn.sigmoid(values) if logits else values
        values = jnp.concatenate([1 - values, values])
    elif logits:
        values = boltzmann(-values)
    sums = unfused(total, values).ravel()
    sums = jnp.where(sums == 0, sums.max(), sums)
    lowest, highest = values.min(), values.max()
    return values, lowest, highest, jnp.where(1 - sums.min() > sums.max() - 1, sums.min(), sums.max())
