"""A weighted sample of sites. Parameters are fitted on it, so a fit costs the same at any image size."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import Offset, Shape, coordinates
from mrfjax.segmentation.em.algebra import dot

_CAPACITY = 2**15
# A site this many standard deviations from the mean is drawn twice as often, and then as the square.
_UNUSUAL = 2.0


class Sites(eqx.Module):
    """Flat indices into a grid, and how many sites each counts for in a sum. Unused places count for 0."""

    index: Int[Array, " N"]
    weight: Float[Array, " N"]
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def draw(values: Float[Array, "C *grid"], mask: Bool[Array, "*grid"]) -> "Sites":
        """Every site of a small grid, or an even spread that favours unusual values, to catch rare classes.

        `values` has mean 0 and variance 1 in the mask. Nothing is random.
        """
        if mask.size <= _CAPACITY:
            return Sites(jnp.arange(mask.size), mask.ravel().astype(jnp.float32), mask.shape)
        squares = sum(channel**2 for channel in values) / (len(values) * _UNUSUAL**2)
        tickets = jnp.where(mask, 1 + jnp.asarray(squares).astype(jnp.int32), 0).ravel()
        ends = jnp.cumsum(tickets)
        stride = -(-ends[-1] // _CAPACITY)
        # The golden ratio's multiples place each draw in its stratum, in step with no pattern in the image.
        strata = jnp.arange(_CAPACITY)
        jitter = (strata.astype(jnp.uint32) * np.uint32(0x9E3779B9) >> 8) / 2**24
        drawn = strata * stride + jnp.minimum((jitter * stride).astype(jnp.int32), stride - 1)
        index = jnp.minimum(jnp.searchsorted(ends, drawn, side="right"), mask.size - 1)
        weight = jnp.where(drawn < ends[-1], 1 / jnp.maximum(tickets[index], 1), 0)
        return Sites(index, weight.astype(jnp.float32), mask.shape)

    @property
    def coordinates(self) -> list[Int[Array, " N"]]:
        return coordinates(self.index, self.shape)

    def take(self, array: Float[Array, "A *grid"]) -> Float[Array, "A N"]:
        return _gather(array, self.index)

    def around(self, array: Float[Array, "A *grid"], offsets: Sequence[Offset], fill: float) -> Float[Array, "A O N"]:
        """The values at each offset from each site, and `fill` past the border."""
        steps = np.array(offsets, np.int32)
        moved = jnp.stack(self.coordinates)[:, None] + steps.T[:, :, None]
        fits = jnp.all((moved >= 0) & (moved < np.array(self.shape)[:, None, None]), axis=0)
        strides = np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))], np.int32)
        index = self.index[None] + (steps @ strides)[:, None]
        return jnp.where(fits[None], _gather(array, index), fill)

    def mean(self, values: Float[Array, "... N"]) -> Float[Array, "..."]:
        return dot(values, self.weight) / jnp.maximum(self.weight.sum(), 1e-30)


def _gather(array: Array, index: Array) -> Array:
    return jnp.take(array.reshape(len(array), -1), index, axis=1, mode="clip")
