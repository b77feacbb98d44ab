"""A Wiener filter that an image learns from itself, to undo its noise and its blur.

The filter adds to each value a weighted sum of its differences from its neighbours. The weights minimise
Stein's unbiased estimate of the squared error, which needs only the noisy image and the noise's variance.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from mrfjax.core import grid
from mrfjax.core.grid import Offset, trailing
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import dot, least_squares, solve_normal
from mrfjax.segmentation.em.sites import Sites

_RADIUS = 2.5
_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745


def _support(ndim: int) -> tuple[tuple[Offset, ...], np.ndarray, np.ndarray]:
    """The offsets, their groups of mirror images, and which offsets each group holds."""
    offsets = grid.ball(_RADIUS if ndim <= 3 else 1, ndim, centre=False)
    groups, group_of = np.unique(np.abs(offsets), axis=0, return_inverse=True)
    return offsets, groups, np.eye(len(groups), dtype=np.float32)[group_of.ravel()].T


class Patches(eqx.Module):
    """For each group of offsets, the sum of the differences from a site, and how many lie in the mask."""

    differences: Float[Array, "C G N"]
    counts: Float[Array, "G N"]
    noise: Float[Array, " C"]
    """The variance of the white noise."""
    flatness: Float[Array, " N"]
    """Near 1 where the neighbours are more alike than usual, and near 0 at an edge."""
    ndim: int = eqx.field(static=True)

    @staticmethod
    def of(values: Float[Array, "C *grid"], mask: Bool[Array, "*grid"], sites: Sites) -> "Patches":
        offsets, _, members = _support(mask.ndim)
        differences = sites.around(jnp.where(mask[None], values, jnp.nan), offsets, jnp.nan)
        differences -= sites.take(values)[:, None]
        counts = dot(members, jnp.isfinite(differences[0]).astype(jnp.float32))
        noise = _noise(differences, np.array(offsets), sites)
        near = differences[:, np.flatnonzero(np.abs(offsets).max(1) == 1)]
        roughness = jnp.nanvar(near, axis=1).sum(0) + 1e-6
        flatness = jnp.nan_to_num((1 + (roughness / _median(roughness, sites)) ** 4) ** -2)
        return Patches(dot(members[None], jnp.nan_to_num(differences)), counts, noise, flatness, mask.ndim)

    def fit(self, weights: Float[Array, " N"], blur: Float[Array, "C D"]) -> Float[Array, "C G"]:
        """The filter for sites weighted so. Along each axis, it undoes `blur` times the second difference."""
        nearest = np.float32((_support(self.ndim)[1][:, None] == np.eye(self.ndim)).all(-1))
        totals = dot(self.counts, weights)
        noise_gram = dot(self.counts * weights[None], self.counts.T) + jnp.diag(totals)

        def channel(differences: Array, noise: Array, blur: Array) -> Array:
            gram = dot(differences * weights[None], differences.T)
            return solve_normal(gram, noise * totals - dot(gram - noise * noise_gram, dot(nearest, blur)))

        return jax.vmap(channel)(self.differences, self.noise, blur)

    def risk(
        self, sites: Sites, taps: Float[Array, "C G"], misses: Float[Array, "C N"], slopes: Float[Array, "C N"]
    ) -> Float[Array, ""]:
        """The log error to expect on fresh noise, of guesses that vary with the filtered values by `slopes`."""
        leverage = slopes * (1 - dot(taps, self.counts))
        return jnp.log(sites.mean(misses**2 + 2 * self.noise[:, None] * leverage) + 1e-12).sum()

    def prediction_error(self, weights: Float[Array, " N"]) -> Float[Array, " C"]:
        """The mean squared error to expect of the best linear guess at a site from its neighbours."""
        total, num_taps = weights.sum(), len(self.counts)

        def channel(differences: Array) -> Array:
            # The guess is the weighted mean of the neighbours, plus contrasts in which the site cancels.
            count = jnp.maximum(self.counts.sum(0), 1)
            miss = differences.sum(0) / count
            contrasts = differences - self.counts * miss[None]
            fit = least_squares(contrasts, miss, weights)
            return dot(weights, (miss - dot(fit, contrasts)) ** 2) / jnp.maximum(total - 2 * num_taps, 1e-20)

        return jax.vmap(channel)(self.differences)


def _median(values: Float[Array, " N"], sites: Sites) -> Float[Array, ""]:
    return jnp.nanmedian(jnp.where(sites.weight > 0, values, jnp.nan))


def _noise(differences: Float[Array, "C O N"], offsets: np.ndarray, sites: Sites) -> Float[Array, " C"]:
    """From the median second difference along all axes at once, in which most of the signal cancels."""
    long = np.array(sites.shape) > 2
    taps = np.where(long, np.select([offsets == 0, abs(offsets) == 1], [-2, 1]), offsets == 0).prod(1)
    if len(long) > 3 or not taps.any():
        return jnp.zeros(len(differences), jnp.float32)
    used = np.flatnonzero(taps)
    responses = dot(np.float32(taps[used]), differences[:, used])
    median = jax.vmap(_median, (0, None))(jnp.abs(responses), sites)
    return jnp.nan_to_num(median / _MEDIAN_OF_ABSOLUTE_NORMAL) ** 2 / 6.0 ** long.sum()


@jax.jit
def apply(
    values: Float[Array, "C *grid"], mask: Bool[Array, "*grid"], taps: Float[Array, "C G"]
) -> Float[Array, "C *grid"]:
    """Filter the whole image. Sites outside the mask have no say."""
    offsets, _, members = _support(mask.ndim)
    reach = int(np.max(offsets))
    widths = [(0, 0)] + [(reach, reach)] * mask.ndim
    padded = unfused(lambda: jnp.pad(jnp.where(mask[None], values, jnp.nan), widths, constant_values=jnp.nan))
    filtered = values
    for group, tap in zip(members, taps.T, strict=True):
        total = -group.sum() * values
        for offset in np.array(offsets)[group > 0]:
            theirs = grid.box(padded, (0, *(offset + reach)), values.shape)
            total = lax.add(total, lax.select(lax.eq(theirs, theirs), theirs, values))
        filtered += trailing(tap, values.ndim) * total
    return filtered
