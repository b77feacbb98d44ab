"""EM's Potts prior as a factor graph, and its parameters by pseudo-likelihood (Besag, 1975)."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.energies.conditional import expected_costs
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import boltzmann, total
from mrfjax.energies.pairwise import Potts
from mrfjax.segmentation.em.algebra import dot, ratio
from mrfjax.segmentation.em.sites import Sites

# Couplings are sums of the weights along the axes. Pseudo-likelihood grows without bound on clean images. Past the
# coupling of Wu and Chung's prior, a larger one would only erase thin structures. EM starts half way.
_MOST_COUPLING = 4.0
_FIRST_COUPLING = _MOST_COUPLING / 2
# Newton's method overshoots where the pseudo-likelihood is flat, so it takes a few short steps.
_NEWTON_STEPS, _LONGEST_STEP = 4, 0.25


class Prior(NamedTuple):
    """The cost of an edge between classes along the finest axis, and what each site of a class costs."""

    weight: Float[Array, ""]
    class_costs: Float[Array, " K"]
    spacing: Float[Array, " D"]

    @staticmethod
    def first(num_classes: int, spacing: Float[Array, " D"]) -> "Prior":
        prior = Prior(jnp.float32(1), jnp.zeros(num_classes, jnp.float32), spacing)
        return prior._replace(weight=_FIRST_COUPLING / prior.coupling_per_weight)

    @property
    def coupling_per_weight(self) -> Float[Array, ""]:
        return (self.spacing.min() / self.spacing).sum()

    @property
    def edges(self) -> Potts:
        return Potts(self.weight, spacing=self.spacing)

    def graph(self, unary: Float[Array, "K *grid"], mask: Bool[Array, "*grid"]) -> FactorGraph:
        """For mean field, on probabilities that are 0 outside the mask. Each axis then needs only one weight."""
        cell = jnp.ones((2,) * mask.ndim, bool)
        factors = [factor.tabulated(len(unary)) for factor in self.edges.factors(cell, len(unary))]
        return FactorGraph(unary, tuple(eqx.tree_at(lambda f: f.weight, f, f.weight.max()) for f in factors), mask)

    def agreement(self, probabilities: Float[Array, "K *grid"], mask: Bool[Array, "*grid"]) -> Float[Array, "K *grid"]:
        """The share of each site's neighbours that have each class, counting distant ones for less."""
        unit = self._replace(weight=1 / (2 * self.coupling_per_weight))
        return 1 - expected_costs(unit.graph(jnp.zeros_like(probabilities), mask), probabilities)

    def conditional(self, agreement: Float[Array, "K N"]) -> Float[Array, "K N"]:
        """What the neighbours alone say of a site's class."""
        return boltzmann(self.class_costs[:, None] - 2 * self.coupling_per_weight * self.weight * agreement)

    def refit(
        self,
        sites: Sites,
        probabilities: Float[Array, "K N"],
        agreement: Float[Array, "K N"],
        *,
        weight: ArrayLike,
        class_costs: ArrayLike,
    ) -> "Prior":
        """Raise the expected pseudo-likelihood through the weight and the classes' costs, where each is true."""
        votes = 2 * self.coupling_per_weight * agreement

        def step(_: int, fit: Prior) -> Prior:
            # Half a site for each class is Jeffreys's prior.
            found, expected = (dot(each, sites.weight) + 0.5 for each in (probabilities, fit.conditional(agreement)))
            costs = fit.class_costs - jnp.log(found / expected)
            fit = fit._replace(class_costs=jnp.where(class_costs, costs - costs.min(), 0))

            conditional = fit.conditional(agreement)
            spread = votes - total(conditional * votes)[None]
            gradient, curvature = sites.mean(probabilities * spread).sum(), sites.mean(conditional * spread**2).sum()
            moved = fit.weight + jnp.clip(ratio(gradient, curvature), -_LONGEST_STEP, _LONGEST_STEP)
            moved = jnp.clip(moved, 0, _MOST_COUPLING / fit.coupling_per_weight)
            return fit._replace(weight=jnp.where(weight, moved, fit.weight))

        return lax.fori_loop(0, _NEWTON_STEPS, step, self)
