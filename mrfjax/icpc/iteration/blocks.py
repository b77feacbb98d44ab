"""The vectors (c_i, x_i) of chosen pixels, made block by block and batch by batch."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import Shape, coordinates
from mrfjax.core.slabs import Slabs
from mrfjax.core.worklist import for_each
from mrfjax.core.xla import batch_size
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.filters import Maps, Reader, joined
from mrfjax.icpc.model import Model
from mrfjax.icpc.recipe import Recipe, Sight

Carry = TypeVar("Carry")

PIXELS_PER_BLOCK = 1 << 23  # Its work takes a few GB. In smaller blocks of a volume, the overlap dominates.
_LONGEST_BLOCK = 1024  # A filter is a matrix product, whose cost for each pixel grows with the side.
_PIXELS_PER_BATCH = 2048  # Their vectors and hidden layers stay in a CPU's cache.


class Blocks(NamedTuple):
    """Cores that tile each device's part of a grid. Each is filtered within a window that holds all that it sees."""

    slabs: Slabs
    core: Shape
    window: Shape

    @classmethod
    def plan(
        cls, recipe: Recipe, shape: Shape, spacing: tuple[float, ...], size: int | None, mesh: Mesh | None
    ) -> "Blocks":
        """Cores of equal shape, at most `size` pixels long, or one for the whole part if that is no larger."""
        size = size or longest_side(PIXELS_PER_BLOCK, len(shape))
        if mesh is None and max(shape) <= size:
            return cls(Slabs(None, shape), shape, shape)
        reaches = [
            math.ceil(min(length, max(part.reach(step) for part in (*recipe.features, recipe.context))))
            for length, step in zip(shape, spacing, strict=True)
        ]
        slabs = Slabs(mesh, shape, 0 if mesh is None else reaches[0])
        cores, windows = [], []
        for length, reach in zip(slabs.window, reaches, strict=True):
            core = math.ceil(length / math.ceil(length / size))
            windows.append(min(length, core + 2 * reach))
            cores.append(core if windows[-1] < length else length)
        return cls(slabs, tuple(cores), tuple(windows))

    @property
    def counts(self) -> Shape:
        return tuple(-(-length // core) for length, core in zip(self.slabs.window, self.core, strict=True))

    def locate(self, number: Array) -> tuple[Int[Array, " axes"], Int[Array, " axes"], Bool[Array, "*window"]]:
        """Where a block's core starts, where its window does, and the core as a mask of the window."""
        shape, core, window = np.array([self.slabs.window, self.core, self.window], np.int32)
        start = jnp.stack(coordinates(number, self.counts)) * core
        corner = jnp.clip(start - (window - core) // 2, 0, shape - window)
        own = jnp.ones(self.window, bool)
        for along, first, length in zip(jnp.indices(self.window, jnp.int32, True), start - corner, core, strict=True):
            own &= (along >= first) & (along < first + length)
        return start, corner, own


def longest_side(num_pixels: int, ndim: int) -> int:
    """Of a block with at most about so many pixels."""
    return min(_LONGEST_BLOCK, round(num_pixels ** (1 / ndim)))


def pixels_per_batch(num_pixels: int) -> int:
    """How many pixels a classifier gets at once."""
    return min(num_pixels, batch_size(_PIXELS_PER_BATCH))


def num_values(model: Model, *, with_context: bool) -> int:
    """The length of a stage's vectors."""
    sizes = (len(model.origin), len(model.label_values))
    image, probabilities = (jax.ShapeDtypeStruct((size, *(32,) * model.ndim), np.float32) for size in sizes)
    return len(_first_vector.eval_shape(model.recipe.sight, image, probabilities if with_context else None))


@jax.jit
def _first_vector(sight: Sight, image: Maps, probabilities: Maps | None) -> Array:
    view = View(image, *jnp.ones((3, image.ndim - 1), jnp.float32))
    return reader(sight, view, probabilities)(jnp.zeros(1, jnp.int32))


def reader(sight: Sight | Recipe, view: View, probabilities: Maps | None = None) -> Reader:
    """The context, if there are probabilities to take it from, and then the features."""
    context = [] if probabilities is None else [sight.context(view, probabilities)]
    read = joined(context + [feature(view) for feature in sight.features])

    def finite(pixels: Array) -> Array:
        values = read(pixels)
        return jnp.where(jnp.isfinite(values), values, 0)

    return finite


def fold_vectors(
    sight: Sight,
    blocks: Blocks,
    view: View,
    probabilities: Maps | None,
    chosen: Bool[Array, "*grid"],
    work: Callable[[Carry, Int[Array, " pixels"], Float[Array, "values pixels"], Array], Carry],
    carry: Carry,
) -> Carry:
    """Fold `work(carry, pixels, values, valid)` over the chosen pixels, as `for_each` does."""

    def block(number: Array, carry: Carry) -> Carry:
        _, corner, own = blocks.locate(number)

        def cut(maps: Array) -> Array:
            return lax.dynamic_slice(maps, (jnp.int32(0), *corner), (len(maps), *blocks.window))

        part = view.part(cut(view.image), corner)
        read = reader(sight, part, None if probabilities is None else cut(probabilities))

        def batch(carry: Carry, pixels: Array, valid: Array) -> Carry:
            places = tuple(at + first for at, first in zip(coordinates(pixels, blocks.window), corner, strict=True))
            return work(carry, jnp.ravel_multi_index(places, chosen.shape, mode="clip"), read(pixels), valid)

        return for_each((cut(chosen[None])[0] & own).ravel(), pixels_per_batch(own.size), batch, carry)

    count, first = math.prod(blocks.counts), jnp.int32(0)
    return lax.fori_loop(first, jnp.int32(count), block, carry) if count > 1 else block(first, carry)
