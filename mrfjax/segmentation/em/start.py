"""EM's start: denoise the image, sample pairs of its sites, and search for the mixture that best explains them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core import grid
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann, total
from mrfjax.segmentation.em.algebra import dot, least_squares, ratio
from mrfjax.segmentation.em.bias import STEEPEST, Basis
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, Gaussians, weighted_means
from mrfjax.segmentation.em.inputs import FENCE, Inputs, pose
from mrfjax.segmentation.em.mixture import Sample
from mrfjax.segmentation.em.model import Design, Model, Problem, State, unless_given
from mrfjax.segmentation.em.potts import Prior
from mrfjax.segmentation.em.search import search
from mrfjax.segmentation.em.sites import Sites, quantiles, stratified, uniform_numbers
from mrfjax.segmentation.em.wiener import Patches

# In sigmas: the filter's taper leaves steps of this size alone, so that it smears no thin class away.
_REACH = 6.0
# A site's partner lies just beyond the filter's radius, or three times as far, where noise is seldom correlated.
_LAGS = (3, 9)
# The search takes this many pairs, and evens out a histogram of this many bins to choose them.
_PAIRS, _BINS = 4096, 64
# Gradients tell only the broad shape of a field. Their regression takes Cauchy's weights, at the usual 2.4 sigma,
# which is 3.5 median deviations.
_GRADIENT_DEGREE, _CAUCHY_SCALE, _REWEIGHTINGS = 2, 3.5, 3


def first_state(inputs: Inputs, tolerance: float) -> tuple[Problem, Design, State]:
    problem, values = pose(inputs)
    everywhere = np.ones(problem.sites.weight.shape, np.float32)
    no_fences = np.array([[-np.inf], [np.inf]], np.float32).repeat(len(values), 1)
    patches = Patches.of(problem, values, no_fences, np.float32(_REACH), everywhere)
    taps = patches.fit(everywhere, np.zeros((len(values), problem.mask.ndim), np.float32))
    design, model, probabilities = _first_model(inputs, problem, patches.filtered(values, taps), patches.coarse_noise)
    return problem, design, State(model, values, probabilities, jnp.bool_(False), jnp.float32(tolerance))


@jax.jit
def _first_model(inputs: Inputs, problem: Problem, denoised: Array, noise: Array) -> tuple[Design, Model, Array]:
    basis, sample, partners = _pairs(inputs, problem, denoised)
    design = Design(basis, sample.terms, sample.flatness)
    means = given_means = jnp.asarray(problem.given.means)
    named = ~jnp.isnan(means).any(1)
    if inputs.names_classes:
        hints = inputs.hints(problem.mask).reshape(inputs.num_classes, -1)
        hinted = weighted_means(denoised.reshape(len(denoised), -1), hints, means)
        means, named = unless_given(hinted, means), named | (hints.max(1) > 0)

    gradient_field = _field_from_gradients(basis.degrees, sample, partners)
    best = search(*_thinned(sample, partners), basis.degrees, gradient_field, means, named, given_means)

    # Classes that nothing names take the remaining numbers, by ascending mean.
    ascending = jnp.argsort(jnp.where(named, jnp.inf, best.means[:, 0]))
    order = jnp.where(named, jnp.arange(len(named)), ascending[jnp.cumsum(~named) - 1])
    variances = best.variances[order] + best.blur * sample.mean(sample.roughness)[None]

    def classes(variances: Array) -> Gaussians:
        return Gaussians(best.means[order], unless_given(jax.vmap(jnp.diag)(variances), problem.given.covariances))

    prior = Prior.first(inputs.num_classes, inputs.spacing)
    prior = prior._replace(weight=unless_given(prior.weight, problem.given.weight))
    class_costs = jnp.where(problem.given.whole_likelihood, 0, -jnp.log(best.shares[order]))
    mixture = Model(classes(variances), best.bias, prior._replace(class_costs=class_costs))
    probabilities = boltzmann(unfused(Model.unary, mixture, problem, design, denoised))
    model = Model(classes(variances + noise[None]), best.bias, prior)
    return design, model, jnp.where(problem.mask[None], probabilities, 0)


def _pairs(inputs: Inputs, problem: Problem, denoised: Array) -> tuple[Basis, Sample, Sample]:
    """The field's basis, the sampled sites, and their partners, which take the lags and the axes in turn."""
    sites, mask = problem.sites, problem.mask
    axes = np.argsort(mask.shape)[-max(1, sum(size > _LAGS[0] for size in mask.shape)) :]
    steps = np.hstack([lag * np.eye(mask.ndim, dtype=np.int32)[:, axes] for lag in _LAGS])
    turns = (uniform_numbers(sites.index) * steps.shape[1]).astype(jnp.int32)
    index, inside = sites.moved(jnp.asarray(steps)[:, turns], mask)
    both = Sites(jnp.append(sites.index, jnp.where(inside, index, sites.index)), sites.weight, sites.shape)

    # The site's own value has no part in its roughness, or a large error would excuse itself.
    changes, known = both.differences(denoised, grid.ball(1, mask.ndim, centre=False), mask)
    count = total(known.astype(jnp.float32))[None]
    mean, square = (ratio(total(changes.swapaxes(0, 1) ** power), count) for power in (1, 2))
    roughness = unfused(lambda: jnp.clip(square - mean**2, 0, FENCE**2))
    isolation = ratio(total(mean**2), total(square))
    own, theirs, overall = slice(len(sites.index)), slice(len(sites.index), None), total(roughness) + LEAST_VARIANCE
    of_noise, median = quantiles(overall[own], sites.weight, np.array([0.25, 0.5], np.float32))
    flatness = (1 + (overall / median) ** 2) ** -2
    roughness *= jnp.maximum(1 - of_noise / overall, 0)[None]

    basis = Basis.on(mask, sites, sites.weight * flatness[own], inputs.basis_degree)
    terms = basis.at(both) * jnp.less_equal(basis.degrees, inputs.bias_degree)[:, None]
    values, atlas_costs = both.take(denoised), None if problem.atlas_costs is None else both.take(problem.atlas_costs)
    lag = turns[None] // len(axes) == jnp.arange(len(_LAGS))[:, None]

    def half(part: slice, weight: Array) -> Sample:
        costs = None if atlas_costs is None else atlas_costs[:, part]
        return Sample(
            values[:, part], roughness[:, part], flatness[part], isolation[part], terms[:, part], costs, weight, lag
        )

    return basis, half(own, sites.weight), half(theirs, sites.weight * inside)


