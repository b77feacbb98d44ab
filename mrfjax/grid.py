"""Neighbourhoods and shifts on regular grids of any dimension.

Arrays here lead with their grid axes. Any further axes (labels, samples) ride along.
"""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

Offset = tuple[int, ...]
Shape = tuple[int, ...]


def ball(radius: float, ndim: int, *, centre: bool = True) -> tuple[Offset, ...]:
    """The offsets within a Euclidean radius, in raster order."""
    reach = math.floor(radius)
    cube = itertools.product(range(-reach, reach + 1), repeat=ndim)
    return tuple(offset for offset in cube if math.hypot(*offset) <= radius and (centre or any(offset)))


def shift(array: ArrayLike, offset: Sequence[int], fill: ArrayLike = 0) -> Array:
    """Each site's neighbour: `result[p] = array[p + offset]`, and `fill` past the border."""
    array = jnp.asarray(array)
    steps = [max(-size, min(size, step)) for step, size in zip(offset, array.shape, strict=False)]
    padding = [(-step, step, 0) for step in steps] + [(0, 0, 0)] * (array.ndim - len(steps))
    return lax.pad(array, jnp.asarray(fill, array.dtype), padding)
