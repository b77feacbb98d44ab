"""The form in which solvers read an MRF: dense arrays, with masks and borders already applied.

Labellings may have further axes after the grid's, over which their costs are batched.
"""

import abc
import functools
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, Shape, trailing
from mrfjax.core.values import as_float, as_pytree
from mrfjax.core.xla import fold, unfused
from mrfjax.energies.incidence import Incidence, Shifts
from mrfjax.energies.labelwise import cheapest, greater, lesser, pick

FORBIDDEN = 1e30
"""Stands in for a clique's infinite cost, so that a site can still prefer to break fewer constraints."""

# A cost this many times the usual ones is a hard constraint in all but name, and sets no scale.
_HARD = 1e4
# The labellings of a clique that are tried for its range of costs: all, up to this many.
_TRIALS = 4096


def weighted(weight: Array, cost: Array) -> Array:
    """`weight * cost`, with zero times infinity taken as zero."""
    product = weight * cost
    return jnp.where(((weight == 0) | (cost == 0)) & jnp.isnan(product), 0, product)


def typical(values: Array, limit: ArrayLike = np.inf) -> Float[Array, ""]:
    """The upper quartile of the sizes above zero and below `limit`, or zero if there are none."""

    def size(values: Array) -> Array:
        return jnp.where(jnp.abs(values) < limit, jnp.abs(values), 0)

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
        if self.linear:
            distance = jnp.abs(first.astype(jnp.float32) - second.astype(jnp.float32))
            return lesser(distance * self.values[0, 1], self.values[0, -1])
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

    incidence: Incidence
    weight: Float[Array, "*grid"]
    potential: Callable[..., Array]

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
        if weight.shape:
            weight = grid.pad(weight, [0] * mask.ndim, np.subtract(mask.shape, fits))
        return Factor(Shifts(sites), jnp.where(inside, weight, 0), as_pytree(potential))

    @property
    def sites(self) -> tuple[Offset, ...]:
        """For kernels that work on grids alone."""
        assert isinstance(self.incidence, Shifts)
        return self.incidence.offsets

    def tabulated(self, num_labels: int) -> "Factor":
        """`Edges`, which every solver takes, if the clique is a pair."""
        if len(self.sites) != 2:
            return self
        table = self.potential
        if not isinstance(table, Table):
            table = Table(jnp.asarray(table(*jnp.indices((num_labels, num_labels))), jnp.float32))
        return Edges(self.incidence, self.weight, table)

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """The cost at each position, from labels that extend past the grid's end by the clique's reach."""
        labels = [grid.box(padded, site, self.weight.shape) for site in self.sites]
        return weighted(trailing(self.weight, padded.ndim), self._of(labels))

    def _of(self, labels: Sequence[Array]) -> Array:
        # Solvers keep labels in bytes, on which a potential's arithmetic would wrap round.
        return self.potential(*(label.astype(jnp.int32) for label in labels))

    def potentials(self, num_labels: int) -> Array:
        """The potential of every labelling of the clique or, if they are too many, of the uniform and some others."""
        size = len(self.incidence)
        if num_labels**size <= _TRIALS:
            labels = np.indices([num_labels] * size).reshape(size, -1)
        else:
            labels = np.random.default_rng(0).integers(num_labels, size=(size, _TRIALS))
            labels[:, :num_labels] = np.arange(min(num_labels, _TRIALS))
        return jnp.asarray(self._of(list(jnp.asarray(labels))), jnp.float32)

    def least_costs(self, num_labels: int) -> Array:
        """The least that each clique can cost."""
        potentials = self.potentials(num_labels)
        return weighted(self.weight, jnp.where(self.weight < 0, potentials.max(), potentials.min()))

    def typical_penalty(self, num_labels: int) -> Float[Array, ""]:
        potentials = self.potentials(num_labels)
        return typical(potentials - potentials.min())


class Edges(Factor):
    """A factor of two sites."""

    potential: Table

    @property
    def offset(self) -> Offset:
        """From the first site to the second."""
        return tuple(b - a for a, b in zip(*self.sites, strict=True))

    def _of(self, labels: Sequence[Array]) -> Array:
        return self.potential(*labels)

    def potentials(self, num_labels: int) -> Array:
        return self.potential.values

    def typical_penalty(self, num_labels: int) -> Float[Array, ""]:
        return (
            typical(self.potential.values[0, -1]) if self.potential.band == 0 else super().typical_penalty(num_labels)
        )

    def lowered(self) -> tuple["Edges", Float[Array, ""]]:
        """The edges with a least table entry of zero, and the constant that this leaves out."""
        floor = self.potential.values.min()
        table = self.potential.with_values(self.potential.values - floor)
        return Edges(self.incidence, self.weight, table), jnp.where(floor == 0, 0, floor * self.weight.sum())

    def ends(self) -> list[tuple[Offset, Array, Table]]:
        """From either end of the edges: where the other end is, the weight, and the table from this side."""
        back = tuple(-step for step in self.offset)
        weights = [grid.shift(self.weight, [-step for step in site]) for site in self.sites]
        return [(self.offset, weights[0], self.potential), (back, weights[1], self.potential.transposed())]