def _thinned(sample: Sample, partners: Sample) -> tuple[Sample, Sample]:
    """Fewer pairs, in which rare values are better represented."""
    if len(sample.weight) <= _PAIRS:
        return sample, partners
    bins = jnp.clip((sample.values / FENCE + 1) * (_BINS / 2), 0, _BINS - 1).astype(jnp.int32)
    counts = jax.vmap(lambda bins: jnp.bincount(bins, sample.weight, length=_BINS)[bins])(bins).min(0)
    tickets = jnp.ceil(_BINS * sample.weight * jnp.sqrt(ratio(sample.weight.sum(), counts))).astype(jnp.int32)
    index, weight = stratified(tickets, _PAIRS)
    sample, partners = jax.tree.map(lambda leaf: leaf[..., index], (sample, partners))
    weight *= ratio(_PAIRS, dot(weight, sample.weight))
    return sample._replace(weight=weight * sample.weight), partners._replace(weight=weight * partners.weight)


def _field_from_gradients(degrees: np.ndarray, sample: Sample, partners: Sample) -> Float[Array, "C B"]:
    """Within a class, the image changes as the field does, whatever the class. Steps between classes are outliers."""
    count = np.count_nonzero(degrees <= _GRADIENT_DEGREE)
    weights = partners.weight * sample.lag[0] * sample.flatness * partners.flatness

    def channel(values: Array, theirs: Array) -> Array:
        features = (partners.terms - sample.terms)[:count] * (1 + STEEPEST * jnp.clip(values, -FENCE, FENCE))[None]
        changes = theirs - values
        scale = _CAUCHY_SCALE * quantiles(jnp.abs(changes), weights, 0.5) + LEAST_VARIANCE

        def refit(_: int, fit: Array) -> Array:
            return least_squares(features, changes, weights / (1 + ((changes - dot(fit, features)) / scale) ** 2))

        return lax.fori_loop(0, _REWEIGHTINGS, refit, jnp.zeros(count, jnp.float32))

    coefficients = jnp.zeros((len(sample.values), len(degrees)), jnp.float32)
    return coefficients.at[:, :count].set(jax.vmap(channel)(sample.values, partners.values)) if count else coefficients
