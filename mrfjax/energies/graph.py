"""The form in which solvers read an MRF: dense arrays, with masks and borders already applied.

Labellings may have further axes after the grid's, over which their costs are batched.
"""

import abc
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, Shape
from mrfjax.core.xla import unfused, unfused_on_cpu
from mrfjax.energies.factors import FORBIDDEN, HARD, Edges, Factor, typical
from mrfjax.energies.labelwise import cheapest, greater, lesser, pick

# Where most cliques cost next to nothing, a unit is this share of the few that can outweigh a unary cost.
_SHARE_OF_THE_FEW = 1 / 32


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
    colours: Int[Array, " N"] | None = None
    """If the cliques are listed, a colour for each site such that none holds a colour twice."""
    num_colours: int | None = eqx.field(static=True, default=None)
    """A fixed number of colours, into which those are folded for a loop that is to be differentiated."""

    @property
    def listed(self) -> bool:
        """Whether the cliques are lists of sites, and not shapes on the grid."""
        return any(factor.is_listed for factor in self.factors)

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
        sites = [(0,) * len(self.shape), *(site for factor in self.factors if not self.listed for site in factor.sites)]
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
        limit = jnp.where(unary > 0, HARD * unary, jnp.inf)
        for factor in self.factors:
            penalty = factor.typical_penalty(self.num_labels, limit)
            costs.append(typical(factor.weight * penalty, limit))
            potentials = factor.potentials(self.num_labels)
            greatest = jnp.fmax(greatest, jnp.abs(factor.weight).max() * (potentials.max() - potentials.min()))
        unit = functools.reduce(jnp.fmax, costs, jnp.minimum(greatest, unary) * _SHARE_OF_THE_FEW)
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
        """The costs whose sum is the energy. The labels extend past the grid's end by `reach`."""
        labels = grid.box(padded, [0] * len(self.shape), self.shape)
        own = pick(self.unary, labels)
        if self.dense:
            # Each pair is met from both of its sites.
            own += pick(self.dense_costs(self.one_hot(labels)), labels) / 2
        return self._joined(own, lambda factor: factor.costs(padded))

    def _joined(self, of_sites: Array, of_cliques: Callable[[Factor], Array]) -> Array:
        """On a grid, each position's terms are added. Listed cliques' terms follow those of the sites."""
        terms = map(of_cliques, self.factors)
        return jnp.concatenate([of_sites, *terms]) if self.listed else sum(terms, of_sites)

    def one_hot(self, labels: Int[Array, "*grid"]) -> Float[Array, "K *grid"]:
        return jax.nn.one_hot(labels, self.num_labels, axis=0, dtype=jnp.float32)

    def dense_costs(self, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        inside = jnp.where(self.inside[None], probabilities, 0)
        return jnp.where(self.inside[None], sum(term.expected_costs(inside) for term in self.dense), 0)

    def bounded_costs(self, labels: Int[Array, "*grid"]) -> Float[Array, "*grid"]:
        """`costs` of one labelling, with `FORBIDDEN` for infinity."""
        padded = grid.pad(labels, [0] * len(self.shape), self.reach)
        return unfused(
            lambda: self._joined(pick(self.unary, labels), lambda f: lesser(jnp.float32(FORBIDDEN), f.costs(padded)))
        )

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
        above = costs - self._joined(jnp.zeros(self.shape, jnp.float32), lambda f: f.least_costs(self.num_labels))
        above = unfused(lambda: greater(above, 0))
        # A float's bits grow as its logarithm, and cost nothing to read.
        bits = lax.bitcast_convert_type(above, jnp.int32).astype(jnp.float32).sum()
        mean = (bits / jnp.maximum(jnp.sign(above).sum(), 1)).astype(jnp.int32)
        return lesser(above, HARD * lax.bitcast_convert_type(mean, jnp.float32)).sum()

    def energies(self, padded: Int[Array, "..."]) -> Array:
        """The sum of `costs` over the grid, for a batch of labellings."""
        costs = unfused_on_cpu(FactorGraph.costs, self, padded)
        return costs.reshape(-1, *costs.shape[len(self.shape) :]).sum(0)

    def __call__(self, labels: Int[Array, "*grid"]) -> Float[Array, ""]:
        return unfused(FactorGraph.costs, self, grid.pad(labels, [0] * len(self.shape), self.reach)).sum()
