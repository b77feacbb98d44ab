"""What EM is given, what it fits, and its M step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core.grid import trailing
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import dot
from mrfjax.segmentation.em.bias import Basis, Bias
from mrfjax.segmentation.em.gaussians import Gaussians, weighted_covariances, weighted_means
from mrfjax.segmentation.em.sites import Sites
from mrfjax.segmentation.em.smoothing import Smoothing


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
    """What stays fixed through EM. Values and parameters are standardised: `(value - centre) / scale`."""

    mask: Bool[Array, "*grid"]
    sites: Sites
    basis: Basis
    prior: Float[Array, "K *grid"] | None
    """The costs from an atlas and from seeds."""
    given: Given
    centre: Float[Array, " C"]
    scale: Float[Array, " C"]
    flatness: Float[Array, " N"]
    """How much each sampled site has to say about the bias."""
    steepest: Float[Array, " C"]
    """The bias's slope if its origin is the least value."""


class Model(NamedTuple):
    classes: Gaussians
    bias: Bias
    smoothing: Smoothing

    def corrected(self, problem: Problem, observed: Float[Array, "C N"]) -> Float[Array, "C N"]:
        return self.bias.remove(observed, dot(self.bias.coefficients, problem.basis.at_sites))

    def field(self, problem: Problem) -> Float[Array, "C *grid"]:
        return problem.basis.on_grid(self.bias.coefficients)

    def unary(self, problem: Problem, values: Float[Array, "C *grid"]) -> Float[Array, "K *grid"]:
        corrected = unfused(Bias.remove, self.bias, values, self.field(problem))
        costs = self.classes.costs(corrected, self.classes.whitening())
        costs += trailing(self.smoothing.class_costs, costs.ndim)
        return costs if problem.prior is None else costs + problem.prior

    def refit(
        self,
        problem: Problem,
        observed: Float[Array, "C N"],
        memberships: Float[Array, "K N"],
        *,
        shared: ArrayLike,
        settled: ArrayLike = True,
    ) -> "Model":
        """The means, covariances and bias that best explain the sites' values."""
        weights = memberships * problem.sites.weight[None]
        values = self.corrected(problem, observed)
        given = problem.given
        means = unless_given(weighted_means(values, weights, self.classes.means), given.means)
        covariances = unless_given(weighted_covariances(values, weights, means, shared), given.covariances)

        # Where classes are finely mixed, their values would pass for bias. Soft memberships would also
        # pull each region's share of the classes towards the whole image's.
        sharpened = (memberships / jnp.maximum(memberships.sum(0, keepdims=True), 1e-30)) ** 4
        weights = sharpened * (problem.flatness * weights.sum(0))[None]
        plateaus = unless_given(weighted_means(values, weights, means), given.means)
        shares = weights.sum(1) / jnp.maximum(weights.sum(), 1e-30)
        variances = dot(shares, jnp.diagonal(covariances, axis1=1, axis2=2))
        bias = lax.cond(
            problem.basis.limit > 0,
            lambda: self.bias.refit(problem.basis, observed, plateaus, weights, variances, problem.steepest, settled),
            lambda: Bias(0 * self.bias.coefficients, self.bias.slope),
        )
        return Model(Gaussians(means, covariances), bias, self.smoothing)


class State(NamedTuple):
    """What EM carries from step to step."""

    model: Model
    values: Float[Array, "C *grid"]
    probabilities: Float[Array, "K *grid"]
    second_stage: Bool[Array, ""]
    partial_volume: Bool[Array, ""]
