"""The form in which solvers read an MRF: dense arrays, with masks and borders already applied.

Labellings may have further axes after the grid's, over which their costs are batched.
"""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mrfjax import grid
from mrfjax.fusion import apart
from mrfjax.grid import Offset, Shape

UNROLLED_LABELS = 16
"""Up to this many labels, a chain of selects is faster than a gather or a reduction."""


def label_dtype(num_labels: int) -> np.dtype:
    """The narrow type in which solvers keep labels."""
    return np.dtype(np.uint8 if num_labels <= 256 else np.int32)


def trailing(array: Array, ndim: int) -> Array:
    """`array` with axes of length one added at the end, up to `ndim`."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def weighted(weight: Array, cost: Array) -> Array:
    """`weight * cost`, with zero times infinity taken as zero."""
    return jnp.where((weight == 0) | (cost == 0), 0, weight * cost)


def pick(costs: Float[Array, "K *grid"], labels: Int[Array, "..."]) -> Array:
    """The cost of each site's label."""
    costs = trailing(costs, labels.ndim + 1)
    if len(costs) > UNROLLED_LABELS:
        return jnp.take_along_axis(costs, labels[None].astype(jnp.int32), axis=0, mode="clip")[0]
    picked = jnp.broadcast_to(costs[0], labels.shape)
    for label in range(1, len(costs)):
        picked = jnp.where(labels == label, costs[label], picked)
    return picked


def cheapest(cost_of: Callable[[Array], Array], num_labels: int) -> tuple[Array, Array]:
    """Each site's first label of least `cost_of(label)`, and that cost."""
    dtype = label_dtype(num_labels)
    least = cost_of(jnp.zeros((), dtype))

    def compare(best: tuple[Array, Array], label: Array) -> tuple[Array, Array]:
        cost = cost_of(label)
        return jnp.where(cost < best[1], label, best[0]), jnp.where(cost < best[1], cost, best[1])

    best = jnp.zeros(least.shape, dtype), least
    rest = np.arange(1, num_labels, dtype=dtype)
    if num_labels <= UNROLLED_LABELS:
        return functools.reduce(compare, rest, best)
    return jax.lax.scan(lambda best, label: (compare(best, label), None), best, rest)[0]


class Table(eqx.Module):
    """The potential of an edge.

    Labels more than `band` apart all cost the table's maximum, and `band` is None if there is no such
    structure. A `band` of zero also promises a zero diagonal, as in the Potts model.
    """

    values: Float[Array, "K K"]
    band: int | None = eqx.field(static=True)

    def __call__(self, first: Array, second: Array) -> Array:
        if self.band == 0:
            return jnp.where(first == second, 0, self.values[0, -1])
        index = first.astype(jnp.int32) * len(self.values) + second.astype(jnp.int32)
        return jnp.take(self.values.ravel(), index, mode="clip")

    def transposed(self) -> "Table":
        return Table(self.values.T, self.band)


class Factor(eqx.Module):
    """One shape of clique at every position `p`, costing `weight[p] * potential(labels at p + sites)`.

    The sites' least coordinate on each axis is zero. The weight is zero where the clique leaves the mask.
    """

    sites: tuple[Offset, ...] = eqx.field(static=True)
    weight: Float[Array, "*grid"]
    potential: Callable[..., Array]

    @staticmethod
    def place(
        offsets: tuple[Offset, ...], weight: Array, potential: Callable[..., Array], mask: Bool[Array, "*grid"]
    ) -> "Factor":
        """A factor from a weight that is one number, or one for each position at which the clique fits."""
        corner = np.min(offsets, axis=0)
        sites = tuple(tuple(site) for site in (np.array(offsets) - corner).tolist())
        fits = tuple(np.maximum(np.array(mask.shape) - np.max(sites, axis=0), 0).tolist())
        if weight.shape not in ((), fits):
            raise ValueError(
                f"the weights of cliques {offsets} on a grid of shape {mask.shape} must have shape {fits}, "
                f"but have {weight.shape}"
            )
        inside = functools.reduce(jnp.logical_and, (grid.shift(mask, site, False) for site in sites))
        if weight.shape:
            weight = grid.pad(weight, [0] * mask.ndim, np.subtract(mask.shape, fits))
        kind = Edges if isinstance(potential, Table) else Factor
        return kind(sites, jnp.where(inside, weight, 0), potential)

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """The cost at each position, from labels that extend past the grid's end by the clique's reach."""
        labels = [grid.box(padded, site, self.weight.shape) for site in self.sites]
        return weighted(trailing(self.weight, padded.ndim), self.potential(*labels))


class Edges(Factor):
    """A factor of two sites."""

    potential: Table

    @property
    def offset(self) -> Offset:
        """From the first site to the second."""
        return tuple(b - a for a, b in zip(*self.sites, strict=True))

    def ends(self) -> list[tuple[Offset, Array, Table]]:
        """From either end of the edges: where the other end is, the weight, and the table from this side."""
        back = tuple(-step for step in self.offset)
        weights = [grid.shift(self.weight, [-step for step in site]) for site in self.sites]
        return [(self.offset, weights[0], self.potential), (back, weights[1], self.potential.transposed())]


class FactorGraph(eqx.Module):
    """An MRF's energy, less a constant.

    Each site's least unary cost is zero, so that float32 resolves small differences between labellings.
    Outside the mask, only label 0 has a finite cost.
    """

    unary: Float[Array, "K *grid"]
    factors: tuple[Factor, ...]
    num_sites: Int[Array, ""]

    @property
    def shape(self) -> Shape:
        return self.unary.shape[1:]

    @property
    def num_labels(self) -> int:
        return len(self.unary)

    @property
    def reach(self) -> Offset:
        """How far a clique extends along each axis."""
        sites = [(0,) * len(self.shape), *(site for factor in self.factors for site in factor.sites)]
        return tuple(np.max(sites, axis=0).tolist())

    @property
    def edges(self) -> list[Edges]:
        return [factor for factor in self.factors if isinstance(factor, Edges)]

    @property
    def allowed(self) -> Bool[Array, "K *grid"]:
        return self.unary < jnp.inf

    def favourites(self) -> Int[Array, "*grid"]:
        """The labelling that ignores the priors."""
        return cheapest(lambda label: self.unary[label], self.num_labels)[0]

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """Every term's cost, at its position. The labels extend past the grid's end by `reach`."""
        unary = pick(self.unary, grid.box(padded, [0] * len(self.shape), self.shape))
        return sum((factor.costs(padded) for factor in self.factors), unary)

    def energies(self, padded: Int[Array, "..."]) -> Array:
        """The sum of `costs` over the grid."""
        costs = apart(FactorGraph.costs, self, padded)
        return costs.reshape(-1, *costs.shape[len(self.shape) :]).sum(0)

    def __call__(self, labels: Int[Array, "*grid"]) -> Float[Array, ""]:
        return self.energies(grid.pad(labels, [0] * len(self.shape), self.reach))
