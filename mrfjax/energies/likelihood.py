"""Unary costs from an image."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.values import as_float, is_concrete


def gaussian_unary(image: ArrayLike, means: ArrayLike, sigma: ArrayLike) -> Float[Array, "*grid K"]:
    """The cost `(y - mean)^2 / (2 sigma^2)` of each class at each site (Wu and Chung, Eq. 5).

    `sigma` is one number, or one per class. In that case `log(sigma / min(sigma))` is added, the part
    of the Gaussian's normaliser that differs between classes.
    """
    image, means, sigma = as_float(image), as_float(means), as_float(sigma)
    if means.ndim != 1 or means.size == 0:
        raise ValueError(f"means must hold one number per class, but has shape {means.shape}")
    if sigma.shape not in ((), means.shape):
        raise ValueError(f"sigma must be one number or {means.size}, but has shape {sigma.shape}")
    if is_concrete(sigma) and not np.all(np.asarray(sigma) > 0):
        raise ValueError(f"sigma must be positive, but got {sigma}")
    return _costs(image, means, sigma)


@jax.jit
def _costs(image: Array, means: Array, sigma: Array) -> Array:
    shape = (*image.shape, means.size)
    normaliser = jnp.log(sigma / sigma.min())
    means, sigma, normaliser = (jnp.broadcast_to(x, shape) for x in (means, sigma, normaliser))
    return ((image[..., None] - means) / sigma) ** 2 / 2 + normaliser
