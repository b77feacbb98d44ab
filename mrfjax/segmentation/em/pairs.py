"""The pairs of sites on which the search for a start works, and what their neighbours tell of each."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mrfjax.core import grid
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import total
from mrfjax.segmentation.em.algebra import dot, ratio
from mrfjax.segmentation.em.bias import Basis
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE
from mrfjax.segmentation.em.inputs import COMMON, FENCE, Inputs
from mrfjax.segmentation.em.mixture import Sample
from mrfjax.segmentation.em.model import Design, Problem
from mrfjax.segmentation.em.sites import Sites, quantiles, stratified, uniform_numbers

# A site's partner lies just beyond the filter's radius, or three times as far, where noise is seldom correlated.
_LAGS = (3, 9)
# The search takes this many pairs, and evens out a histogram of this many bins to choose them.
_PAIRS, _BINS = 4096, 64
# A site is as likely mixed as pure where its slope is this many times the median's, squared. Few sites are ever sure.
_STEEP, _LEAST_PURITY, _MOST_PURITY = 6.0, 0.05, 0.999
# These powers keep noise pure, and a line, whose isolation is a half, from being specks.
_STEEP_POWER, _ISOLATION_POWER = 3, 4
# The commonest value, to within this, may be a blank. Its sites are lightened to this share of the others, but keep
# enough of their weight to hold a class where they are nearly all.
_BLANK, _MOST_BLANK, _LEAST_KEPT = 0.004, 0.2, 0.02


def sample_pairs(inputs: Inputs, problem: Problem, denoised: Array) -> tuple[Design, Sample, Sample]:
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
    purity = _LEAST_PURITY + (_MOST_PURITY - _LEAST_PURITY) / (1 + steepness**_STEEP_POWER)
    roughness, isolation = _roughness(changes, known)
    flatness = (1 + (roughness[own] / quantiles(roughness[own], sites.weight, 0.5)) ** 2) ** -2
    specks = (1 - purity) * isolation**_ISOLATION_POWER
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
    kept = jnp.clip(ratio(_MOST_BLANK * dot(weight, ~blank), dot(weight, blank)), _LEAST_KEPT, 1)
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


def thinned(sample: Sample, partners: Sample) -> tuple[Sample, Sample]:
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
