"""The form in which solvers read an MRF: dense arrays, with masks and borders already applied.

Labellings may have further axes after the grid's, over which their costs are batched.
"""

import functools
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, Shape, trailing
from mrfjax.core.values import as_float, as_pytree
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import cheapest, label_dtype, pick


def weighted(weight: Array, cost: Array) -> Array:
    """`weight * cost`, with zero times infinity taken as zero."""
    product = weight * cost
    return jnp.where(((weight == 0) | (cost == 0)) & jnp.isnan(product), 0, product)


def typical(values: Array) -> Float[Array, ""]:
    """The upper quartile of the sizes that are neither zero nor infinite, or zero if there are none."""

    def size(values: Array) -> Array:
        return jnp.where(jnp.isfinite(values), jnp.abs(values), 0)

    if values.size <= 1:
        return size(values).sum()
    strides = [length // round(256 ** (1 / values.ndim)) | 1 for length in values.shape]
    sample = jnp.sort(size(lax.slice(values, [0] * values.ndim, values.shape, strides)).ravel())
    count = jnp.count_nonzero(sample)
    return lax.cond(count > 0, lambda: sample[-1 - count // 4], lambda: size(values).max())


class Table(eqx.Module):
    """The potential of an edge.

    Labels more than `band` apart all cost the table's maximum, and `band` is None if there is no such
    structure. A `band` of zero also promises a zero diagonal, as in the Potts model. A `linear` table is
    proportional to the distance between the labels, up to its maximum.
    """

    values: Float[Array, "K K"]
    band: int | None = eqx.field(static=True, default=None)
    linear: bool = eqx.field(static=True, default=False)

    @staticmethod
    def of(values: np.ndarray) -> "Table":
        """A table with whatever structure these values have."""
        distances = np.abs(np.subtract.outer(*[np.arange(len(values))] * 2))
        band = int(distances[values != values.max()].max(initial=0))
        if band == 0 and values.diagonal().any():
            band = 1
        linear = band > 0 and 0 < values[0, -1] < np.inf and np.isfinite(values).all()
        linear = linear and np.allclose(values, np.minimum(distances * values[0, 1], values.max()), 1e-6, 0)
        return Table(as_float(values), band if band == 0 or band < len(values) - 1 else None, bool(linear))

    def __call__(self, first: Array, second: Array) -> Array:
        if self.band == 0:
            return jnp.where(first == second, 0, self.values[0, -1])
        index = first.astype(jnp.int32) * len(self.values) + second.astype(jnp.int32)
        return jnp.take(self.values.ravel(), index, mode="clip")

    @property
    def structured(self) -> bool:
        return self.band is not None or self.linear

    def with_values(self, values: Array) -> "Table":
        """Other values of the same structure."""
        return Table(values, self.band, self.linear)

    def transposed(self) -> "Table":
        return self.with_values(self.values.T)


class Factor(eqx.Module):
    """One shape of clique at every position `p`, costing `weight[p] * potential(labels at p + sites)`.

    The sites' least coordinate on each axis is zero. The weight is zero where the clique leaves the mask.
    """

    sites: tuple[Offset, ...] = eqx.field(static=True)
    weight: Float[Array, "*grid"]
    potential: Callable[..., Array]
    typical_weight: Float[Array, ""]
    greatest_weight: Float[Array, ""]

    @staticmethod
    def place(
        offsets: tuple[Offset, ...],
        weight: ArrayLike,
        potential: Callable[..., Array],
        mask: Bool[Array, "*grid"],
    ) -> "Factor":
        """A factor from a weight that is one number, or one for each position at which the clique fits.

        `potential` takes an array of labels for each offset, and gives their costs elementwise.
        """
        corner, weight = np.min(offsets, axis=0), as_float(weight)
        sites = tuple(tuple(site) for site in (np.array(offsets) - corner).tolist())
        fits = tuple(np.maximum(np.array(mask.shape) - np.max(sites, axis=0), 0).tolist())
        if weight.shape not in ((), fits):
            raise ValueError(
                f"the weights of cliques {offsets} on a grid of shape {mask.shape} must have shape {fits}, "
                f"but have {weight.shape}"
            )
        inside = functools.reduce(jnp.logical_and, (grid.shift(mask, site, False) for site in sites))
        sizes = typical(weight), jnp.abs(weight).max(initial=0)
        if weight.shape:
            weight = grid.pad(weight, [0] * mask.ndim, np.subtract(mask.shape, fits))
        return Factor(sites, jnp.where(inside, weight, 0), as_pytree(potential), *sizes)

    def tabulated(self, num_labels: int) -> "Factor":
        """`Edges`, which every solver takes, if the clique is a pair."""
        if len(self.sites) != 2:
            return self
        table = self.potential
        if not isinstance(table, Table):
            table = Table(jnp.asarray(table(*jnp.indices((num_labels, num_labels))), jnp.float32))
        return Edges(self.sites, self.weight, table, self.typical_weight, self.greatest_weight)

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """The cost at each position, from labels that extend past the grid's end by the clique's reach."""
        labels = [grid.box(padded, site, self.weight.shape) for site in self.sites]
        return weighted(trailing(self.weight, padded.ndim), self.potential(*labels))

    def penalties(self, num_labels: int) -> Array:
        """The potential of some labellings of the clique, less the least of them."""
        labels = np.random.default_rng(0).integers(num_labels, size=(len(self.sites), 64))
        labels[:, :8] = labels[0, :8]
        costs = self.potential(*jnp.asarray(labels, label_dtype(num_labels)))
        return costs - costs.min()

    def typical_cost(self, num_labels: int) -> Float[Array, ""]:
        return self.typical_weight * typical(self.penalties(num_labels))


class Edges(Factor):
    """A factor of two sites."""

    potential: Table

    @property
    def offset(self) -> Offset:
        """From the first site to the second."""
        return tuple(b - a for a, b in zip(*self.sites, strict=True))

    def penalties(self, num_labels: int) -> Array:
        values = self.potential.values
        return values[0, -1] if self.potential.band == 0 else values - values.min()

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
    inside: Bool[Array, "*grid"]
    mesh: Mesh | None = eqx.field(static=True, default=None)
    """The devices that a solver should use."""

    @property
    def num_sites(self) -> Int[Array, ""]:
        return self.inside.sum(dtype=jnp.int32)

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

    @property
    def unit(self) -> Float[Array, ""]:
        """The typical cost of the strongest clique. Settings in this unit suit an energy of any scale."""
        unit, greatest, unary = jnp.float32(0), jnp.float32(0), typical(self.unary)
        for factor in self.factors:
            unit = jnp.fmax(unit, factor.typical_cost(self.num_labels))
            greatest = jnp.fmax(greatest, factor.greatest_weight * factor.penalties(self.num_labels).max())
        # Where most cliques cost next to nothing, the few that can outweigh a unary cost set the scale.
        unit = jnp.maximum(unit, jnp.minimum(greatest, unary) / 32)
        return jnp.where(unit > 0, unit, jnp.maximum(unary, 1e-30))

    @property
    def coupling(self) -> Float[Array, ""]:
        """About the temperature at which the priors start to order the labels: in 2-D, a Potts prior's weight."""
        total = sum(factor.typical_cost(self.num_labels) for factor in self.factors)
        return jnp.maximum(total / 2, self.unit)

    def favourites(self) -> Int[Array, "*grid"]:
        """The labelling that ignores the priors."""
        return cheapest(lambda label: self.unary[label], self.num_labels)[0]

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """Every term's cost, at its position. The labels extend past the grid's end by `reach`."""
        unary = pick(self.unary, grid.box(padded, [0] * len(self.shape), self.shape))
        return sum((factor.costs(padded) for factor in self.factors), unary)

    def energies(self, padded: Int[Array, "..."]) -> Array:
        """The sum of `costs` over the grid, for a batch of labellings."""
        costs = unfused(FactorGraph.costs, self, padded)
        return costs.reshape(-1, *costs.shape[len(self.shape) :]).sum(0)

    def __call__(self, labels: Int[Array, "*grid"]) -> Float[Array, ""]:
        return unfused(FactorGraph.costs, self, grid.pad(labels, [0] * len(self.shape), self.reach)).sum()
