"""The terms of a prior: tables, and factors that apply a potential to a set of cliques."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, trailing
from mrfjax.core.values import as_float, as_pytree
from mrfjax.energies.incidence import Incidence, Members, Shifts
from mrfjax.energies.labelwise import lesser

FORBIDDEN = 1e30
"""Stands in for a clique's infinite cost, so that a site can still prefer to break fewer constraints."""

HARD = 1e4
"""A cost this many times the usual ones is a hard constraint in all but name, and sets no scale."""

# The labellings of a clique that are tried for its range of costs: all, up to this many.
_TRIALS = 4096


@jax.custom_jvp
def weighted(weight: Array, cost: Array) -> Array:
    """`weight * cost`, with zero times infinity taken as zero."""
    product = weight * cost
    return jnp.where(((weight == 0) | (cost == 0)) & jnp.isnan(product), 0, product)


@weighted.defjvp
def _weighted_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """A hard constraint stays as it is under any small change, so it adds nothing to a gradient."""
    weight, cost = (jnp.where(jnp.isinf(each), 0, each) for each in primals)
    return weighted(*primals), tangents[0] * cost + weight * tangents[1]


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
    """A potential that lists its values: an axis of labels for each site, then one of cliques if each has its own.

    Labels more than `band` apart all cost the table's maximum, and `band` is None if there is no such
    structure. A `band` of zero also promises a zero diagonal, as in the Potts model. A `linear` table is
    proportional to the distance between the labels, up to its maximum.
    """

    values: Float[Array, "K K *cliques"]
    band: int | None = eqx.field(static=True, default=None)
    linear: bool = eqx.field(static=True, default=False)
    arity: int = eqx.field(static=True, default=2)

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

    @staticmethod
    def for_each(values: Array, num_labels: int, count: int, arity: int) -> "Table":
        """From a user's one table, or `count` tables along a first axis."""
        shape = (num_labels,) * arity
        if values.shape not in (shape, (count, *shape)):
            raise ValueError(
                f"{num_labels} labels need a table of shape {shape} or {(count, *shape)}, not {values.shape}"
            )
        return Table(values if values.ndim == arity else jnp.moveaxis(values, 0, -1), arity=arity)

    def __call__(self, *labels: Array) -> Array:
        """If each clique has its own table, the labels lead with the axis of cliques."""
        if self.band == 0:
            return jnp.where(labels[0] == labels[1], 0, self.values[0, -1])
        if self.linear:
            distance = jnp.abs(labels[0].astype(jnp.float32) - labels[1].astype(jnp.float32))
            return lesser(distance * self.values[0, 1], self.values[0, -1])
        index = functools.reduce(lambda high, low: high * len(self.values) + low, (x.astype(jnp.int32) for x in labels))
        if self.values.ndim > self.arity:
            count = self.values.shape[-1]
            index = index * count + trailing(jnp.arange(count, dtype=jnp.int32), index.ndim)
        return jnp.take(self.values.ravel(), index, mode="clip")

    @property
    def structured(self) -> bool:
        return self.band is not None or self.linear

    def with_values(self, values: Array) -> "Table":
        """Other values of the same structure."""
        return Table(values, self.band, self.linear, self.arity)

    def transposed(self) -> "Table":
        return self.with_values(self.values.swapaxes(0, 1))