class DenseTerm(eqx.Module):
    """A symmetric cost on every pair of distinct sites, which only mean field can afford."""

    @abc.abstractmethod
    def expected_costs(self, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        """Each label's cost at each site when the others draw from `probabilities`, which are 0 outside the mask."""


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
    dense: tuple[DenseTerm, ...] = ()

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

    def _typical_costs(self) -> tuple[list[Array], Array]:
        """Each factor's typical cost, and a unit. Hard constraints count for neither, be they infinite or only huge."""
        unary, costs, greatest = typical(self.unary), [], jnp.float32(0)
        limit = jnp.where(unary > 0, _HARD * unary, jnp.inf)
        for factor in self.factors:
            penalty = factor.typical_penalty(self.num_labels)
            costs.append(typical(factor.weight * penalty, limit))
            potentials = factor.potentials(self.num_labels)
            greatest = jnp.fmax(greatest, jnp.abs(factor.weight).max() * (potentials.max() - potentials.min()))
        # Where most cliques cost next to nothing, the few that can outweigh a unary cost set the scale.
        unit = functools.reduce(jnp.fmax, costs, jnp.minimum(greatest, unary) / 32)
        return costs, jnp.where(unit > 0, unit, jnp.maximum(unary, 1e-30))

    @property
    def unit(self) -> Float[Array, ""]:
        """The typical cost of the strongest clique. Settings in this unit suit an energy of any scale."""
        return self._typical_costs()[1]

    @property
    def coupling(self) -> Float[Array, ""]:
        """About the temperature at which the priors start to order the labels: in 2-D, a Potts prior's weight."""
        costs, unit = self._typical_costs()
        return jnp.maximum(sum(costs) / 2, unit)

    def favourites(self) -> Int[Array, "*grid"]:
        """The labelling that ignores the priors."""
        return cheapest(lambda label: self.unary[label], self.num_labels)[0]

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """Every term's cost, at its position. The labels extend past the grid's end by `reach`."""
        labels = grid.box(padded, [0] * len(self.shape), self.shape)
        costs = sum((factor.costs(padded) for factor in self.factors), pick(self.unary, labels))
        # Each pair is met from both of its sites.
        return costs + pick(self.dense_costs(self.one_hot(labels)), labels) / 2 if self.dense else costs

    def one_hot(self, labels: Int[Array, "*grid"]) -> Float[Array, "K *grid"]:
        return jax.nn.one_hot(labels, self.num_labels, axis=0, dtype=jnp.float32)

    def dense_costs(self, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        inside = jnp.where(self.inside[None], probabilities, 0)
        return jnp.where(self.inside[None], sum(term.expected_costs(inside) for term in self.dense), 0)

    def bounded_costs(self, labels: Int[Array, "*grid"]) -> Float[Array, "*grid"]:
        """`costs` of one labelling, with `FORBIDDEN` for infinity."""

        def add(costs: Array, factor: Factor) -> Array:
            return costs + lesser(jnp.float32(FORBIDDEN), factor.costs(padded))

        padded = grid.pad(labels, [0] * len(self.shape), self.reach)
        return unfused(lambda: fold(add, self.factors, pick(self.unary, labels)))

    @staticmethod
    def total(costs: Float[Array, "*grid"]) -> Float[Array, ""]:
        """The energy, from `bounded_costs`."""
        energy = costs.sum()
        return jnp.where(energy >= FORBIDDEN, jnp.inf, energy)

    def scale(self, costs: Float[Array, "*grid"]) -> Float[Array, ""]:
        """What tolerances are fractions of: the sum of `bounded_costs` above each term's least.

        A few huge costs, which may be unavoidable, must not loosen a tolerance for the rest. So none counts for more
        than a multiple of their geometric mean.
        """
        above = costs - sum(factor.least_costs(self.num_labels) for factor in self.factors)
        above = unfused(lambda: greater(above, 0))
        # A float's bits grow as its logarithm, and cost nothing to read.
        bits = lax.bitcast_convert_type(above, jnp.int32).astype(jnp.float32).sum()
        mean = (bits / jnp.maximum(jnp.sign(above).sum(), 1)).astype(jnp.int32)
        return lesser(above, _HARD * lax.bitcast_convert_type(mean, jnp.float32)).sum()

    def energies(self, padded: Int[Array, "..."]) -> Array:
        """The sum of `costs` over the grid, for a batch of labellings."""
        costs = unfused(FactorGraph.costs, self, padded)
        return costs.reshape(-1, *costs.shape[len(self.shape) :]).sum(0)

    def __call__(self, labels: Int[Array, "*grid"]) -> Float[Array, ""]:
        return unfused(FactorGraph.costs, self, grid.pad(labels, [0] * len(self.shape), self.reach)).sum()
