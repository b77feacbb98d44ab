"""What EM is given, and what it fits."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core.grid import trailing
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import dot
from mrfjax.segmentation.em.bias import Basis, Bias
from mrfjax.segmentation.em.gaussians import Gaussians
from mrfjax.segmentation.em.potts import Prior
from mrfjax.segmentation.em.sites import Sites


class Given(NamedTuple):
    """What the user has fixed, with NaN for the rest, so that every choice runs the same program."""

    means: Float[ArrayLike, "K C"]
    covariances: Float[ArrayLike, "K C C"]
    weight: Float[ArrayLike, ""]
    partial_volume: Float[ArrayLike, ""]

    @property
    def whole_likelihood(self) -> Bool[Array, ""]:
        return ~(jnp.isnan(self.means).any() | jnp.isnan(self.covariances).any())


def unless_given(fitted: ArrayLike, given: ArrayLike) -> Array:
    return jnp.where(jnp.isnan(given), fitted, given)


class Problem(NamedTuple):
    """What stays fixed through EM. In its standard units, `(value - centre) / scale`, common values span -2 to 2."""

    mask: Bool[Array, "*grid"]
    sites: Sites
    atlas_costs: Float[Array, "K *grid"] | None
    given: Given
    centre: Float[Array, " C"]
    scale: Float[Array, " C"]
    most_noise: Float[Array, " C"]
    """The most variance that the histogram allows the noise."""


class Design(NamedTuple):
    """The regression that gives the bias field."""

    basis: Basis
    terms: Float[Array, "B N"]
    """The basis at the sampled sites, and 0 above the degree that the user allows."""
    flatness: Float[Array, " N"]
    """Near 0 at an edge, where mixed classes would pass for bias."""


class Model(NamedTuple):
    classes: Gaussians
    bias: Bias
    prior: Prior

    def corrected(self, design: Design, values: Float[Array, "C *grid"]) -> Float[Array, "C *grid"]:
        return self.bias.remove(values, design.basis.on_grid(self.bias.coefficients))

    def corrected_sample(self, design: Design, observed: Float[Array, "C N"]) -> Float[Array, "C N"]:
        return self.bias.remove(observed, dot(self.bias.coefficients, design.terms))

    def unary(self, problem: Problem, design: Design, values: Float[Array, "C *grid"]) -> Float[Array, "K *grid"]:
        corrected = unfused(Model.corrected, self, design, values)
        costs = self.classes.costs(corrected, robust=jnp.isnan(problem.given.covariances).any())
        costs += trailing(self.prior.class_costs, costs.ndim)
        return costs if problem.atlas_costs is None else costs + problem.atlas_costs


class State(NamedTuple):
    """What EM carries from step to step."""

    model: Model
    values: Float[Array, "C *grid"]
    """The image, which is filtered if `partial_volume`."""
    probabilities: Float[Array, "K *grid"]
    partial_volume: Bool[Array, ""]
    tolerance: Float[Array, ""]
