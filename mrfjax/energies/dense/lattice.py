"""Gaussian filtering in any number of dimensions, on the permutohedral lattice (Adams, Baek and Davis, 2010).

Each site's value is splatted onto the d + 1 vertices of the simplex that holds its features, blurred along the
lattice's d + 1 directions, and sliced back. Only vertices that some site touches exist.
"""

import functools
import math
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from mrfjax.core import xla
from mrfjax.core.values import is_concrete
from mrfjax.energies.dense.numbering import IN_BOUNDS, Keys, first_equal, rows
from mrfjax.energies.labelwise import total

# XLA writes out all that it scatters. This many sites' share stays in a CPU's cache.
_SITES_PER_SCATTER = 512


class Lattice(eqx.Module):
    """A symmetric matrix over N sites, about proportional to `exp(-|f_p - f_q|^2 / 2)` for their features `f`.

    Attributes:
        vertices: The corners of each site's simplex.
        weights: The site's barycentric coordinates in it.
        neighbours: Each vertex's next and previous one along each direction. The last vertex stands for none.
        diagonal: What a site gives to itself within its simplex. That is all of it unless others crowd around.
    """

    vertices: Int[Array, "N corners"]
    weights: Float[Array, "N corners"]
    neighbours: Int[Array, "directions 2 M"]
    diagonal: Float[Array, "*grid"]

    @staticmethod
    def of(features: Float[Array, "d *grid"]) -> "Lattice":
        """Traced features get room for the most vertices that there can be, and others for about those there are."""
        keys, weights, diagonal = _enclose(features)
        vertices, count = _number(keys)
        room = keys.shape[1] + 1
        if is_concrete(count):
            # Powers of two let similar images share a compiled program.
            room = min(room, 1 << int(count).bit_length())
        neighbours = _link(keys, vertices, count, room, len(features))
        return Lattice(vertices.reshape(weights.shape), weights, neighbours, diagonal)

    def __call__(self, values: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        """The matrix times each row of `values`."""
        table = self._splat(values.reshape(len(values), -1))
        # Blurs do not commute where vertices are missing. The mean of both orders is symmetric, as an energy needs.
        there, back = (lax.scan(_blur, table, self.neighbours, reverse=reverse)[0] for reverse in (False, True))
        return xla.unfused(Lattice._slice, self, xla.unfused(lambda: (there + back) / 2)).T.reshape(values.shape)

    def _splat(self, values: Float[Array, "K N"]) -> Float[Array, "M K"]:
        def add(table: Array, sites: tuple[Array, ...]) -> tuple[Array, None]:
            vertices, weights, values = sites
            return table.at[vertices].add(weights[:, :, None] * values.T[:, None], **IN_BOUNDS), None

        size = min(xla.batch_size(_SITES_PER_SCATTER), len(self.weights))
        whole = len(self.weights) // size * size
        vertices, weights = (part[:whole].reshape(-1, size, part.shape[1]) for part in (self.vertices, self.weights))
        batches = xla.unfused(lambda: values[:, :whole].reshape(len(values), -1, size).swapaxes(0, 1))
        table = jnp.zeros((self.neighbours.shape[-1], len(values)), values.dtype)
        table, _ = lax.scan(add, table, (vertices, weights, batches))
        return add(table, (self.vertices[whole:], self.weights[whole:], values[:, whole:]))[0]

    def _slice(self, table: Float[Array, "M K"]) -> Float[Array, "N K"]:
        corners = range(self.weights.shape[1])
        return _sum(self.weights[:, c, None] * rows(table, self.vertices[:, c]) for c in corners)


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _blur(table: Float[Array, "M K"], neighbours: Int[Array, "2 M"]) -> tuple[Array, None]:
    return table + (rows(table, neighbours[0]) + rows(table, neighbours[1])) / 2, None


def _embedding(d: int) -> np.ndarray:
    """An orthogonal basis of the plane whose d + 1 coordinates sum to 0, scaled so that the filter has variance 1."""
    row, column = np.indices((d + 1, d))
    basis = (row <= column) - (column + 1) * (row == column + 1)
    return (basis / np.linalg.norm(basis, axis=0) * (d + 1) * math.sqrt(2 / 3)).astype(np.float32)


def _strides(d: int) -> np.ndarray:
    """`(2, d + 1)`: what a step along each direction adds to the two words of a vertex's key.

    Keys are linear in position, modulo 2^32. The steps are random, but sum to 0, as the directions do.
    """
    words = np.random.default_rng(0).integers(2**32, size=(2, d + 1), dtype=np.uint32)
    return words - np.roll(words, 1, axis=1)


@jax.jit
def _enclose(features: Float[Array, "d *grid"]) -> tuple[Keys, Float[Array, "N corners"], Float[Array, "*grid"]]:
    """The keys of each site's vertices, site by site, its barycentric coordinates, and the matrix's diagonal."""
    d = len(features)
    corners = np.arange(d + 1, dtype=np.int32)[:, None]
    point = jnp.matmul(_embedding(d) / (d + 1), features.reshape(d, -1), precision="highest")

    # In steps along each direction, the simplex starts at the floor, and takes the steps by falling remainder.
    floor = jnp.floor(point)
    remainder = xla.unfused(lambda: point - floor)
    before = [
        (other > remainder) | ((other == remainder) & (j < corners)) for j, other in enumerate(remainder[:, None])
    ]
    turn = xla.unfused(lambda: _sum(flag.astype(jnp.int32) for flag in before))
    falling = xla.unfused(
        lambda: _sum(jnp.where(turn[j, None] == corners, remainder[j, None], 0) for j in range(d + 1))
    )
    weights = xla.unfused(lambda: jnp.concatenate([falling[-1:] + 1, falling[:-1]]) - falling)

    steps = xla.unfused(lambda: floor.astype(jnp.int32))
    taken = [(steps[j, :, None] + (turn[j, :, None] < corners.T)).astype(jnp.uint32) for j in range(d + 1)]
    keys = jnp.stack([_sum(map(jnp.multiply, word, taken)).ravel() for word in _strides(d)])

    def blur_within(own: Array, turn: Array) -> tuple[Array, None]:
        forward, backward = turn[None] == corners, (turn[None] + 1) % (d + 1) == corners
        return own + (forward * jnp.roll(own, -1, 0) + backward * jnp.roll(own, 1, 0)) / 2, None

    return keys, weights.T, total(weights * lax.scan(blur_within, weights, turn)[0]).reshape(features.shape[1:])


@jax.jit
def _number(keys: Keys) -> tuple[Int[Array, " entries"], Int[Array, ""]]:
    """Each key's vertex, in order of first use, and how many vertices there are."""
    first = first_equal(keys)
    counts = jnp.cumsum(first == jnp.arange(len(first)), dtype=jnp.int32)
    return rows(counts, first) - 1, counts[-1]


@functools.partial(jax.jit, static_argnames=("room", "d"))
def _link(keys: Keys, vertices: Array, count: Array, room: int, d: int) -> Int[Array, "directions 2 M"]:
    entries = jnp.zeros(room, jnp.int32).at[vertices].set(jnp.arange(len(vertices), dtype=jnp.int32), **IN_BOUNDS)
    keys = keys[:, entries]
    own, none = jnp.arange(room, dtype=jnp.int32), room - 1

    def along(stride: Array) -> Array:
        found = first_equal(jnp.concatenate([keys, keys + stride[:, None]], axis=1))[room:]
        following = jnp.where((own < count) & (found < count), found, none)
        return jnp.stack([following, jnp.full_like(own, none).at[following].set(own).at[none].set(none)])

    return lax.map(along, _strides(d).T)
