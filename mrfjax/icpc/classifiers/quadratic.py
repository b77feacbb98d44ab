"""The quadratic discriminant."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mrfjax.core.settings import require_range
from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.moments import Moments, Samples
from mrfjax.icpc.classifiers.reductions import Projection
from mrfjax.icpc.parts import Fitted, single


class Gaussians(Rule):
    """For each class, the map that makes it a unit Gaussian, and its log prior less its log volume."""

    spheres: tuple[Projection, ...]
    bias: Float[Fitted, " classes"] = eqx.field(converter=single)

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        squares = jnp.stack([jnp.sum(sphere(vectors) ** 2, axis=1) for sphere in self.spheres], axis=1)
        return jax.nn.softmax(self.bias[None] - squares / 2)


class Quadratic(Classifier):
    """Gaussian classes, each with its own covariance, drawn towards the shared one by `shrinkage`."""

    shrinkage: float = eqx.field(static=True, converter=float, default=0.1)

    def __check_init__(self) -> None:
        require_range("shrinkage", self.shrinkage, "[1e-6, 1]")

    def fit(self, samples: Samples, key: PRNGKeyArray) -> Gaussians:
        moments = Moments.of(samples)
        shared = moments.discriminant_axes()
        spheres, log_volumes = [], []
        for label, share in enumerate(moments.shares):
            rows = samples.classes == label
            own = Moments.of(Samples(samples.vectors[rows], samples.classes[rows], label + 1)) if share else moments
            variances, axes = np.linalg.eigh(shared.T @ own.total @ shared)
            variances = (1 - self.shrinkage) * np.maximum(variances, 0) + self.shrinkage
            spheres.append(Projection(own.mean, shared @ axes / np.sqrt(variances)))
            log_volumes.append(np.log(variances).sum() / 2)
        with np.errstate(divide="ignore"):
            return Gaussians(tuple(spheres), np.log(moments.shares) - log_volumes)
