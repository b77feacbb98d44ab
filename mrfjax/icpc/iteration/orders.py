"""When a cycle visits each pixel. Only comparisons between neighbours matter, so these are times, not a list."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from mrfjax.core import grid
from mrfjax.core.grid import Shape
from mrfjax.core.hashing import mix
from mrfjax.icpc.features.context import LabelContext


class Schedule(NamedTuple):
    """A key from which to draw the times, or else the times themselves. Equal times go in raster order."""

    key: PRNGKeyArray | None
    times: Int[ArrayLike, "cycles *grid"] | None

    @classmethod
    def of(
        cls, context: LabelContext, shape: Shape, canvas: Shape, key: PRNGKeyArray | None, order: ArrayLike | str | None
    ) -> "Schedule":
        """For an image of `shape` that is padded to `canvas`."""
        if order is not None and not isinstance(order, str):
            times = _listed_times(order, math.prod(shape)).reshape(-1, *shape)
            return cls(None, grid.pad_to(times, canvas, 0))
        name = LabelContext(context.radius, order or context.order).order
        if name == "raster":
            return cls(None, np.zeros((1, *canvas), np.int32))
        if name == "colouring":
            pairs = [((0,) * len(shape), offset) for offset in context.offsets(len(shape))]
            return cls(None, grid.colouring(canvas, pairs)[0][None].astype(jnp.int32))
        if key is None:
            raise ValueError("the visiting order is random; pass a key, or an order of your own")
        return cls(key, None)

    def at(self, step: Array | int, shape: Shape, corner: Int[ArrayLike, " axes"]) -> Int[Array, "*grid"]:
        """The times of one cycle. A random one depends only on where its pixel lies, so any part can be drawn alone."""
        if self.key is None:
            times = jnp.asarray(self.times)
            return times[step % len(times)]
        seeds = jax.random.bits(jax.random.fold_in(self.key, step), (2,), jnp.uint32)
        word = seeds[0]
        for along, first in zip(jnp.indices(shape, jnp.int32, sparse=True), jnp.asarray(corner), strict=True):
            word = mix((word ^ (word >> 16)) + (along + first).astype(jnp.uint32))
        return mix((word ^ (word >> 16)) + seeds[1]).view(jnp.int32)


def visiting_order(key: PRNGKeyArray, shape: Shape, step: int) -> Int[Array, " pixels"]:
    """The flat indices of the pixels, in the order in which `predict` visits them in cycle `step`, from 0."""
    return jnp.argsort(Schedule(key, None).at(step, shape, np.zeros(len(shape), np.int32)).ravel(), stable=True)


def _listed_times(order: ArrayLike, num_pixels: int) -> Int[Array, "cycles pixels"]:
    xp = jnp if isinstance(order, jax.core.Tracer) else np
    rows = xp.atleast_2d(xp.asarray(order))
    if rows.shape[1:] != (num_pixels,) or not len(rows) or not jnp.issubdtype(rows.dtype, jnp.integer):
        raise ValueError(
            f"order holds {rows.dtype} in shape {np.shape(order)}; "
            f"expected integers in shape ({num_pixels},) or (cycles, {num_pixels})"
        )
    if xp is np and (np.sort(rows) != np.arange(num_pixels)).any():
        raise ValueError(f"order is no permutation; expected each index from 0 to {num_pixels - 1} once")
    return jnp.asarray(xp.argsort(rows), jnp.int32)
