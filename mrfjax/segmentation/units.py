"""Between an image's own units and those in which float32 resolves it."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.segmentation.checks import glance

# Sums of squares must stay finite in float32.
_FARTHEST = 1e12


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """An origin for each channel and a common step, in float64, so that scale and offset change no label."""

    origin: np.ndarray
    step: float

    @staticmethod
    def of(image: np.ndarray, mask: np.ndarray) -> "Units":
        values = glance(image, mask).astype(np.float64)
        origin = np.median(values, axis=0)
        distances = np.abs(values - origin)
        if not distances.any():
            distances = np.abs(image[mask] - origin)
        return Units(origin, float(np.median(distances[distances > 0])) if distances.any() else 1.0)

    def standard(self, values: ArrayLike) -> np.ndarray:
        """Values with their channels last."""
        with np.errstate(over="ignore"):
            moved = np.subtract(values, self.origin, dtype=np.float64)
            moved /= self.step
        return np.clip(moved, -_FARTHEST, _FARTHEST, out=moved).astype(np.float32)

    def original(self, values: ArrayLike) -> np.ndarray:
        return self.origin + self.step * np.asarray(values, np.float64)
