"""Cutting a factor graph into tiles that share no clique.

Along each axis a window holds a margin, a tile and another margin, each margin as wide as the cliques reach.
Neighbouring windows share a margin, whose labels stay fixed.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mrfjax.energies.graph import FactorGraph
from mrfjax.grid import Shape


class Tiling(NamedTuple):
    """Tiles of `cells` cells along each axis, with `cell` sites to a cell, on a grid of `shape`."""

    shape: Shape
    margin: Shape
    cells: Shape
    cell: Shape

    @property
    def period(self) -> Shape:
        return tuple((np.multiply(self.cells, self.cell) + self.margin).tolist())

    @property
    def window(self) -> Shape:
        return tuple(np.add(self.period, self.margin).tolist())

    @property
    def num_cells(self) -> int:
        return math.prod(self.cells)

    def cell_map(self) -> np.ndarray:
        """The cell of each site in a window. The margins get `num_cells`."""
        numbers = np.arange(self.num_cells).reshape(self.cells)
        sites = np.kron(numbers, np.ones(self.cell, int))
        return np.pad(sites, [(width, width) for width in self.margin], constant_values=self.num_cells)

    def corners(self, shift: Int[Array, " ndim"]) -> Int[Array, "tiles ndim"]:
        """Where the windows start, for a `shift` below the period. Together they cover the grid."""
        counts = [
            -(-(size + period - 1) // period) for size, period in zip(self.shape, self.period, strict=True)
        ]
        regular = np.indices(counts, np.int32).reshape(len(counts), -1).T * np.int32(self.period)
        return regular - (shift + np.int32(self.margin))[None]

    def sites(self, corners: Int[Array, "T ndim"], extent: Shape) -> Int[Array, "T *extent"]:
        """The flat index of each site in a box at each corner. A site off the grid gets the grid's size."""
        flat, inside = jnp.int32(0), jnp.bool_(True)
        for axis, steps in enumerate(np.indices(extent, np.int32, sparse=True)):
            position = corners[:, axis].reshape(-1, *[1] * len(extent)) + steps[None]
            flat = flat * self.shape[axis] + position
            inside &= (position >= 0) & (position < self.shape[axis])
        return jnp.where(inside, flat, math.prod(self.shape))


def read(array: Array, sites: Int[Array, "..."]) -> Array:
    """The values at flat indices, and zero off the grid."""
    return array.ravel().at[sites].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def subgraph(graph: FactorGraph, unary: Array, sites: Int[Array, "*period"]) -> FactorGraph:
    """The cliques that start at `sites`, with a new unary cost."""
    factors = tuple(eqx.tree_at(lambda f: f.weight, f, read(f.weight, sites)) for f in graph.factors)
    return FactorGraph(unary, factors, graph.num_sites)
