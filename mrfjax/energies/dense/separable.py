"""Gaussian filtering over a grid, one axis at a time."""

import functools
import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core import xla

# In standard deviations. The tails beyond hold 0.3% of the kernel.
_REACH = 3


class Separable(eqx.Module):
    """The matrix `exp(-sum(((p - q) / scales)^2) / 2)` over the sites `p`, `q` of a grid."""

    scales: tuple[float, ...] = eqx.field(static=True)

    diagonal: ClassVar = 1.0

    def __call__(self, values: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        radii = [min(math.ceil(_REACH * scale), n - 1) for scale, n in zip(self.scales, values.shape[1:], strict=True)]
        values = xla.unfused(lambda: jnp.pad(values, [(radius, radius) for radius in (0, *radii)]))
        for axis, (scale, radius) in enumerate(zip(self.scales, radii, strict=True), 1):
            taps = np.exp(-((np.arange(-radius, radius + 1) / scale) ** 2) / 2).astype(np.float32)
            values = xla.unfused(functools.partial(_correlate, taps=taps, axis=axis), values)
        return values


def _correlate(values: Array, taps: np.ndarray, axis: int) -> Array:
    """Where the taps fit whole. XLA's own convolution of one channel is fifty times slower on a CPU."""
    length = values.shape[axis] - len(taps) + 1
    shifted = (tap * lax.slice_in_dim(values, start, start + length, axis=axis) for start, tap in enumerate(taps))
    return functools.reduce(jnp.add, shifted)
