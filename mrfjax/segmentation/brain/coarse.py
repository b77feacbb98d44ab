"""The grid of 2 mm cubes on which a brain is found, and morphology on it in millimetres."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

STEP = 2.0
"""In mm. It resolves the cortex and the skull, and averages the noise of finer scans away."""

# From this many mm, a Gaussian is applied through samples. In its sigmas, they lie this far apart, which errs by
# a thousandth, and reach this far.
_WIDE, _SAMPLING, _TAIL = 10.0, 0.75, 3.0


@dataclasses.dataclass(frozen=True)
class Grids:
    """A scan's own grid and the coarse one. They share their middle, so a flipped scan gives the flipped result."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    def down(self, values: np.ndarray) -> np.ndarray:
        """The scan's values on the coarse grid."""
        sizes = (round(size * step / STEP) for size, step in zip(self.shape, self.spacing, strict=True))
        return _resample(values, self.spacing, [_centres(size, STEP) for size in sizes])

    def up(self, coarse: np.ndarray, box: Sequence[slice]) -> np.ndarray:
        """Coarse values on a box of the scan's grid."""
        places = (_centres(size, step)[part] for size, step, part in zip(self.shape, self.spacing, box, strict=True))
        return _resample(coarse, [STEP] * 3, places)

    def box(self, region: np.ndarray) -> tuple[slice, ...]:
        """The part of the scan's grid that a coarse region reaches when it is interpolated."""
        parts = []
        for part, count, size, step in zip(bounds(region), region.shape, self.shape, self.spacing, strict=True):
            first, last = _centres(count, STEP)[part][[0, -1]]
            parts.append(slice(*np.searchsorted(_centres(size, step), [first - STEP, last + STEP]).tolist()))
        return tuple(parts)


def _centres(size: int, step: float) -> np.ndarray:
    return (np.arange(size) - (size - 1) / 2) * step


def _resample(values: np.ndarray, steps: Sequence[float], places: Iterable[np.ndarray]) -> np.ndarray:
    """Voxels finer than the coarse grid's are averaged over its width, and others are interpolated linearly."""
    for step, wanted in zip(steps, places, strict=True):
        own = _centres(len(values), step)
        weights = np.clip((step + max(step, STEP)) / 2 - np.abs(own[:, None] - wanted.clip(own[0], own[-1])), 0, step)
        values = _along_first(values, weights / weights.sum(axis=0))
    return values


def _along_first(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """This moves the first axis to the end, so three such products restore the order."""
    return np.tensordot(values.astype(np.float32, copy=False), weights.astype(np.float32), (0, 0))


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter of `sigma` mm, with zeros beyond the grid, as matrix products."""
    for matrices in zip(*(_gaussian(size, sigma) for size in values.shape), strict=True):
        for matrix in matrices:
            values = _along_first(values, matrix)
    return values


@functools.lru_cache
def _gaussian(size: int, sigma: float) -> list[np.ndarray]:
    """Factors of the filter's matrix. A wide Gaussian is two narrower ones, with only a few samples between them."""
    if sigma < _WIDE:
        return [ndimage.gaussian_filter1d(np.eye(size), sigma / STEP, mode="constant")]
    samples = _centres(int(size * STEP / (_SAMPLING * sigma) + 2 * _TAIL / _SAMPLING), _SAMPLING * sigma)
    offsets = (_centres(size, STEP)[:, None] - samples) / sigma
    half = np.exp(-(offsets**2)) * (np.abs(offsets) < _TAIL) / (sigma * np.sqrt(np.pi))
    return [half * STEP, half.T * _SAMPLING * sigma]


def distance_to(region: np.ndarray) -> np.ndarray:
    """In mm, between the centres of voxels."""
    return ndimage.distance_transform_edt(~region, STEP).astype(np.float32)


def closing(region: np.ndarray, radius: float) -> np.ndarray:
    """The region with every gap filled that a ball of `radius` mm cannot enter."""
    margin, box, closed = int(radius / STEP) + 1, bounds(region), np.zeros_like(region)
    beyond = distance_to(np.pad(region[box], margin)) > radius
    closed[box] = distance_to(beyond)[(slice(margin, -margin),) * 3] > radius
    return closed


def bounds(region: np.ndarray) -> tuple[slice, ...]:
    """The box around a region that is not empty."""
    return ndimage.find_objects(region.view(np.uint8))[0]


def piece(region: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """The connected part of a region that holds the most of `anchor`; nothing if none holds any."""
    parts, _ = ndimage.label(region)
    return region & (parts == np.bincount(parts[anchor & region], minlength=1).argmax())
