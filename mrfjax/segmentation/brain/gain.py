"""The coil's gain, as a smooth fit to the logarithm of a tissue's values on the coarse grid."""

import itertools

import numpy as np

from mrfjax.segmentation.brain.coarse import STEP, blur

SCALE = 15.0
"""In mm. The gain is a quadratic, times a remainder that is this smooth."""

# Of the greatest value. It keeps the logarithm of air finite.
_FLOOR = 1e-5
# Where less than this share of the voxels nearby is in the fit, the remainder fades.
_SPARSE = 0.001
# As logarithms: a residual that halves a voxel's weight, and how far the quadratic may leave its range in the fit.
_RESIDUAL, _OVERSHOOT = 0.04, 0.3
_REWEIGHTINGS = 3


def logarithm(values: np.ndarray) -> np.ndarray:
    """Of the values with a little less noise."""
    smooth = blur(values, STEP / 2)
    return np.log(np.maximum(smooth, max(smooth.max() * _FLOOR, np.finfo(np.float32).tiny)))


def fit_level(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The smooth value that the weighted voxels have, on the whole grid."""
    fit = _quadratic(logs, weights == weights.max())
    density = blur(weights, SCALE) + _SPARSE
    # A local mean lags behind a slope at the region's rim. Smoothing its residual too, Tukey's twicing, makes that up.
    for _ in range(2):
        fit += blur(weights * (logs - fit), SCALE) / density
    return np.exp(fit)


def _quadratic(logs: np.ndarray, region: np.ndarray) -> np.ndarray:
    """A fit in the region, under a Cauchy loss."""
    sites = np.nonzero(region)
    indices = np.ix_(*map(np.arange, logs.shape))
    axes = [(axis - own.mean()) / axis.size for axis, own in zip(indices, sites, strict=True)]
    terms = [(a * b).astype(np.float32) for a, b in itertools.combinations_with_replacement([np.ones(1), *axes], 2)]
    design = np.stack([np.broadcast_to(term, logs.shape)[sites] for term in terms], dtype=np.float64)
    weights, values = np.ones(len(sites[0])), logs[sites]
    for _ in range(1 + _REWEIGHTINGS):
        coefficients = np.linalg.lstsq(design * weights @ design.T, design @ (weights * values))[0]
        fitted = coefficients @ design
        weights = 1 / (1 + ((values - fitted) / _RESIDUAL) ** 2)
    fit = sum(term * coefficient for term, coefficient in zip(terms, coefficients.tolist(), strict=True))
    return np.clip(fit, float(fitted.min()) - _OVERSHOOT, float(fitted.max()) + _OVERSHOOT)
