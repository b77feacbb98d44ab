"""Linear maps from a pixel's vector to what its classifier sees."""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.settings import require_count
from mrfjax.icpc.classifiers.moments import Moments
from mrfjax.icpc.parts import Fitted, Part, single


class Projection(Part):
    """`(vectors - mean) @ matrix`, in full precision whatever the device's default."""

    mean: Float[Fitted, " features"] = eqx.field(converter=single)
    matrix: Float[Fitted, "features axes"] = eqx.field(converter=single)

    def __call__(self, vectors: Float[ArrayLike, "pixels features"]) -> Float[Array, "pixels axes"]:
        return jnp.matmul(vectors - self.mean[None], self.matrix, precision="highest")


class Reduction(Part):
    """A way to choose a projection."""

    @abc.abstractmethod
    def fit(self, moments: Moments) -> Projection: ...


class Whitening(Reduction):
    """The paper's: turns the average within-class covariance into the identity."""

    def fit(self, moments: Moments) -> Projection:
        # Made triangular, the first axes depend on the first features alone. Those are the context, so these
        # axes take few distinct values, and a k-d tree can cut between them.
        matrix = moments.discriminant_axes()
        rotation, _ = np.linalg.qr(matrix[::-1].T)
        return Projection(moments.mean, matrix @ rotation[:, ::-1])


class PCA(Reduction):
    """The first principal components of the standardised features, at most `components` of them."""

    components: int = eqx.field(static=True, default=8)

    def __check_init__(self) -> None:
        require_count("components", self.components)

    def fit(self, moments: Moments) -> Projection:
        return Projection(moments.mean, moments.principal_axes()[1][:, : self.components])


class LDA(Reduction):
    """Fisher's discriminant axes: `components` of them, or by default one fewer than there are classes."""

    components: int | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if self.components is not None:
            require_count("components", self.components)

    def fit(self, moments: Moments) -> Projection:
        count = self.components or max(1, len(moments.shares) - 1)
        return Projection(moments.mean, moments.discriminant_axes()[:, :count])
