"""Generated images with known labels, after those in the two papers.

Neither paper publishes its generator, so these follow the descriptions. Each gives true labels, and
`noisy` turns labels into an image.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.grid import Shape

_NUM_SHAPE_CLASSES = 4
_SHAPES_PER_CLASS = 2


def bars(shape: Shape = (32, 32), width: float = 3) -> Int[Array, "*grid"]:
    """Wu and Chung's straight vessels: labels 0 and 1 alternate every `width` sites along the last axis."""
    return (jnp.indices(shape)[-1] // width).astype(jnp.int32) % 2


def circles(shape: Shape = (32, 32), width: float = 3) -> Int[Array, "*grid"]:
    """Wu and Chung's curved vessels: rings, or shells in a volume, of labels 0 and 1 about the centre."""
    offsets = jnp.stack([axis - (size - 1) / 2 for axis, size in zip(jnp.indices(shape), shape, strict=True)])
    return (jnp.linalg.norm(offsets, axis=0) // width).astype(jnp.int32) % 2


def shapes(shape: Shape = (125, 125), *, key: PRNGKeyArray) -> Int[Array, "*grid"]:
    """Loog and van Ginneken's five classes: a background of 0 under overlapping shapes of labels 1 to 4.

    Each label is drawn twice, at random places and sizes. Odd labels are ellipses and even ones are boxes.
    """
    count, ndim = _NUM_SHAPE_CLASSES * _SHAPES_PER_CLASS, len(shape)
    centre_key, radius_key = jax.random.split(key)
    centres = jax.random.uniform(centre_key, (count, ndim), minval=0.12, maxval=0.88)
    radii = jax.random.uniform(radius_key, (count, ndim), minval=0.08, maxval=0.2) * (ndim / 2)
    position = jnp.stack([(axis + 0.5) / size for axis, size in zip(jnp.indices(shape), shape, strict=True)])

    def draw(index: Array, labels: Array) -> Array:
        label = 1 + index % _NUM_SHAPE_CLASSES
        per_axis = (ndim,) + (1,) * ndim
        squares = ((position - centres[index].reshape(per_axis)) / radii[index].reshape(per_axis)) ** 2
        inside = jnp.where(label % 2 == 1, squares.sum(axis=0), squares.max(axis=0)) <= 1
        return jnp.where(inside, label, labels).astype(jnp.int32)

    return jax.lax.fori_loop(0, count, draw, jnp.zeros(shape, jnp.int32))


def noisy(labels: ArrayLike, snr: ArrayLike, *, key: PRNGKeyArray) -> Float[Array, "*grid"]:
    """An image in which label k has mean k, under Gaussian noise with sigma = 1 / snr."""
    means = jnp.asarray(labels, jnp.float32)
    return means + jax.random.normal(key, means.shape) / snr
