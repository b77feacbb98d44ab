"""The vectors (c_i, x_i) of chosen pixels, made block by block and batch by batch."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import Shape, coordinates
from mrfjax.core.slabs import Slabs
from mrfjax.core.worklist import for_each
from mrfjax.core.xla import batch_size
from mrfjax.icpc.features import View, joined
from mrfjax.icpc.filters import Maps, Reader
from mrfjax.icpc.recipe import Recipe

Carry = TypeVar("Carry")

_PIXELS_PER_BATCH = 2048
_PIXELS_PER_BLOCK = 1 << 23
_LONGEST_BLOCK = 1024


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
        size = size or min(_LONGEST_BLOCK, round(_PIXELS_PER_BLOCK ** (1 / len(shape))))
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


def pixels_per_batch(num_pixels: int) -> int:
    """How many pixels a classifier gets at once."""
    return min(num_pixels, batch_size(_PIXELS_PER_BATCH))


def reader(recipe: Recipe, view: View, probabilities: Maps | None = None) -> Reader:
    """The context, if there are probabilities to take it from, and then the features."""
    context = [] if probabilities is None else [recipe.context(view, probabilities)]
    read = joined(context + [feature(view) for feature in recipe.features])

    def finite(pixels: Array) -> Array:
        values = read(pixels)
        return jnp.where(jnp.isfinite(values), values, 0)

    return finite


def sweep(
    recipe: Recipe,
    blocks: Blocks,
    view: View,
    probabilities: Maps | None,
    chosen: Bool[Array, "*grid"],
    work: Callable[[Carry, Int[Array, " pixels"], Float[Array, "values pixels"], Array], Carry],
    carry: Carry,
) -> Carry:
    """Fold `work(carry, pixels, values, valid)` over the chosen pixels, as `for_each` does."""
    shape = chosen.shape
    counts = tuple(-(-length // core) for length, core in zip(shape, blocks.core, strict=True))
    core, window = np.array(blocks.core, np.int32), np.array(blocks.window, np.int32)

    def block(number: Array, carry: Carry) -> Carry:
        start = jnp.stack(coordinates(number, counts)) * core
        corner = jnp.clip(start - (window - core) // 2, 0, np.array(shape, np.int32) - window)

        def cut(maps: Array) -> Array:
            return lax.dynamic_slice(maps, (jnp.int32(0), *corner), (len(maps), *blocks.window))

        mine = cut(chosen[None])[0]
        for axis, along in enumerate(jnp.indices(blocks.window, jnp.int32, sparse=True)):
            mine &= (along >= start[axis] - corner[axis]) & (along < start[axis] - corner[axis] + core[axis])
        part = view.part(cut(view.image), corner)
        read = reader(recipe, part, None if probabilities is None else cut(probabilities))

        def batch(carry: Carry, pixels: Array, valid: Array) -> Carry:
            places = tuple(at + first for at, first in zip(coordinates(pixels, blocks.window), corner, strict=True))
            return work(carry, jnp.ravel_multi_index(places, shape, mode="clip"), read(pixels), valid)

        return for_each(mine.ravel(), pixels_per_batch(mine.size), batch, carry)

    return (
        lax.fori_loop(jnp.int32(0), jnp.int32(math.prod(counts)), block, carry)
        if math.prod(counts) > 1
        else block(jnp.int32(0), carry)
    )
