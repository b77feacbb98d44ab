"""The non-contextual features x_i of a pixel."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mrfjax.grid import ball, shift
from mrfjax.icpc.recipe import Recipe


def as_image(image: ArrayLike, name: str) -> Array | np.ndarray:
    """The image as an array of real numbers with at least one pixel, or a ValueError."""
    array = image if isinstance(image, jax.Array) else np.asarray(image)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} holds {array.dtype} values; expected real numbers")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; expected a grid with at least one pixel")
    return array


def grey_values(image: Array | np.ndarray, origin: Array) -> Float[ArrayLike, "*grid"]:
    """The image in float32, measured from a typical grey value so that an offset costs no digits."""
    if isinstance(image, jax.core.Tracer) or isinstance(origin, jax.core.Tracer):
        return (jnp.asarray(image) - origin).astype(jnp.float32)
    with np.errstate(over="ignore"):
        return (np.asarray(image, np.float64) - float(origin)).astype(np.float32)


def pixel_features(recipe: Recipe, grey: Float[Array, "*grid"]) -> Float[Array, "pixels features"]:
    """Each pixel's coordinates, if the recipe has them, and then the grey values around it.

    A neighbour that is past the border, or not finite, repeats the pixel's own value.
    """
    grey = jnp.where(jnp.isfinite(grey), grey, jnp.nan)
    columns = list(jnp.indices(grey.shape, jnp.float32)) if recipe.position else []
    for offset in ball(recipe.radius, grey.ndim):
        neighbour = shift(grey, offset, jnp.nan)
        columns.append(jnp.where(jnp.isnan(neighbour), grey, neighbour))
    features = jnp.stack(columns, axis=-1).reshape(grey.size, -1)
    return jnp.where(jnp.isnan(features), 0, features)


def num_features(recipe: Recipe, ndim: int) -> int:
    """The length of x_i."""
    return len(ball(recipe.radius, ndim)) + ndim * recipe.position
