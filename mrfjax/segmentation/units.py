"""Between an image's own units and those in which float32 resolves it."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.segmentation.checks import glance

# Sums of squares must stay finite in float32.
_FARTHEST = 1e12
# An offset or a scale alters a value's last digits, and where no classes stand out, EM can grow that into other labels.
# So values are rounded to this share of their channel's spread, which is far below any that a class can have.
_RESOLUTION = 2.0**-16


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """An origin for each channel and a common step, in float64, so that scale and offset change no label."""

    origin: np.ndarray
    step: float
    resolution: np.ndarray
    """For each channel, in steps."""

    @staticmethod
    def of(image: np.ndarray, mask: np.ndarray) -> "Units":
        values = glance(image, mask).astype(np.float64)
        origin = np.median(values, axis=0)
        distances = np.abs(values - origin)
        if not distances.any():
            distances = np.abs(image[mask] - origin)
        step = _spread(distances)
        # As a power of two, the resolution itself has no digits to alter.
        return Units(origin, step, _RESOLUTION * 2.0 ** np.round(np.log2([_spread(own) / step for own in distances.T])))

    def standard(self, values: ArrayLike, *, rounded: bool = False) -> np.ndarray:
        """Values with their channels last."""
        with np.errstate(over="ignore"):
            moved = np.subtract(values, self.origin, dtype=np.float64)
            moved /= self.step * self.resolution if rounded else self.step
            if rounded:
                np.rint(moved, out=moved)
                moved *= self.resolution
        return np.clip(moved, -_FARTHEST, _FARTHEST, out=moved).astype(np.float32)

    def original(self, values: ArrayLike) -> np.ndarray:
        return self.origin + self.step * np.asarray(values, np.float64)


def _spread(distances: np.ndarray) -> float:
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0
