"""A weighted sample of sites. Parameters are fitted on it, so a fit costs the same at any image size."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.grid import Offset, Shape, coordinates, trailing
from mrfjax.segmentation.em.algebra import dot, ratio

# With this many, a class's mean is known to about a hundredth of its spread.
_CAPACITY = 2**15
# A value this many mean deviations from the mean is drawn twice as often, and then as the square, so that rare classes
# are seen. The limit leaves most of the sample to the rest, however far out 1% of the sites lie.
_UNUSUAL, _MOST_TICKETS = 2.0, 64


def uniform_numbers(index: Int[Array, "..."]) -> Float[Array, "..."]:
    """The golden ratio's multiples, modulo 1: evenly spread, and in step with no pattern in an image."""
    return (index.astype(jnp.uint32) * np.uint32(0x9E3779B9) >> 8).astype(jnp.float32) / 2**24


def stratified(tickets: Int[Array, " M"], count: int) -> tuple[Int[Array, " N"], Float[Array, " N"]]:
    """Draw `count` items in proportion to their tickets, and give the weights that undo that preference."""
    ends, strata = jnp.cumsum(tickets), jnp.arange(count)
    stride = -(-ends[-1] // count)
    drawn = strata * stride + jnp.minimum((uniform_numbers(strata) * stride).astype(jnp.int32), stride - 1)
    index = jnp.minimum(jnp.searchsorted(ends, drawn, side="right"), len(tickets) - 1)
    return index, jnp.where(drawn < ends[-1], 1 / jnp.maximum(tickets[index], 1), 0).astype(jnp.float32)


class Sites(eqx.Module):
    """Flat indices into a grid, and how many sites each counts for in a sum. Unused places count for 0."""

    index: Int[Array, " N"]
    weight: Float[Array, " N"]
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def draw(values: Float[Array, "C *grid"], mask: Bool[Array, "*grid"]) -> "Sites":
        """Every site of a small grid, or an even spread that favours unusual values. Nothing is random."""
        if mask.size <= _CAPACITY:
            return Sites(jnp.arange(mask.size), mask.ravel().astype(jnp.float32), mask.shape)

        def mean(array: Array) -> Array:
            total = jnp.where(mask[None], array, 0).reshape(len(array), -1).sum(1)
            return trailing(ratio(total, mask.sum()), array.ndim)

        deviations = jnp.abs(values - mean(values))
        squares = sum(channel**2 for channel in ratio(deviations, _UNUSUAL * mean(deviations))) / len(values)
        tickets = jnp.where(mask, jnp.minimum(1 + squares, _MOST_TICKETS), 0).astype(jnp.int32)
        return Sites(*stratified(tickets.ravel(), _CAPACITY), mask.shape)

    @property
    def coordinates(self) -> list[Int[Array, " N"]]:
        return coordinates(self.index, self.shape)

    def take(self, array: Float[Array, "A *grid"]) -> Float[Array, "A N"]:
        return _gather(array, self.index)

    def moved(self, steps: Int[ArrayLike, "D ..."], mask: Bool[Array, "*grid"]) -> tuple[Array, Array]:
        """The flat index of the site that lies `steps` from each of these, and whether it is in the mask."""
        index, fits = jnp.int32(0), jnp.bool_(True)
        for axis, (place, step) in enumerate(zip(self.coordinates, jnp.asarray(steps), strict=True)):
            there = place.reshape((1,) * (step.ndim - 1) + (-1,)) + step
            index += there * math.prod(self.shape[axis + 1 :])
            fits &= (there >= 0) & (there < self.shape[axis])
        return index, fits & _gather(mask[None], index)[0]

    def differences(
        self, array: Float[Array, "A *grid"], offsets: Sequence[Offset], mask: Bool[Array, "*grid"]
    ) -> tuple[Float[Array, "A O N"], Bool[Array, "O N"]]:
        """The change from each site to each offset, which is 0 where that leaves the mask, and where it does not."""
        index, inside = self.moved(np.array(offsets, np.int32).T[..., None], mask)
        return jnp.where(inside[None], _gather(array, index) - self.take(array)[:, None], 0), inside

    def mean(self, values: Float[Array, "... N"]) -> Float[Array, "..."]:
        return ratio(dot(values, self.weight), self.weight.sum())


@jax.jit
def quantiles(values: Float[Array, " N"], weights: Float[Array, " N"], levels: ArrayLike) -> Array:
    """The least values at or below which these shares of the weight lie."""
    order = jnp.argsort(values)
    below = jnp.cumsum(weights[order])
    places = jnp.searchsorted(below, jnp.asarray(levels, jnp.float32) * below[-1], method="compare_all")
    return values[order[places]]


def _gather(array: Array, index: Array) -> Array:
    return jnp.take(array.reshape(len(array), -1), index, axis=1, mode="clip")
