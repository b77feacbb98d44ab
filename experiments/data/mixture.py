"""A Gaussian mixture with one shared variance, fitted to a histogram.

EM finds only a local maximum, so it starts from exact k-means solutions, which dynamic programming gives in
one dimension. Nothing is random, and the cost does not depend on the size of the image.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# k-means splits a large class before it gives a rare one a centre. Roots of the counts even the classes out.
_COUNT_POWERS = (1.0, 0.5, 0.2)
_RELOCATIONS = 2
_EM_STEPS = 400
_TINY = 1e-30


class Mixture(eqx.Module):
    """Classes in order of ascending mean, their shared standard deviation, and their shares of the sites."""

    means: Float[Array, " K"]
    sigma: Float[Array, ""]
    proportions: Float[Array, " K"]


@functools.partial(jax.jit, static_argnames="num_classes")
def fit_mixture(
    centres: Float[ArrayLike, " B"],
    counts: Float[ArrayLike, " B"],
    num_classes: int,
    *,
    means: Float[ArrayLike, " K"] | None = None,
) -> Mixture:
    """The most likely mixture for a histogram with evenly spaced, ascending bin centres.

    With `means`, only sigma and the proportions are fitted. Sigma is never less than half a bin.
    """
    centres, counts = jnp.asarray(centres, jnp.float32), jnp.asarray(counts, jnp.float32)
    if not 1 <= num_classes <= len(centres):
        raise ValueError(f"cannot fit {num_classes} classes to {len(centres)} bins")
    low, span = centres[0], centres[-1] - centres[0]
    values, shares = (centres - low) / span, counts / counts.sum()

    if means is None:
        best = _search(values, shares, num_classes)
    else:
        best, _ = _em(values, shares, (jnp.asarray(means, jnp.float32) - low) / span, fixed=True)
    return Mixture(low + span * best.means, span * best.sigma, best.proportions)


def _search(values: Array, shares: Array, num_classes: int) -> Mixture:
    """The likeliest EM fit, from the k-means starts and then from the best fit with one class moved."""
    starts = jax.vmap(lambda power: _k_means(values, shares**power, num_classes))(jnp.array(_COUNT_POWERS))

    def attempt(index: Array, best: tuple[Mixture, Array]) -> tuple[Mixture, Array]:
        start = jnp.where(index < len(starts), starts[index], _relocate(best[0].means))
        fit = _em(values, shares, start, fixed=False)
        return jax.tree.map(lambda new, old: jnp.where(fit[1] > best[1], new, old), fit, best)

    unfitted = Mixture(starts[0], jnp.float32(1), jnp.zeros_like(starts[0])), jnp.float32(-jnp.inf)
    return jax.lax.fori_loop(0, len(starts) + _RELOCATIONS, attempt, unfitted)[0]


def _relocate(means: Array) -> Array:
    """Merge the two closest classes, and put the freed one in the widest gap.

    EM's usual local maximum has two means on one large class, and none on a small class beside it.
    """
    if len(means) < 3:
        return means
    gaps, middles = jnp.diff(means), (means[1:] + means[:-1]) / 2
    closest = gaps.argmin()
    return means.at[closest].set(middles[closest]).at[closest + 1].set(middles[gaps.argmax()])


def _k_means(values: Array, weights: Array, num_classes: int) -> Array:
    """The means of the runs of bins that have the least weighted squared error."""
    # Entry [i, j] describes the run of bins i..j. Sums start afresh at i, so that rare classes keep their
    # precision.
    index = jnp.arange(len(values))
    in_run = index[:, None] <= index[None]
    offsets = values[None] - values[:, None]
    mass, first, second = (jnp.cumsum(in_run * weights[None] * term, axis=1) for term in (1, offsets, offsets**2))
    shift = first / jnp.maximum(mass, _TINY)
    error = jnp.where(in_run, second - first * shift, jnp.inf)

    def add_run(least: Array, _: None) -> tuple[Array, Array]:
        totals = jnp.append(jnp.inf, least[:-1])[:, None] + error
        return totals.min(axis=0), totals.argmin(axis=0)

    def trace_back(end: Array, starts: Array) -> tuple[Array, Array]:
        return starts[end] - 1, values[starts[end]] + shift[starts[end], end]

    _, starts = jax.lax.scan(add_run, error[0], length=num_classes - 1)
    end, later_means = jax.lax.scan(trace_back, index[-1], starts, reverse=True)
    return jnp.append(values[0] + shift[0, end], later_means)


def _em(values: Array, shares: Array, means: Array, *, fixed: bool) -> tuple[Mixture, Array]:
    """EM from the nearest-mean assignment. Returns the fit and its log likelihood, up to a constant."""

    def maximise(posterior: Array, means: Array) -> Mixture:
        weights = posterior * shares[None]
        proportions = weights.sum(axis=1)
        if not fixed:
            moved = (weights * values[None]).sum(axis=1) / jnp.maximum(proportions, _TINY)
            means = jnp.where(proportions > _TINY, moved, means)
        sigma = jnp.sqrt(jnp.sum(weights * (values[None] - means[:, None]) ** 2))
        return Mixture(means, jnp.maximum(sigma, values[1] / 2), proportions)

    def log_joint(fit: Mixture) -> Array:
        distances = (values[None] - fit.means[:, None]) / fit.sigma
        return jnp.log(jnp.maximum(fit.proportions, _TINY) / fit.sigma)[:, None] - distances**2 / 2

    def step(_: int, fit: Mixture) -> Mixture:
        return maximise(jax.nn.softmax(log_joint(fit), axis=0), fit.means)

    nearest = jnp.abs(values[None] - means[:, None]).argmin(axis=0)
    fit = jax.lax.fori_loop(0, _EM_STEPS, step, maximise(jax.nn.one_hot(nearest, len(means), axis=0), means))
    order = jnp.argsort(fit.means)
    likelihood = jnp.sum(shares * jax.nn.logsumexp(log_joint(fit), axis=0))
    return Mixture(fit.means[order], fit.sigma, fit.proportions[order]), likelihood
