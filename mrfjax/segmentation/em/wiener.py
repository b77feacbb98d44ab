"""A Wiener filter that an image learns from itself, to undo its noise and its blur.

The filter adds to each value a weighted sum of its differences from its neighbours. The weights minimise Stein's
unbiased estimate of the squared error, which needs only the noisy image and the noise's variance (Blu and Luisier,
2007). Tukey's biweight tapers large differences away, so an edge or an outlier beyond the filter's reach stays sharp.
"""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core import grid
from mrfjax.core.grid import Offset, trailing
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import dot, least_squares, ratio, solve_normal
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE
from mrfjax.segmentation.em.model import Problem
from mrfjax.segmentation.em.sites import Sites, quantiles

# 20 neighbours in a picture, and 80 in a volume.
_RADIUS = 2.5
_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745


def _support(ndim: int) -> tuple[tuple[Offset, ...], np.ndarray, np.ndarray]:
    """The offsets, their groups of mirror images, and which offsets each group holds."""
    offsets = grid.ball(_RADIUS if ndim <= 3 else 1, ndim, centre=False)
    groups, group_of = np.unique(np.abs(offsets), axis=0, return_inverse=True)
    return offsets, groups, np.eye(len(groups), dtype=np.float32)[group_of.ravel()].T


class Patches(eqx.Module):
    """What the filter is learned from: sums over each group of offsets around the sampled sites."""

    differences: Float[Array, "C G N"]
    """The tapered differences from the site."""
    slopes: Float[Array, "C G N"]
    """Their derivatives."""
    counts: Float[Array, "G N"]
    weight: Float[Array, " N"]
    """The sample's, and 0 for an outlier."""
    noise: Float[Array, " C"]
    """The variance of the white noise."""
    coarse_noise: Float[Array, " C"]
    """The same between sites two apart, which is more if the noise is correlated."""
    reach: Float[Array, " C"]
    """The squared difference at which a neighbour has no more say."""
    inliers: Bool[Array, "*grid"]

    @staticmethod
    @jax.jit
    def of(
        problem: Problem,
        values: Float[Array, "C *grid"],
        inliers: Bool[Array, "*grid"],
        reach: ArrayLike,
        flat: Float[Array, " N"],
    ) -> "Patches":
        """`reach` is in sigmas, and noise is measured where it is `flat`."""
        sites = problem.sites
        weight = sites.weight * sites.take(inliers[None])[0]
        noise, coarse = jnp.minimum(_noise(values, inliers, sites, weight, weight * flat), problem.most_noise[None])
        coarse = jnp.maximum(coarse, noise)
        reach = jnp.square(reach) * (coarse + LEAST_VARIANCE)

        offsets, _, members = _support(inliers.ndim)
        differences, known = unfused(lambda: sites.differences(values, offsets, inliers))
        squares = jnp.minimum(differences**2 / reach[:, None, None], 1)
        tapered, slopes = differences * (1 - squares) ** 2, known[None] * (1 - squares) * (1 - 5 * squares)
        sums = dot(members[None], tapered), dot(members[None], slopes), dot(members, known.astype(jnp.float32))
        return Patches(*sums, weight, noise, coarse, reach, inliers)

    @jax.jit
    def fit(self, emphasis: Float[Array, " N"], blur: ArrayLike) -> Float[Array, "C G"]:
        """The filter for sites weighted so. It undoes `blur` times the second difference along each axis.

        Correlated noise is met as if the image had as much white noise, which keeps the equations well posed.
        """
        ndim, weights = self.inliers.ndim, self.weight * emphasis
        nearest = np.float32(_support(ndim)[1].sum(1) == 1)
        totals = dot(self.counts, weights)
        noise_gram = dot(self.counts * weights[None], self.counts.T) + jnp.diag(totals)

        def channel(differences: Array, slopes: Array, noise: Array, coarse: Array) -> Array:
            signal = dot(differences * weights[None], differences.T) - noise * noise_gram
            shared_noise = noise * dot(slopes, weights) + (coarse - noise) * totals
            return solve_normal(signal + coarse * noise_gram, shared_noise - blur * dot(signal, nearest))

        return jax.vmap(channel)(self.differences, self.slopes, self.noise, self.coarse_noise)

    def misses(self) -> Float[Array, "C N"]:
        """How far each site lies above the best linear guess from its neighbours."""

        def channel(differences: Array) -> Array:
            # The guess is the mean of the neighbours, plus contrasts in which the site cancels.
            miss = ratio(differences.sum(0), self.counts.sum(0))
            contrasts = differences - self.counts * miss[None]
            return dot(least_squares(contrasts, miss, self.weight), contrasts) - miss

        return jax.vmap(channel)(self.differences)

    def filtered(self, values: Float[Array, "C *grid"], taps: Float[Array, "C G"]) -> Float[Array, "C *grid"]:
        """The whole image. Outliers have no say, and keep their values."""
        return _filtered(values, self.inliers, taps, self.reach)


def _noise(values: Array, inliers: Array, sites: Sites, *weights: Array) -> Float[Array, "2 C"]:
    """From the median second difference along all axes at once, in which the signal cancels (Immerkaer, 1996).

    The differences take steps of one site and then of two, each with its own weights.
    """
    long = np.array(sites.shape) > 2
    if not 0 < long.sum() <= 3:
        return jnp.zeros((2, len(values)), jnp.float32)
    offsets = np.array(list(itertools.product(*((-1, 0, 1) if used else (0,) for used in long))))
    taps = ((-2.0) ** (offsets[:, long] == 0).sum(1)).astype(np.float32)
    differences, known = unfused(lambda: sites.differences(values, np.vstack([offsets, 2 * offsets]).tolist(), inliers))
    responses = jnp.abs(dot(taps, differences.reshape(len(values), 2, len(taps), -1)))
    whole = jnp.stack(weights) * known.reshape(2, len(taps), -1).all(1)
    medians = jax.vmap(jax.vmap(quantiles, (0, 0, None)), (0, None, None))(responses, whole, 0.5)
    return (medians.T / _MEDIAN_OF_ABSOLUTE_NORMAL) ** 2 / (taps**2).sum()


@jax.jit
def _filtered(values: Array, inliers: Array, taps: Array, reach: Array) -> Array:
    offsets, _, members = _support(inliers.ndim)
    margin = int(np.max(offsets))
    widths = [(0, 0)] + [(margin, margin)] * inliers.ndim
    padded = unfused(lambda: jnp.pad(jnp.where(inliers[None], values, jnp.nan), widths, constant_values=jnp.nan))
    filtered, zeros, ones = values, jnp.zeros_like(values), jnp.ones_like(values)
    scale = ones / trailing(reach, values.ndim)
    for group, tap in zip(members, taps.T, strict=True):
        total = zeros
        # These are `lax`'s functions because `jnp`'s take far longer to trace, eighty times over.
        for corner in np.array(offsets)[group > 0] + margin:
            change = lax.sub(lax.slice(padded, (0, *corner), (len(values), *(corner + inliers.shape))), values)
            taper = lax.sub(ones, lax.mul(lax.square(change), scale))
            total = lax.add(total, lax.select(lax.gt(taper, zeros), lax.mul(change, lax.square(taper)), zeros))
        filtered += trailing(tap, values.ndim) * total
    return jnp.where(inliers[None], filtered, values)
