"""Gaussian classes of one or several channels, and the outliers that none of them explains."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.grid import trailing
from mrfjax.energies.labelwise import least
from mrfjax.segmentation.em.algebra import TINY, dot, ratio

LEAST_VARIANCE = 1e-8
"""In standard units. It keeps a class of one value finite."""

# Channels that repeat each other would make a covariance singular.
_RIDGE = 1e-4
# A class's own covariance starts as if from this many sites with the shared one.
_PRIOR_SITES = 8.0
# A class explains values up to this much beyond its typical Mahalanobis distance, which is the root of the number of
# channels. One channel then reaches 4 sigma, and loses one site in 16,000 of Gaussian noise.
_REACH = 3.0


def outlier_distance(num_channels: int) -> float:
    """The squared Mahalanobis distance past which a value is an outlier (Van Leemput et al., 2001)."""
    return (math.sqrt(num_channels) + _REACH) ** 2


class Gaussians(NamedTuple):
    means: Float[Array, "K C"]
    covariances: Float[Array, "K C C"]

    def whitening(self) -> Float[Array, "K C C"]:
        """Lower triangular matrices that give each class unit covariance."""
        if self.means.shape[1] == 1:
            return self.covariances**-0.5
        return jnp.linalg.inv(jnp.linalg.cholesky(self.covariances))

    def pooled(self) -> "Gaussians":
        """The same means, all with the mean covariance."""
        return Gaussians(self.means, jnp.broadcast_to(self.covariances.mean(0), self.covariances.shape))

    def distances(self, values: Float[Array, "C ..."]) -> Float[Array, "K ..."]:
        """The squared Mahalanobis distance to each class."""
        whitening, ndim = self.whitening(), values.ndim
        residuals = [channel[None] - trailing(mean, ndim) for channel, mean in zip(values, self.means.T, strict=True)]
        whitened = (
            sum(trailing(whitening[:, row, column], ndim) * residuals[column] for column in range(row + 1))
            for row in range(len(values))
        )
        return jnp.asarray(sum(channel**2 for channel in whitened))

    def costs(self, values: Float[Array, "C ..."], *, robust: ArrayLike) -> Float[Array, "K ..."]:
        """The negative log density of each class, without the normaliser of the narrowest one.

        If `robust`, an outlier leans to the nearest class, where the densities would give it to the widest.
        """
        distances = self.distances(values)
        normalisers = -jnp.log(jnp.diagonal(self.whitening(), axis1=1, axis2=2)).sum(1)
        costs = trailing(normalisers - normalisers.min(), values.ndim) + distances / 2
        outliers = robust & (least(distances.__getitem__, len(distances)) > outlier_distance(len(values)))
        return jnp.where(outliers[None], self.pooled().distances(values) / 2, costs)

    def typicality(self, values: Float[Array, "C N"]) -> Float[Array, "K N"]:
        """The chance that a site of each class has its value from that class, and is no outlier."""
        return jax.nn.sigmoid((outlier_distance(len(values)) - self.distances(values)) / 2)


def weighted_means(
    values: Float[Array, "C N"], weights: Float[Array, "K N"], previous: Float[Array, "K C"]
) -> Float[Array, "K C"]:
    """Each class's mean. An empty class keeps its previous one."""
    mass = weights.sum(1, keepdims=True)
    return jnp.where(mass > TINY, ratio(dot(weights, values.T), mass), previous)


def weighted_covariances(
    values: Float[Array, "C N"], weights: Float[Array, "K N"], means: Float[Array, "K C"], shared: ArrayLike
) -> Float[Array, "K C C"]:
    """The covariance about `means`: one for all classes if `shared`, or else one for each."""
    residuals = values[None] - means[:, :, None]
    scatter = dot(residuals * weights[:, None], residuals.mT)
    mass = weights.sum(1)[:, None, None]
    pooled = ratio(scatter.sum(0, keepdims=True), mass.sum())
    covariances = jnp.where(shared, pooled, (scatter + _PRIOR_SITES * pooled) / (mass + _PRIOR_SITES))
    return covariances + jnp.eye(len(values))[None] * (_RIDGE * covariances + LEAST_VARIANCE)
