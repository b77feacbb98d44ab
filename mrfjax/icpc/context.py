"""The contextual features c_i of a pixel: the classes around it, coded as the vertices of a simplex."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mrfjax.grid import Offset, ball, shift
from mrfjax.icpc.recipe import Recipe

OUTSIDE = -1
"""The class of a place past the border, and of a pixel whose grey value is not finite."""


def context_offsets(recipe: Recipe, ndim: int) -> tuple[Offset, ...]:
    """Where a pixel's context lies. It never includes the pixel."""
    return ball(recipe.context_radius, ndim, centre=False)


def neighbours(recipe: Recipe, values: Array) -> Array:
    """The values in each pixel's context, as (neighbours, pixels), with OUTSIDE past the border."""
    offsets = context_offsets(recipe, values.ndim)
    return jnp.stack([shift(values, offset, OUTSIDE).ravel() for offset in offsets])


def simplex(num_classes: int) -> Float[np.ndarray, "classes classes-1"]:
    """K points in K - 1 dimensions, centred on zero, each at the same distance from all the others."""
    vertex, axis = np.ogrid[:num_classes, 1:num_classes]
    return ((vertex < axis) - axis * (vertex == axis)) / np.sqrt(axis * (axis + 1))


def with_context(
    context: Int[Array, "neighbours pixels"], features: Float[Array, "pixels features"], num_classes: int
) -> Float[Array, "pixels combined"]:
    """The vectors (c_i, x_i). OUTSIDE is coded as the centre of the simplex, which favours no class."""
    codes = jnp.asarray(np.pad(simplex(num_classes), [(0, 1), (0, 0)]), jnp.float32)
    coded = codes[context.T].reshape(len(features), len(context) * (num_classes - 1))
    return jnp.concatenate([coded, features], axis=1)
