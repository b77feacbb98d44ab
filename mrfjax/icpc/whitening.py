"""The linear map that turns the average within-class covariance into the identity."""

import numpy as np
from jaxtyping import Float, Int

_ROWS_AT_ONCE = 1 << 14
# As shares of the total variance. Rounding to float32 alone leaves about 1e-14 in a dependent direction.
_NO_VARIANCE = 1e-11
_LEAST_WITHIN = 1e-6


def whitening(
    samples: Float[np.ndarray, "samples features"], classes: Int[np.ndarray, " samples"]
) -> Float[np.ndarray, "features axes"]:
    """The matrix W for which `samples @ W` has unit within-class covariance, classes weighted by their size.

    A singular covariance has two causes. A direction in which no sample varies tells nothing, and is dropped.
    One in which only the class means vary separates the classes perfectly, and gets a large, finite weight.

    W is triangular, so the first axes depend on the first features alone. With the context first, they take
    few distinct values, and a k-d tree can cut between those.
    """
    within, total = _covariances(samples, classes)
    spread = np.sqrt(np.diag(total))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    variances, axes = np.linalg.eigh(total * scale * scale[:, None])
    varies = variances > _NO_VARIANCE
    if not varies.any():
        return np.zeros((len(total), 1), np.float32)
    sphere = scale[:, None] * axes[:, varies] / np.sqrt(variances[varies])
    shares, axes = np.linalg.eigh(sphere.T @ within @ sphere)
    matrix = sphere @ axes / np.sqrt(np.maximum(shares, _LEAST_WITHIN))
    rotation, _ = np.linalg.qr(matrix[::-1].T)
    return (matrix @ rotation[:, ::-1]).astype(np.float32)


def _covariances(samples: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The within-class and the total covariance, in float64."""
    counts = np.bincount(classes)
    sums = np.zeros((len(counts), samples.shape[1]))
    products = np.zeros((samples.shape[1],) * 2)
    for start in range(0, len(samples), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        # Measured from a sample, a constant feature is exactly zero.
        block = samples[rows].astype(np.float64) - samples[0]
        sums += (np.arange(len(counts))[:, None] == classes[rows]) @ block
        products += block.T @ block
    within = products - sums.T @ (sums / np.maximum(counts, 1)[:, None])
    total = products - np.outer(sums.sum(0), sums.sum(0)) / len(samples)
    return within / len(samples), total / len(samples)
