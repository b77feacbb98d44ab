"""EM's start: denoise the image, sample pairs of its sites, and search for the mixture that best explains them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann
from mrfjax.segmentation.em.algebra import dot, least_squares
from mrfjax.segmentation.em.bias import STEEPEST
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, Gaussians, weighted_covariances, weighted_means
from mrfjax.segmentation.em.inputs import FENCE, Inputs, pose
from mrfjax.segmentation.em.mixture import Sample
from mrfjax.segmentation.em.model import Design, Model, Problem, State, unless_given
from mrfjax.segmentation.em.pairs import sample_pairs, thinned
from mrfjax.segmentation.em.potts import Prior
from mrfjax.segmentation.em.search import search
from mrfjax.segmentation.em.sites import quantiles
from mrfjax.segmentation.em.wiener import Patches

# In sigmas: the filter's taper leaves steps of this size alone, so that it smears no thin class away.
_REACH = 6.0
# The regression on gradients takes Geman and McClure's weights, at this many median deviations.
_GRADIENT_SCALE, _REWEIGHTINGS = 2.5, 4


def first_state(inputs: Inputs, tolerance: float) -> tuple[Problem, Design, State, Float[Array, "K C C"]]:
    """The last result is the covariance of the pure sites, once they are denoised."""
    problem, values = pose(inputs)
    everywhere = np.ones(problem.sites.weight.shape, np.float32)
    patches = Patches.of(problem, values, problem.mask, np.float32(_REACH), everywhere)
    taps = patches.fit(everywhere, np.float32(0))
    denoised = patches.filtered(values, taps)
    design, model, probabilities, pure = _first_model(inputs, problem, denoised, patches.coarse_noise)
    return problem, design, State(model, values, probabilities, jnp.bool_(False), jnp.float32(tolerance)), pure


@jax.jit
def _first_model(inputs: Inputs, problem: Problem, denoised: Array, noise: Array) -> tuple[Design, Model, Array, Array]:
    design, sample, partners = sample_pairs(inputs, problem, denoised)
    degrees = design.basis.degrees
    means = given_means = jnp.asarray(problem.given.means)
    named = ~jnp.isnan(means).any(1)
    if inputs.names_classes:
        hints = inputs.hints(problem.mask).reshape(inputs.num_classes, -1)
        hinted = weighted_means(denoised.reshape(len(denoised), -1), hints, means)
        means, named = unless_given(hinted, means), named | (hints.max(1) > 0)

    gradient_field = _field_from_gradients(sample, partners)
    best = search(*thinned(sample, partners), noise, degrees, gradient_field, means, named, given_means)

    # Classes that nothing names take the remaining numbers, by ascending mean.
    ascending = jnp.argsort(jnp.where(named, jnp.inf, best.means[:, 0]))
    order = jnp.where(named, jnp.arange(len(named)), ascending[jnp.cumsum(~named) - 1])
    pure = jnp.broadcast_to(jnp.diag(best.variances), jnp.shape(problem.given.covariances))

    def classes(covariances: Array) -> Gaussians:
        return Gaussians(best.means[order], unless_given(covariances, problem.given.covariances))

    # EM knows no mixed sites, so they widen the class nearest to them.
    costs, values = best.costs(sample), best.bias.remove(sample.values, dot(best.bias.coefficients, sample.terms))
    nearest = boltzmann(classes(pure).distances(values) / 2) * (sample.weight * (1 - boltzmann(costs)[-1]))[None]
    spreads = weighted_covariances(values, nearest, best.means[order], shared=False) + jnp.diag(noise)[None]

    prior = Prior.first(inputs.num_classes, inputs.spacing)
    prior = prior._replace(weight=unless_given(prior.weight, problem.given.weight))
    class_costs = jnp.where(problem.given.whole_likelihood, 0, -jnp.log(best.shares[order]))
    mixture = Model(classes(pure), best.bias, prior._replace(class_costs=class_costs))
    probabilities = boltzmann(unfused(Model.unary, mixture, problem, design, denoised))
    model = Model(classes(spreads), best.bias, prior)
    return design, model, jnp.where(problem.mask[None], probabilities, 0), mixture.classes.covariances


def _field_from_gradients(sample: Sample, partners: Sample) -> Float[Array, "C B"]:
    """Within a class, the image changes as the field does, whatever the class. Steps between classes are outliers."""
    weights, count = partners.weight * sample.purity * partners.purity, len(sample.terms)

    def channel(values: Array, theirs: Array) -> Array:
        features = (partners.terms - sample.terms) * (1 + STEEPEST * jnp.clip(values + theirs, -FENCE, FENCE) / 2)[None]
        changes = theirs - values
        scale = _GRADIENT_SCALE * quantiles(jnp.abs(changes), weights * sample.lag[0], 0.5) + LEAST_VARIANCE

        def refit(_: int, fit: Array) -> Array:
            misses = (changes - dot(fit, features)) / scale
            return least_squares(features, changes, weights / (1 + misses**2) ** 2)

        return lax.fori_loop(0, _REWEIGHTINGS, refit, jnp.zeros(count, jnp.float32))

    return jax.vmap(channel)(sample.values, partners.values) if count else jnp.zeros((len(sample.values), 0))
