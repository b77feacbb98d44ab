"""The search for the best mixture: random swap (Franti, 2018), with a fixed sequence of numbers.

Each round fits a batch of candidates side by side. Most of them redraw one class of the best mixture so far. The
others draw all their classes, under a field from the image's gradients.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.energies.labelwise import least, total
from mrfjax.segmentation.em.algebra import TINY, dot
from mrfjax.segmentation.em.bias import STEEPEST, Bias
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE
from mrfjax.segmentation.em.inputs import MOST_OUTLIERS
from mrfjax.segmentation.em.mixture import DISTANT, Mixture, Sample
from mrfjax.segmentation.em.sites import uniform_numbers

# The degree of the field that each round may fit. A supple field can hide a class, so it comes late.
_DEGREES = (0, 2, np.inf, np.inf)
# Which class each swap redraws, by rank from the least useful. The first candidate keeps them all, and fits on.
_SWAPS, _FRESH = (-1, 0, 0, 0, 1, 1, 1, 2), 4
_EM_STEPS = 12
# A later candidate must score this much more than an earlier one, so that rounding picks no winner.
_MARGIN = 1e-4
# A site is drawn for a new class as the square of its squared misfit, in variances, up to a limit. Draws take three
# kinds in turn: to split a large class, to find a thin one or a tail, and to find a rare one far out.
_MOST_MISFITS, _FARTHEST = (4.0, 32.0, 32.0), (DISTANT, DISTANT, np.inf)
_GEOMETRIC_MEAN_OF_SQUARED_NORMAL = 0.28


class _Fit(NamedTuple):
    mixture: Mixture
    score: Float[Array, ""]
    losses: Float[Array, " K"]


def search(
    sample: Sample,
    partners: Sample,
    noise: Float[Array, " C"],
    degrees: np.ndarray,
    gradient_field: Float[Array, "C B"],
    means: Float[Array, "K C"],
    named: Bool[Array, " K"],
    given_means: Float[Array, "K C"],
) -> Mixture:
    """The mixture of the best score. `degrees` are the terms', and classes that are `named` start from `means`."""
    num_classes, num_candidates = len(means), len(_SWAPS) + _FRESH

    def candidate(best: _Fit, round_: Array, number: Array) -> _Fit:
        fresh, rank = number >= len(_SWAPS), jnp.array(_SWAPS + (-1,) * _FRESH)[number]
        ranks = jnp.argsort(jnp.argsort(jnp.where(named, jnp.inf, best.losses)))
        kept = named | ~(fresh | (ranks == rank) | (round_ == 0))
        free = jnp.less_equal(degrees, jnp.array(_DEGREES)[round_])[None]
        broad = jnp.where(free | (degrees <= _DEGREES[1])[None], gradient_field, 0)
        field = jnp.where(fresh, broad, best.mixture.bias.coefficients)
        known = jnp.where(named[:, None], means, best.mixture.means)
        mixture = _drawn(sample, Bias(field, best.mixture.bias.slope), known, kept, round_ * num_candidates + number)

        def step(_: int, mixture: Mixture) -> Mixture:
            new = mixture.improved(sample, given_means)
            return new._replace(bias=Bias(jnp.where(free, new.bias.coefficients, field), new.bias.slope))

        mixture = lax.fori_loop(0, _EM_STEPS, step, mixture)
        return _Fit(mixture, *mixture.score(sample, partners, noise))

    def play(best: _Fit, round_: Array) -> tuple[_Fit, None]:
        fits = jax.vmap(functools.partial(candidate, best, round_))(jnp.arange(num_candidates))
        scores = jnp.nan_to_num(fits.score, nan=-jnp.inf) - _MARGIN * jnp.arange(num_candidates)
        winner = jax.tree.map(lambda leaf: leaf[scores.argmax()], fits)
        return jax.tree.map(
            lambda new, old: jnp.where(winner.score > best.score + _MARGIN, new, old), winner, best
        ), None

    bias = Bias(jnp.zeros_like(gradient_field), jnp.full(means.shape[1], STEEPEST, jnp.float32))
    zeros, trends = jnp.zeros_like(means), jnp.zeros((num_classes, len(degrees)))
    blank = Mixture(zeros, zeros[0], zeros[:, 0], jnp.float32(0), trends, bias)
    first = _Fit(blank, jnp.float32(-jnp.inf), jnp.zeros(num_classes))
    return lax.scan(play, first, jnp.arange(len(_DEGREES)))[0].mixture


def _drawn(sample: Sample, bias: Bias, means: Array, kept: Bool[Array, " K"], serial: Int[Array, ""]) -> Mixture:
    """A mixture whose other means are drawn from the sample, as in k-means++ (Arthur and Vassilvitskii, 2007)."""
    values, num_classes = bias.remove(sample.values, dot(bias.coefficients, sample.terms)), len(means)
    kind = serial % len(_FARTHEST)
    # The sample favours rare values, and only a split undoes that.
    odds = jnp.where(kind == 0, sample.weight * sample.purity, sample.weight > 0)
    odds *= jnp.where((jnp.abs(values) < jnp.array(_FARTHEST)[kind]).all(0), 1, LEAST_VARIANCE)

    def variance_of(squares: Array) -> Array:
        # Outliers hardly move a geometric mean.
        return jnp.exp(sample.mean(jnp.log(squares + LEAST_VARIANCE))) / _GEOMETRIC_MEAN_OF_SQUARED_NORMAL

    def squares(mean: Array) -> Array:
        return total((values - mean[:, None]) ** 2)

    def draw(nearest: Array, label: Array) -> tuple[Array, Array]:
        misfits = nearest / variance_of(nearest)
        ends = jnp.cumsum(odds * (jnp.minimum(misfits, jnp.array(_MOST_MISFITS)[kind]) ** 2 + TINY))
        index = jnp.count_nonzero(ends <= uniform_numbers((serial + 1) ** 2 * (label + 1)) * ends[-1])
        mean = jnp.where(kept[label], means[label], values[:, index])
        return jnp.minimum(nearest, squares(mean)), mean

    known = jnp.where(kept[:, None], jax.vmap(squares)(means), 1 / TINY)
    nearest, means = lax.scan(draw, least(known.__getitem__, num_classes), jnp.arange(num_classes))

    variances, shares = jnp.full(len(values), variance_of(nearest)), jnp.full(num_classes, 1 / num_classes)
    trends = jnp.zeros((num_classes, len(sample.terms)))
    return Mixture(means, variances, shares, jnp.float32(MOST_OUTLIERS), trends, bias)
