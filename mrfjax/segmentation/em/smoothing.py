"""The Potts prior in EM: its mean-field posterior, and its weight by pseudo-likelihood.

Probabilities are 0 outside the mask, so no edge needs a weight of its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core import grid
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann
from mrfjax.segmentation.em.algebra import dot
from mrfjax.segmentation.em.sites import Sites

# Pseudo-likelihood grows without bound on clean images. At this sum over the axes, which is that of Wu and
# Chung's prior, a larger weight would only erase thin structures.
_MOST_COUPLING = 4.0
_NEWTON_STEPS = 4
_LONGEST_STEP = 0.25


class Smoothing(NamedTuple):
    """The cost of an edge between classes along the finest axis, each axis's share of it, and each class's cost."""

    weight: Float[Array, ""]
    closeness: Float[Array, " D"]
    class_costs: Float[Array, " K"]

    def sweep(
        self, unary: Float[Array, "K *grid"], mask: Bool[Array, "*grid"], probabilities: Float[Array, "K *grid"]
    ) -> Float[Array, "K *grid"]:
        """A mean-field update of the black sites, and then of the white."""
        offsets = grid.neighbourhood(None, mask.ndim)
        colours, _ = grid.colouring(mask.shape, [((0,) * mask.ndim, offset) for offset in offsets])
        colours = unfused(lambda: jnp.where(mask, colours, 2))

        def conditional(unary: Array, probabilities: Array) -> Array:
            for weight, offset in zip(self.weight * self.closeness, np.array(offsets), strict=True):
                unary -= weight * (grid.shift(probabilities, (0, *offset)) + grid.shift(probabilities, (0, *-offset)))
            return unary

        def visit(colour: Array, probabilities: Array) -> Array:
            costs = unfused(conditional, unary, probabilities)
            return jnp.where((colours == colour.astype(colours.dtype))[None], boltzmann(costs), probabilities)

        return lax.fori_loop(0, 2, visit, probabilities)

    def votes(self, neighbours: Float[Array, "K 2 D N"]) -> Float[Array, "K N"]:
        """How many of a site's neighbours have each class, counting distant ones for less."""
        return dot(self.closeness, neighbours[:, 0] + neighbours[:, 1])

    def prior(self, votes: Float[Array, "K N"]) -> Float[Array, "K N"]:
        """What the neighbours alone say of a site's class."""
        return boltzmann(self.class_costs[:, None] - self.weight * votes)

    def refit(
        self,
        sites: Sites,
        probabilities: Float[Array, "K N"],
        votes: Float[Array, "K N"],
        *,
        weight: ArrayLike,
        classes: ArrayLike,
    ) -> "Smoothing":
        """Raise the expected pseudo-likelihood through the weight and the classes' costs, where each is true."""

        def step(_: int, fit: Smoothing) -> Smoothing:
            found, foreseen = (dot(chances, sites.weight) + 0.5 for chances in (probabilities, fit.prior(votes)))
            costs = fit.class_costs - jnp.log(found / foreseen)
            fit = fit._replace(class_costs=jnp.where(classes, costs - costs.min(), 0))

            prior = fit.prior(votes)
            spread = votes - (prior * votes).sum(0, keepdims=True)
            gradient, curvature = sites.mean(probabilities * spread).sum(), sites.mean(prior * spread**2).sum()
            moved = fit.weight + jnp.clip(gradient / (curvature + 1e-9), -_LONGEST_STEP, _LONGEST_STEP)
            moved = jnp.clip(moved, 0, _MOST_COUPLING / fit.closeness.sum())
            return fit._replace(weight=jnp.where(weight, moved, fit.weight))

        return lax.fori_loop(0, _NEWTON_STEPS, step, self)


def neighbours(sites: Sites, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K 2 D N"]:
    """The probabilities after and before each site along each axis."""
    forward = np.eye(len(sites.shape), dtype=int)
    found = sites.around(probabilities, np.concatenate([forward, -forward]).tolist(), 0)
    return found.reshape(len(probabilities), 2, len(forward), -1)
