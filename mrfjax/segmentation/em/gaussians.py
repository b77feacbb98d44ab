"""Gaussian classes of one or several channels."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.grid import trailing
from mrfjax.segmentation.em.algebra import dot

# In units of the image's own variance. It keeps a class of one value finite.
_LEAST_VARIANCE = 1e-8
# Channels that repeat each other would make a covariance singular.
_RIDGE = 1e-4
# A class's own covariance starts as if from this many sites with the shared one.
_PRIOR_SITES = 8.0
_TINY = 1e-25


class Gaussians(NamedTuple):
    means: Float[Array, "K C"]
    covariances: Float[Array, "K C C"]

    def whitening(self) -> Float[Array, "K C C"]:
        """Lower triangular matrices that give each class unit covariance."""
        if self.means.shape[1] == 1:
            return self.covariances**-0.5
        return jnp.linalg.inv(jnp.linalg.cholesky(self.covariances))

    def costs(self, values: Float[Array, "C ..."], whitening: Float[Array, "K C C"]) -> Float[Array, "K ..."]:
        """The negative log density of each class, without the normaliser of the narrowest one."""

        def per_class(numbers: Array) -> Array:
            return trailing(numbers, values.ndim)

        costs = per_class(self.normalisers(whitening) - self.normalisers(whitening).min())
        residuals = [channel[None] - per_class(mean) for channel, mean in zip(values, self.means.T, strict=True)]
        for row in range(len(values)):
            terms = [per_class(whitening[:, row, column]) * residuals[column] for column in range(row + 1)]
            costs = costs + sum(terms[1:], terms[0]) ** 2 / 2
        return costs

    @staticmethod
    def normalisers(whitening: Float[Array, "K C C"]) -> Float[Array, " K"]:
        return -jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2)).sum(1)


def weighted_means(
    values: Float[Array, "C N"], weights: Float[Array, "K N"], previous: Float[Array, "K C"]
) -> Float[Array, "K C"]:
    """Each class's mean. An empty class keeps its previous one."""
    mass = weights.sum(1, keepdims=True)
    return jnp.where(mass > _TINY, dot(weights, values.T) / jnp.maximum(mass, _TINY), previous)


def weighted_covariances(
    values: Float[Array, "C N"], weights: Float[Array, "K N"], means: Float[Array, "K C"], shared: ArrayLike
) -> Float[Array, "K C C"]:
    """The covariance about `means`: one for all classes if `shared`, or else one for each."""
    residuals = values[None] - means[:, :, None]
    scatter = dot(residuals * weights[:, None], residuals.mT)
    mass = weights.sum(1)[:, None, None]
    pooled = scatter.sum(0, keepdims=True) / jnp.maximum(mass.sum(), _TINY)
    covariances = jnp.where(shared, pooled, (scatter + _PRIOR_SITES * pooled) / (mass + _PRIOR_SITES))
    return covariances + jnp.eye(len(values))[None] * (_RIDGE * covariances + _LEAST_VARIANCE)