class Factor(eqx.Module):
    """Cliques of one size, each costing `weight * potential(labels at its sites)`.

    The weight is zero where a clique leaves the mask.
    """

    incidence: Incidence
    weight: Float[Array, "*cliques"]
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

    @staticmethod
    def listed(
        sites: Int[Array, "F n"], weight: ArrayLike, potential: Callable[..., Array], mask: Bool[Array, " N"]
    ) -> "Factor":
        """A factor on any graph, from each clique's sites, and a weight that is one number or one for each."""
        members, weight = Members(sites.T, len(mask)), as_float(weight)
        if weight.shape not in ((), sites.shape[:1]):
            raise ValueError(
                f"{len(sites)} cliques need one weight or as many, but the weights have shape {weight.shape}"
            )
        inside = functools.reduce(jnp.logical_and, members.at_sites(mask))
        return Factor(members, jnp.where(inside, weight, 0), as_pytree(potential))

    @property
    def is_listed(self) -> bool:
        """Whether the cliques are lists of sites, and not a shape on the grid."""
        return isinstance(self.incidence, Members)

    @property
    def is_unary(self) -> bool:
        """Whether it lists single sites, which belong with the unary costs so that pairwise solvers take them."""
        return self.is_listed and len(self.incidence) == 1

    def as_unary(self, num_labels: int) -> Float[Array, "K N"]:
        """The costs of single sites, or NaN if one is out of range."""
        assert isinstance(self.incidence, Members)
        costs = jnp.stack([self.costs_of([jnp.full(self.weight.shape, label)]) for label in range(num_labels)])
        return jnp.where(self.incidence.is_faulty(), jnp.nan, self.incidence.to_site(costs, 0, lead=1))

    def as_list(self) -> "Factor":
        """The same cliques of a chain, to stand beside others that are listed."""
        if self.is_listed:
            return self
        steps, size = np.array(self.sites, np.int32), len(self.weight)
        count = max(size - int(steps.max()), 0)
        members = Members(jnp.arange(count, dtype=jnp.int32)[None] + steps, size)
        return dataclasses.replace(self, incidence=members, weight=self.weight[:count])

    @property
    def sites(self) -> tuple[Offset, ...]:
        """For kernels that work on grids alone."""
        assert isinstance(self.incidence, Shifts)
        return self.incidence.offsets

    def tabulated(self, num_labels: int) -> "Factor":
        """`Edges`, which every solver takes, if the clique is a pair."""
        if len(self.incidence) != 2:
            return self
        table = self.potential
        if not isinstance(table, Table):
            table = Table(jnp.asarray(table(*jnp.indices((num_labels, num_labels))), jnp.float32))
        return Edges(self.incidence, self.weight, table)

    def costs(self, padded: Int[Array, "..."]) -> Array:
        """Each clique's cost. On a grid, the labels extend past its end by the clique's reach."""
        if isinstance(self.incidence, Members):
            return self.costs_of(self.incidence.at_sites(padded))
        return self.costs_of([grid.box(padded, site, self.weight.shape) for site in self.sites])

    def costs_of(self, labels: Sequence[Array]) -> Array:
        """Each clique's cost, from the labels at each of its places."""
        return weighted(trailing(self.weight, labels[0].ndim), self._potential_of(labels))

    def _potential_of(self, labels: Sequence[Array]) -> Array:
        # Solvers keep labels in bytes, on which the arithmetic of a user's potential would wrap round.
        return self.potential(*(labels if isinstance(self.potential, Table) else (x.astype(jnp.int32) for x in labels)))

    def potentials(self, num_labels: int) -> Float[Array, "labellings *cliques"]:
        """The potential of every labelling of a clique or, if they are too many, of the uniform and some others."""
        if isinstance(self.potential, Table):
            return self.potential.values.reshape(-1, *self.potential.values.shape[self.potential.arity :])
        size = len(self.incidence)
        if num_labels**size <= _TRIALS:
            labels = np.indices([num_labels] * size).reshape(size, -1)
        else:
            labels = np.random.default_rng(0).integers(num_labels, size=(size, _TRIALS))
            labels[:, :num_labels] = np.arange(min(num_labels, _TRIALS))
        return jnp.asarray(self._potential_of(list(jnp.asarray(labels))), jnp.float32)

    def least_costs(self, num_labels: int) -> Array:
        """The least that each clique can cost."""
        potentials = self.potentials(num_labels)
        return weighted(self.weight, jnp.where(self.weight < 0, potentials.max(0), potentials.min(0)))

    def typical_penalty(self, num_labels: int, limit: ArrayLike) -> Float[Array, ""]:
        """The typical potential above the least, of those that a typical weight keeps below `limit`."""
        potentials = self.potentials(num_labels)
        if isinstance(self.potential, Table) and self.potential.band == 0:
            return typical(potentials.max())
        return typical(potentials - potentials.min(0, keepdims=True), limit / typical(self.weight, limit))

    def lowered(self) -> tuple["Factor", ArrayLike]:
        """The factor with a least entry of zero in each table, and the constant that this leaves out."""
        if not isinstance(self.potential, Table):
            return self, 0
        values = self.potential.values
        floor = values.min(tuple(range(self.potential.arity)))
        table = self.potential.with_values(values - jnp.broadcast_to(floor, values.shape))
        constant = weighted(self.weight if floor.ndim else self.weight.sum(), floor).sum()
        return dataclasses.replace(self, potential=table), jnp.where(floor.any(), constant, 0)


class Edges(Factor):
    """A factor of two sites."""

    potential: Table

    @property
    def offset(self) -> Offset:
        """From the first site to the second."""
        return tuple(b - a for a, b in zip(*self.sites, strict=True))

    def ends(self) -> list[tuple[Offset, Array, Table]]:
        """On a grid, from either end of the edges: where the other end is, the weight, and the table from this side."""
        back = tuple(-step for step in self.offset)
        weights = [grid.shift(self.weight, [-step for step in site]) for site in self.sites]
        return [(self.offset, weights[0], self.potential), (back, weights[1], self.potential.transposed())]
