"""A brain's measures, and whether they are those of a whole human brain in a T1 scan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mrfjax.segmentation.result import Segmentation

_GREY, _WHITE = 2, 3
_MM3_PER_ML = 1000
# In ml, of grey and white matter together: from a child of one year to the largest adults.
_TISSUE_ML = 650.0, 1900.0
# White matter's share of that. It is about 0.42 in adults, and less in children.
_WHITE_SHARE = 0.25, 0.58
# Fluid's share of the mask, which reaches a third in severe atrophy.
_MOST_FLUID = 0.4
# A spin echo has a contrast of about 0.15, and an inversion recovery up to 0.5.
_CONTRAST = 0.08, 0.65
# Below this many standard deviations of noise between grey and white, neighbours decide most labels.
_LEAST_CONTRAST_TO_NOISE = 1.5
# For each channel, since each shows further things that are no brain tissue, as a T2 does dura.
_MOST_OUTLIERS = 0.025
# Cortex and fluid cover white matter everywhere but at the brainstem, so little of the mask's surface is white.
_MOST_BARE = 0.07
# Within a Gaussian of this many mm, white matter has about a third as much fluid as the cortex has. In a FLAIR,
# the brightest class is the cortex, and has more than the middle one.
_NEARBY, _MOST_FLUID_BY_WHITE = 3.0, 0.6
# A flat end of this many cm² has taken off about a twentieth of an adult's brain.
_MOST_FLAT_CM2, _MM2_PER_CM2 = 65.0, 100
# A brain is about 1.4 times as long as it is high, and one hemisphere over twice as long as it is wide.
_MOST_ELONGATION = 1.9
# Of the brain. Less than this is lost in the difference between two scans of one head.
_MOST_UNCOVERED = 0.005


class Measures(NamedTuple):
    csf_ml: float
    grey_ml: float
    white_ml: float
    total_ml: float
    noise: float
    """The standard deviation of the T1's white noise, as a share of white matter's value."""
    contrast: float
    """By how much of white matter's value grey matter is darker."""
    outliers: float
    """The share of the brain's voxels that no tissue explains."""

    @staticmethod
    def of(found: Segmentation) -> "Measures":
        csf, grey, white = (found.fraction_volumes / _MM3_PER_ML).tolist()
        _, grey_mean, white_mean = found.means[:, 0]
        noise, contrast = float(found.noise[0] / white_mean), float(1 - grey_mean / white_mean)
        outliers = found.num_outliers / int(found.counts.sum())
        return Measures(csf, grey, white, csf + grey + white, noise, contrast, outliers)


def flags(
    measures: Measures, labels: np.ndarray, spacing: Sequence[float], num_channels: int = 1, uncovered: float = 0
) -> list[str]:
    """Each check that fails, as a short name and what was measured. `labels` are those of the brain's box."""
    tissue = measures.grey_ml + measures.white_ml
    white, fluid = measures.white_ml / (tissue or 1), measures.csf_ml / measures.total_ml
    bare, elongation = _bare_share(labels, spacing), _elongation(labels > 0, spacing)
    flat = _flat_end(labels, spacing)
    passed = {
        "order: the brightest tissue lies beside fluid, as in a FLAIR": _fluid_by_white(labels, spacing)
        <= _MOST_FLUID_BY_WHITE,
        f"view: the brain is cut off, across {flat:.0f} cm²": flat <= _MOST_FLAT_CM2,
        f"coverage: a channel has no data in {uncovered:.1%} of the brain, which the volumes lack": uncovered
        <= _MOST_UNCOVERED,
        f"size: {tissue:.0f} ml of grey and white matter is no whole human brain": _within(tissue, _TISSUE_ML),
        f"shape: the mask is {elongation:.1f} times as long as it is thick": elongation <= _MOST_ELONGATION,
        f"surface: {bare:.0%} of it is white matter, so the brain is cut off or the scan is no T1": bare <= _MOST_BARE,
        f"tissues: white matter is {white:.0%} of grey and white": _within(white, _WHITE_SHARE),
        f"fluid: CSF fills {fluid:.0%} of the mask": fluid <= _MOST_FLUID,
        f"contrast: {measures.contrast:.2f} is unlike a T1's": _within(measures.contrast, _CONTRAST),
        f"noise: {measures.noise:.2f} hides a contrast of {measures.contrast:.2f}": (
            measures.contrast >= _LEAST_CONTRAST_TO_NOISE * measures.noise
        ),
        f"outliers: no tissue explains {measures.outliers:.1%} of the voxels": measures.outliers
        <= _MOST_OUTLIERS * num_channels,
    }
    return [flag for flag, fine in passed.items() if not fine]


def _within(value: float, limits: tuple[float, float]) -> bool:
    return limits[0] <= value <= limits[1]


def _bare_share(labels: np.ndarray, spacing: Sequence[float]) -> float:
    """How much of the area of the mask's surface is white matter."""
    areas = np.zeros(_WHITE + 1)
    padded = np.pad(labels, 1)
    for axis, step in enumerate(spacing):
        along = np.moveaxis(padded, axis, 0)
        faces = (along[1:] == 0) != (along[:-1] == 0)
        areas += np.bincount(along[1:][faces] + along[:-1][faces], minlength=len(areas)) / step
    return float(areas[_WHITE] / areas.sum())


def _fluid_by_white(labels: np.ndarray, spacing: Sequence[float]) -> float:
    """How much fluid lies around white matter, as a share of that around grey."""
    labels, sigmas = labels[::2, ::2, ::2], _NEARBY / 2 / np.array(spacing)
    fluid = ndimage.gaussian_filter((labels < _GREY).astype(np.float32), sigmas, mode="constant", cval=1)
    sums, counts = (np.bincount(labels.ravel(), weights, _WHITE + 1) for weights in (fluid.ravel(), None))
    means = sums / np.maximum(counts, 1)
    return float(means[_WHITE] / (means[_GREY] or 1))


def _flat_end(labels: np.ndarray, spacing: Sequence[float]) -> float:
    """The most cm² of tissue on a side of the brain's box."""
    sides = (np.count_nonzero(labels.take(end, axis) >= _GREY) / spacing[axis] for axis in range(3) for end in (0, -1))
    return float(max(sides) * np.prod(spacing)) / _MM2_PER_CM2


def _elongation(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """The ratio of the longest principal axis to the shortest."""
    sites = np.argwhere(mask[::2, ::2, ::2] if mask[::2, ::2, ::2].any() else mask) * np.array(spacing)
    variances = np.linalg.eigvalsh(np.cov(sites.T, bias=True) + np.diag(np.square(spacing)) / 12)
    return float(np.sqrt(variances[-1] / variances[0]))
