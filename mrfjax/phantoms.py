"""Generated images with known labels, after those in the two papers.

Neither paper publishes its generator, so these follow the descriptions. Each gives true labels, and
`noisy` turns labels into an image.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.core.grid import Shape

_NUM_SHAPE_CLASSES = 4
_SHAPES_PER_CLASS = 2
_GENERATIONS = 7
_THINNEST = 0.75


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


def vessels(shape: Shape = (308, 355), *, key: PRNGKeyArray) -> Int[Array, "rows columns"]:
    """A winding tree of label 1 on a background of 0, like an angiogram.

    The trunk rises from the bottom edge and forks at the centre. Radii shrink at each fork by Murray's law.
    """
    if len(shape) != 2:
        raise ValueError(f"a vessel tree needs a shape of two axes, but got {shape}")
    turn_key, length_key, phase_key = jax.random.split(key, 3)
    count, side = 2**_GENERATIONS, min(shape)
    turns = jax.random.uniform(turn_key, (count,), minval=0.4, maxval=1.1)
    lengths = side * jax.random.uniform(length_key, (count,), minval=0.16, maxval=0.3)
    phases = jax.random.uniform(phase_key, (2,), maxval=2 * jnp.pi)
    # Points are complex numbers, column + 1j * row. Straight branches on a rippled grid come out curved.
    rows, columns = jnp.indices(shape, jnp.float32)
    ripple = jnp.sin(25 * rows / side + phases[0]) + 1j * jnp.sin(25 * columns / side + phases[1])
    points = columns + 1j * rows + 0.015 * side * ripple

    def cover(start: Array, step: Array, generation: Array | int) -> Array:
        along = jnp.clip(((points - start) / step).real, 0, 1)
        radius = jnp.maximum(0.016 * side * 2 ** (-generation / 3), _THINNEST)
        return jnp.abs(points - start - along * step) <= radius

    def branch(index: Array, tree: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # Branch i forks into branches 2i and 2i + 1.
        ends, headings, inside = tree
        parent, generation = index // 2, 31 - jax.lax.clz(index.astype(jnp.int32))
        heading = headings[parent] * jnp.exp(1j * jnp.where(index % 2, turns[index], -turns[index]))
        step = heading * lengths[index] * 0.75 ** (generation - 1)
        inside |= cover(ends[parent], step, generation)
        return ends.at[index].set(ends[parent] + step), headings.at[index].set(heading), inside

    centres, upwards = jnp.full(count, complex(shape[1], shape[0]) / 2), jnp.full(count, -1j)
    trunk = cover(centres[0], -upwards[0] * shape[0], 0)
    return jax.lax.fori_loop(2, count, branch, (centres, upwards, trunk))[2].astype(jnp.int32)


def noisy(labels: ArrayLike, snr: ArrayLike, *, key: PRNGKeyArray) -> Float[Array, "*grid"]:
    """An image in which label k has mean k, under Gaussian noise with sigma = 1 / snr."""
    means = jnp.asarray(labels, jnp.float32)
    return means + jax.random.normal(key, means.shape) / snr


def rician(image: ArrayLike, sigma: ArrayLike, *, key: PRNGKeyArray) -> Float[Array, "*grid"]:
    """An MR magnitude image: the modulus of `image` with Gaussian noise in its real and imaginary parts."""
    clean = jnp.asarray(image, jnp.float32)
    real, imaginary = sigma * jax.random.normal(key, (2, *clean.shape))
    return jnp.hypot(clean + real, imaginary)
