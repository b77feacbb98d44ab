"""Cutting a factor graph into tiles that share no clique.

Along each axis a window holds a margin, a tile and another margin, each margin as wide as the cliques reach.
Neighbouring windows share a margin, whose labels stay fixed. Arrays end with an axis of tiles.
"""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from mrfjax.core import grid
from mrfjax.core.grid import Shape
from mrfjax.core.hashing import mix
from mrfjax.core.xla import unfused
from mrfjax.energies.factors import FORBIDDEN, Factor
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.incidence import Shifts
from mrfjax.energies.labelwise import total


class Tiling(NamedTuple):
    shape: Shape
    margin: Shape
    tile: Shape

    @property
    def period(self) -> Shape:
        return tuple(np.add(self.tile, self.margin).tolist())

    @property
    def window(self) -> Shape:
        return tuple(np.add(self.period, self.margin).tolist())

    def corners(self, shift: Int[Array, " ndim"]) -> Int[Array, "ndim tiles"]:
        """Where the windows start, for a `shift` below the period. Together they cover the grid."""
        counts = [-(-(size + period - 1) // period) for size, period in zip(self.shape, self.period, strict=True)]
        regular = jnp.indices(counts, jnp.int32).reshape(len(counts), -1) * np.array(self.period, np.int32)[:, None]
        return regular - (shift + np.array(self.margin, np.int32))[:, None]

    def sites(self, corners: Int[Array, "ndim T"]) -> Int[Array, "*window T"]:
        """The flat index of each site in each window. A site off the grid gets the grid's size."""
        flat, inside = jnp.int32(0), jnp.bool_(True)
        for axis, steps in enumerate(np.indices(self.window, np.int32, sparse=True)):
            position = corners[axis].reshape(*[1] * len(self.shape), -1) + steps[..., None]
            flat = flat * self.shape[axis] + position
            inside &= (position >= 0) & (position < self.shape[axis])
        return jnp.where(inside, flat, math.prod(self.shape))

    def core(self, windows: Array) -> Array:
        """The windows without their margins."""
        return grid.box(windows, self.margin, self.tile)

    def cliques(self, graph: FactorGraph, sites: Int[Array, "*window T"]) -> tuple[Factor, ...]:
        """The priors' terms that can hold a tile's sites, on a grid with one more axis, for the tiles."""
        starts = grid.box(sites, [0] * len(self.shape), self.period)
        return tuple(
            dataclasses.replace(
                f, incidence=Shifts(tuple((*site, 0) for site in f.sites)), weight=read(f.weight, starts)
            )
            for f in graph.factors
        )


def read(array: Array, sites: Int[Array, "..."]) -> Array:
    """The values at flat indices, and zero off the grid."""
    return array.ravel().at[sites].get(mode="fill", fill_value=0, wrap_negative_indices=False)


class Move(eqx.Module):
    """For each of some tiles, a label that its sites may take."""

    tiling: Tiling = eqx.field(static=True)
    label: Int[Array, "*ones T"]
    old: Int[Array, "*window T"]
    free: Bool[Array, "*tile T"]
    """The sites that could change."""
    change: Float[Array, "*tile T"]
    """What taking the label adds to a site's unary cost."""
    factors: tuple[Factor, ...]

    @staticmethod
    def of(graph: FactorGraph, tiling: Tiling, sites: Array, labels: Array, seeds: UInt32[Array, " T"]) -> "Move":
        """Each tile picks evenly among the labels in its window: the one whose hash with its seed is greatest."""
        old, inside, core = read(labels, sites), read(graph.inside, sites), tiling.core(sites)
        wide, axes = old.astype(jnp.uint32), tuple(range(labels.ndim))
        hashes = mix(wide + jnp.expand_dims(seeds, axes)) >> 16 << 16 | wide
        label = (jnp.where(inside, hashes, 0).max(axes, keepdims=True) & 0xFFFF).astype(old.dtype)

        def unary(taken: Array) -> Array:
            return graph.unary.reshape(graph.num_labels, -1).at[taken, core].get(mode="clip")

        change = unary(label) - unary(tiling.core(old))
        free = tiling.core(inside) & (tiling.core(old) != label) & (change < jnp.inf)
        return Move(tiling, label, old, free, jnp.where(free, change, 0), tiling.cliques(graph, sites))

    def energies(self, taken: Bool[Array, "S *tile T"]) -> Float[Array, "S T"]:
        """Each sample's energy, less a constant for each tile."""
        margin = self.tiling.margin
        change = grid.pad(self.change, margin, [0] * len(margin))

        def costs(taken: Array) -> Array:
            taken = unfused(lambda: grid.pad(taken, margin, margin))
            labels = unfused(lambda: jnp.where(taken, self.label, self.old))
            unary = jnp.where(grid.box(taken, [0] * len(margin), self.tiling.period), change, 0)
            cliques = (factor.costs(labels) for factor in self.factors)
            return jnp.minimum(sum(cliques, unary), FORBIDDEN)

        return unfused(jax.vmap(total), unfused(jax.vmap(costs), taken).reshape(len(taken), -1, taken.shape[-1]))
