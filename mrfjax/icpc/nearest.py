"""The nearest-neighbour classifier."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.icpc.whitening import whitening


class NearestNeighbour(eqx.Module):
    prototypes: Array
    classes: Array
    whitening: Array

    @classmethod
    def fit(cls, samples: np.ndarray, classes: np.ndarray) -> "NearestNeighbour":
        return cls(jnp.asarray(samples), jnp.asarray(classes), jnp.asarray(whitening(samples, classes)))

    def __call__(self, queries: Array, wanted: Array) -> Array:
        points = self.prototypes @ self.whitening

        def one(query: Array) -> Array:
            return self.classes[jnp.argmin(jnp.sum((points - query) ** 2, axis=1))]

        return jax.lax.map(one, queries @ self.whitening, batch_size=32)
