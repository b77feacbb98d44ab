"""EM's start: denoise the image, sample pairs of its sites, and search for the mixture that best explains them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from mrfjax.core import grid
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann, total
from mrfjax.segmentation.em.algebra import dot, least_squares, ratio
from mrfjax.segmentation.em.bias import STEEPEST, Basis
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, Gaussians, weighted_covariances, weighted_means
from mrfjax.segmentation.em.inputs import COMMON, FENCE, Inputs, pose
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
# A site is as likely mixed as pure where its slope is this many times the median's, squared. Few sites are ever sure.
_STEEP, _LEAST_PURITY, _MOST_PURITY = 6.0, 0.05, 0.999
# The commonest value, to within this, may be a blank. Its sites weigh at most this share of the others.
_BLANK, _MOST_BLANK = 0.004, 0.2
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
    design, sample, partners = _pairs(inputs, problem, denoised)
    degrees = design.basis.degrees
    means = given_means = jnp.asarray(problem.given.means)
    named = ~jnp.isnan(means).any(1)
    if inputs.names_classes:
        hints = inputs.hints(problem.mask).reshape(inputs.num_classes, -1)
        hinted = weighted_means(denoised.reshape(len(denoised), -1), hints, means)
        means, named = unless_given(hinted, means), named | (hints.max(1) > 0)

    gradient_field = _field_from_gradients(sample, partners)
    best = search(*_thinned(sample, partners), degrees, gradient_field, means, named, given_means)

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


def _pairs(inputs: Inputs, problem: Problem, denoised: Array) -> tuple[Design, Sample, Sample]:
    """The field's design, the sampled sites, and their partners, which take the lags and the axes in turn."""
    sites, mask = problem.sites, problem.mask
    axes = np.argsort(mask.shape)[-max(1, sum(size > _LAGS[0] for size in mask.shape)) :]
    steps = np.hstack([lag * np.eye(mask.ndim, dtype=np.int32)[:, axes] for lag in _LAGS])
    turns = (uniform_numbers(sites.index) * steps.shape[1]).astype(jnp.int32)
    index, inside = sites.moved(jnp.asarray(steps)[:, turns], mask)
    both = Sites(jnp.append(sites.index, jnp.where(inside, index, sites.index)), sites.weight, sites.shape)

    own, theirs, values = slice(len(sites.index)), slice(len(sites.index), None), both.take(denoised)
    changes, known = both.differences(denoised, grid.ball(1, mask.ndim, centre=False), mask)
    slopes = _slopes(changes, known)
    weight = _without_blank(values[:, own], sites.weight)
    steepness = slopes / (_STEEP * quantiles(slopes[own], weight, 0.5))
    purity = _LEAST_PURITY + (_MOST_PURITY - _LEAST_PURITY) / (1 + steepness**3)
    roughness, isolation = _roughness(changes, known)
    flatness = (1 + (roughness[own] / quantiles(roughness[own], sites.weight, 0.5)) ** 2) ** -2
    specks = (1 - purity) * isolation**4
    # Mixing two classes gives no extreme value.
    purity = jnp.where((jnp.abs(values) > COMMON).any(0), _MOST_PURITY, purity)

    basis = Basis.on(mask, sites, sites.weight * flatness, inputs.basis_degree)
    terms = basis.at(both) * jnp.less_equal(basis.degrees, inputs.bias_degree)[:, None]
    atlas_costs = None if problem.atlas_costs is None else both.take(problem.atlas_costs)
    lag = turns[None] // len(axes) == jnp.arange(len(_LAGS))[:, None]

    def half(part: slice, weight: Array) -> Sample:
        costs = None if atlas_costs is None else atlas_costs[:, part]
        return Sample(values[:, part], purity[part], specks[part], terms[:, part], costs, weight, lag)

    return Design(basis, terms[:, own], flatness), half(own, weight), half(theirs, weight * inside)


def _without_blank(values: Float[Array, "C N"], weight: Float[Array, " N"]) -> Float[Array, " N"]:
    """Where much of an image is blank or clipped, that says nothing of the noise, and must not shrink the variance."""
    usual = jax.vmap(quantiles, (0, None, None))(values, weight, np.array([0.1, 0.5, 0.9], np.float32))
    repeats = (jnp.abs(values[None] - usual.T[..., None]) < _BLANK).all(1)
    blank = repeats[dot(repeats, weight).argmax()]
    kept = jnp.minimum(ratio(_MOST_BLANK * dot(weight, ~blank) + 1, dot(weight, blank)), 1)
    lighter = weight * jnp.where(blank, kept, 1)
    return lighter * ratio(weight.sum(), lighter.sum())


def _slopes(changes: Float[Array, "C 2*D N"], known: Bool[Array, "2*D N"]) -> Float[Array, " N"]:
    """The squared slope, from the lesser change along each axis. It is large on a ramp, but not beside a crisp edge."""
    squares, ndim = jnp.where(known, total(changes**2), jnp.inf), len(known) // 2
    lesser = jnp.minimum(squares[:ndim], squares[ndim:][::-1])
    return unfused(lambda: total(jnp.where(lesser < jnp.inf, lesser, 0)) + LEAST_VARIANCE)


def _roughness(changes: Float[Array, "C O N"], known: Bool[Array, "O N"]) -> tuple[Array, Array]:
    """The variance among the neighbours, in which the site's own error has no part; and the site's isolation.

    That is 1 for a speck, whose neighbours all differ from it alike. In noise or on a line it is about a half.
    """
    count = total(known.astype(jnp.float32))[None]
    mean, square = (ratio(total(changes.swapaxes(0, 1) ** power), count) for power in (1, 2))
    variance = total(jnp.clip(square - mean**2, 0, FENCE**2)) + LEAST_VARIANCE
    return unfused(lambda: (variance, ratio(total(mean**2), total(square))))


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
