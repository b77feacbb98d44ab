"""Priors on any graph: factors of several sites, and the edges of superpixels and meshes."""

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.grid import Shape, neighbourhood
from mrfjax.core.values import as_float
from mrfjax.energies.factors import Factor, Table
from mrfjax.energies.incidence import as_members, require_on_grid
from mrfjax.energies.mrf import Prior


class Hyperedges(Prior):
    """The sum over factors of `weight * table[labels at the factor's sites]`, for unary costs of shape (N, K).

    Args:
        tables: One table with an axis of K for each of a factor's n sites, or F such tables.
        sites: `(F, n)`, each factor's sites.
        weights: One number, or one for each factor.
    """

    tables: Float[Array, "..."]
    sites: Int[Array, "F n"]
    weights: Float[Array, "..."]

    def __init__(self, tables: ArrayLike, sites: ArrayLike, weights: ArrayLike = 1.0):
        self.tables, self.sites, self.weights = as_float(tables), as_members("sites", sites), as_float(weights)

    def check(self, shape: Shape) -> None:
        require_on_grid("sites", self.sites, shape)

    def factors(self, mask: Bool[Array, " N"], num_labels: int) -> list[Factor]:
        table = Table.for_each(self.tables, num_labels, *self.sites.shape)
        return [Factor.listed(self.sites, self.weights, table, mask)] if len(self.sites) else []


def superpixel_edges(regions: ArrayLike) -> tuple[Int[np.ndarray, "E 2"], Int[np.ndarray, " E"]]:
    """Each pair of regions that touch, and the faces that they share. A region's number is its site.

    `regions` has any number of axes. A negative number marks no region. This runs on the host.
    """
    regions, pairs = _whole_numbers("regions", regions), []
    for offset in neighbourhood(None, regions.ndim):
        rows = np.moveaxis(regions, offset.index(1), 0)
        touch = (rows[1:] != rows[:-1]) & (rows[1:] >= 0) & (rows[:-1] >= 0)
        pairs.append(np.stack([rows[:-1][touch], rows[1:][touch]], 1))
    return _distinct(np.concatenate(pairs))


def mesh_edges(triangles: ArrayLike) -> Int[np.ndarray, "E 2"]:
    """Each pair of vertices that a side of one of the `(T, 3)` triangles joins. This runs on the host."""
    triangles = _whole_numbers("triangles", triangles)
    if triangles.ndim != 2 or triangles.shape[1] != 3 or triangles.min(initial=0) < 0:
        raise ValueError(f"triangles must be rows of three vertex numbers from 0, but have shape {triangles.shape}")
    sides = triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    return _distinct(sides[sides[:, 0] != sides[:, 1]])[0]


def _whole_numbers(name: str, values: ArrayLike) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, but have dtype {values.dtype}")
    return values.astype(np.int64)


def _distinct(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unordered pairs, and how often each occurs. One key for each sorts ten times as fast as rows do."""
    base = pairs.max(initial=0) + 1
    keys, counts = np.unique(pairs.min(1) * base + pairs.max(1), return_counts=True)
    return np.stack(np.divmod(keys, base), 1), counts
