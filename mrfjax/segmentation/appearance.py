"""What each label looks like: smoothed histograms of colours (Boykov and Jolly, 2001)."""

import dataclasses

import numpy as np
from scipy import ndimage

_BINS = {1: 128, 2: 64, 3: 40}
# Colours beyond this many standard deviations of the strokes' share the outermost bins.
_RANGE = 3.0
# A stroke samples few of its object's colours. The wider, fainter kernels give any other to the label nearest to it.
# Each has a width, in the same unit, and a mass.
_KERNELS = ((0.1, 1.0), (0.3, 0.1), (0.9, 0.01))


@dataclasses.dataclass(frozen=True, eq=False)
class Histograms:
    """Each site's bin among `shape` cubes of side `width`."""

    bins: np.ndarray
    shape: tuple[int, ...]
    width: float

    @staticmethod
    def of(colours: np.ndarray) -> "Histograms":
        """For `(*grid, C)` colours with mean 0 and variance 1 over the strokes."""
        shape = (_BINS[colours.shape[-1]],) * colours.shape[-1]
        places = np.rint((colours / _RANGE + 1) / 2 * (shape[0] - 1)).clip(0, shape[0] - 1).astype(np.intp)
        width = 2 * _RANGE / (shape[0] - 1)
        return Histograms(np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), shape), shape, width)

    def posteriors(self, labels: np.ndarray, num_labels: int) -> np.ndarray:
        """`(*grid, K)`: how likely each site's colour makes each label, learnt from labels 1..K. All start equal."""
        size = int(np.prod(self.shape))
        counts = np.bincount((self.bins + size * labels).ravel(), minlength=size * (num_labels + 1))
        counts = counts.reshape(-1, size)[1:].astype(np.float32)
        shares = (counts / counts.sum(axis=1, keepdims=True)).reshape(-1, *self.shape)
        axes = tuple(range(1, shares.ndim))
        densities = np.finfo(np.float32).tiny + sum(
            mass * ndimage.gaussian_filter(shares, width / self.width, mode="constant", axes=axes)
            for width, mass in _KERNELS
        )
        return (densities / densities.sum(axis=0)).reshape(-1, size).T.copy()[self.bins]
