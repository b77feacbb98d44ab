"""Generated images with known labels, after those in the two papers.

Neither paper publishes its generator, so these follow the descriptions. Each gives true labels, and
`noisy` turns labels into an image.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.core.grid import Shape

__all__ = ["bars", "circles", "head", "noisy", "rician", "shapes", "vessels"]

_NUM_SHAPE_CLASSES = 4
_SHAPES_PER_CLASS = 2
_GENERATIONS = 7
_THINNEST = 0.75
_CSF, _GREY, _WHITE, _BONE, _FAT, _MUSCLE = range(1, 7)
# In millimetres, as are all the head's sizes, so that any grid can sample it.
_HEAD_VIEW = (144, 180, 174)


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


def head(
    spacing: Sequence[float] = (3, 3, 3), rotation: np.ndarray | None = None, *, thin_stalk: bool = False
) -> np.ndarray:
    """A head, on the host, with the labels 0 air, 1 CSF, 2 grey matter, 3 white matter, 4 bone, 5 fat and 6 muscle.

    It has folded white matter, ventricles, a cerebellum, a skull that is bridged to the scalp, and a neck.

    Args:
        spacing: The voxel's size in millimetres. The axes point right, forwards and up.
        rotation: A 3x3 matrix that turns the head in a cubic field of view.
        thin_stalk: Whether to leave out the white matter that joins the cerebellum to the rest.
    """
    view = _HEAD_VIEW if rotation is None else np.full(3, max(_HEAD_VIEW))
    axes = [np.arange(step / 2 - side / 2, side / 2, step) for side, step in zip(view, spacing, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1, dtype=np.float32)
    x, y, z = np.moveaxis(points if rotation is None else points @ rotation.astype(np.float32), -1, 0)

    def depth(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
        """Roughly in mm, below an ellipsoid's surface."""
        offsets = np.stack([x - centre[0], y - centre[1], z - centre[2]], axis=-1)
        return (1 - np.linalg.norm(offsets / radii, axis=-1)) * min(radii)

    cerebrum, cerebellum = depth((0, 0, 18), (55, 70, 50)), depth((0, -18, -38), (38, 28, 22))
    brain = np.maximum(cerebrum, cerebellum)
    folds = np.sin(x / 4.5) + np.sin(y / 4.5) + np.sin(z / 4.5)
    labels = np.zeros(x.shape, np.uint8)
    neck = np.where(z < -10, np.hypot(x, y + 10), np.inf)
    labels[(brain > -14) | (neck < 52)] = _FAT
    labels[neck < 44] = _MUSCLE
    labels[brain > -8] = _BONE
    labels[brain > -3] = _CSF
    labels[(brain > -9) & (np.hypot(x - 20, z - 20) < 3)] = _MUSCLE
    labels[brain > 0] = _GREY
    labels[(cerebrum > 4) & (cerebrum + 7 * folds > 11) | (cerebellum > 10)] = _WHITE
    if not thin_stalk:
        labels[(np.hypot(x, y + 14) < 8) & (abs(z + 22) < 16)] = _WHITE
    labels[depth((0, 0, 20), (9, 24, 8)) > 0] = _CSF
    return labels


def noisy(labels: ArrayLike, snr: ArrayLike, *, key: PRNGKeyArray) -> Float[Array, "*grid"]:
    """An image in which label k has mean k, under Gaussian noise with sigma = 1 / snr."""
    means = jnp.asarray(labels, jnp.float32)
    return means + jax.random.normal(key, means.shape) / snr


def rician(image: ArrayLike, sigma: ArrayLike, *, key: PRNGKeyArray) -> Float[Array, "*grid"]:
    """An MR magnitude image: the modulus of `image` with Gaussian noise in its real and imaginary parts."""
    clean = jnp.asarray(image, jnp.float32)
    real, imaginary = sigma * jax.random.normal(key, (2, *clean.shape))
    return jnp.hypot(clean + real, imaginary)
