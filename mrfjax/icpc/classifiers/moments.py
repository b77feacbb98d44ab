"""A stage's training vectors, and their first two moments."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

ROWS_AT_ONCE = 1 << 14  # Vectors are worked off in parts, so that no temporary is as large as they are.

# As shares of the total variance. Rounding to float32 alone leaves about 1e-14 in a dependent direction.
_NO_VARIANCE = 1e-11
_LEAST_WITHIN = 1e-6  # So an axis that parts the classes perfectly is stretched a thousandfold, and no more.


class Samples(NamedTuple):
    """What a reduction or a classifier learns from. A class may have no samples."""

    vectors: Float[np.ndarray, "samples features"]
    classes: Int[np.ndarray, " samples"]
    num_classes: int
    num_distinct: float = math.inf
    """How many labelled pixels the samples come from, if augmentation may have repeated them."""


class Moments(NamedTuple):
    """In float64. Classes count in proportion to their size."""

    shares: Float[np.ndarray, " classes"]
    mean: Float[np.ndarray, " features"]
    class_means: Float[np.ndarray, "classes features"]
    """Measured from `mean`."""
    within: Float[np.ndarray, "features features"]
    total: Float[np.ndarray, "features features"]

    @classmethod
    def of(cls, samples: Samples) -> "Moments":
        vectors, classes, num_classes, _ = samples
        counts = np.bincount(classes, minlength=num_classes)
        sums = np.zeros((num_classes, vectors.shape[1]))
        products = np.zeros((vectors.shape[1],) * 2)
        for start in range(0, len(vectors), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            # Measured from a sample, a constant feature is exactly zero.
            block = vectors[rows].astype(np.float64) - vectors[0]
            sums += (np.arange(num_classes)[:, None] == classes[rows]) @ block
            products += block.T @ block
        mean, class_means = sums.sum(axis=0) / len(vectors), sums / np.maximum(counts, 1)[:, None]
        within = (products - sums.T @ class_means) / len(vectors)
        total = products / len(vectors) - np.outer(mean, mean)
        return cls(counts / len(vectors), vectors[0] + mean, class_means - mean, within, total)

    def scales(self) -> Float[np.ndarray, " features"]:
        """What gives each feature unit variance; 0 for a constant one."""
        spread = np.sqrt(np.maximum(np.diag(self.total), 0))
        return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    def principal_axes(self) -> tuple[Float[np.ndarray, " axes"], Float[np.ndarray, "features axes"]]:
        """The variances and axes of the standardised features, largest first, without those of no variance."""
        scales = self.scales()
        variances, axes = np.linalg.eigh(self.total * scales * scales[:, None])
        kept = max(1, np.count_nonzero(variances > _NO_VARIANCE))
        return np.maximum(variances[::-1][:kept], _NO_VARIANCE), scales[:, None] * axes[:, ::-1][:, :kept]

    def discriminant_axes(self) -> Float[np.ndarray, "features axes"]:
        """Axes of unit within-class covariance, starting with the one that parts the classes best.

        A singular covariance has two causes. A direction in which no sample varies tells nothing, and is
        dropped. One in which only the class means vary parts them perfectly, and gets a large, finite weight.
        """
        variances, axes = self.principal_axes()
        sphere = axes / np.sqrt(variances)
        shares, axes = np.linalg.eigh(sphere.T @ self.within @ sphere)
        return sphere @ axes / np.sqrt(np.maximum(shares, _LEAST_WITHIN))
