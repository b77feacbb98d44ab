"""Fisher's linear discriminant."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.moments import Moments, Samples
from mrfjax.icpc.classifiers.reductions import Projection
from mrfjax.icpc.parts import Fitted, single


class Hyperplanes(Rule):
    """A softmax over linear scores."""

    scores: Projection
    bias: Float[Fitted, " classes"] = eqx.field(converter=single)

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        return jax.nn.softmax(self.scores(vectors) + self.bias[None])


class Fisher(Classifier):
    """Gaussian classes that share one covariance."""

    def fit(self, samples: Samples, key: PRNGKeyArray) -> Hyperplanes:
        moments = Moments.of(samples)
        axes = moments.discriminant_axes()
        centres = moments.class_means @ axes
        with np.errstate(divide="ignore"):
            bias = np.log(moments.shares) - (centres**2).sum(axis=1) / 2
        return Hyperplanes(Projection(moments.mean, axes @ centres.T), bias)
