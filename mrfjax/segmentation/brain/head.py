"""What is known of a scan before its brain is: its black level, its white matter, and the coil's gain."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from mrfjax.core.settings import as_spacing
from mrfjax.segmentation.brain.coarse import STEP, Grids
from mrfjax.segmentation.brain.white import WhiteMatter

# In mm. A view that is narrower than this on an axis holds too little of a brain to find it, and none is so wide.
_LEAST_VIEW, _MOST_VIEW = 20.0, 1000.0
# Black is this low quantile, since resampling rings below it. Above this high one lie only fat and hot voxels.
_BLACK, _TOP = 0.01, 0.9999
# In mm³: the largest brain with its fluid, and the range of the cores of white matter that heads have.
_LARGEST_BRAIN, _CORE_VOLUMES = 2.3e6, (1e5, 1.2e6)


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A T1 scan, with coarse maps of it."""

    values: np.ndarray
    grids: Grids
    black: float
    """The value of no signal."""
    signal: np.ndarray
    """What lies above black, on the coarse grid."""
    white: WhiteMatter

    @staticmethod
    def of(values: np.ndarray, spacing: Sequence[float], mask: np.ndarray | None = None) -> "Head":
        if values.ndim != 3:
            raise ValueError(f"a head needs a volume with three axes, but the image has shape {values.shape}")
        grids = Grids(values.shape, tuple(as_spacing(spacing, 3)))
        view = np.multiply(grids.shape, grids.spacing)
        if view.min() < _LEAST_VIEW or view.max() > _MOST_VIEW:
            raise ValueError(
                f"the image spans {' x '.join(f'{side:.4g}' for side in view)} mm, where a head needs about 200 each "
                "way; check that it is a whole scan, and that its spacing is in millimetres"
            )
        black, signal = coarse_signal(values, grids, mask)
        return Head(values, grids, black, signal, WhiteMatter.in_head(signal))

    def within(self, brain: np.ndarray) -> "Head":
        """The same scan, with what a coarse mask of its brain tells."""
        return dataclasses.replace(self, white=self.white.in_brain(self.signal, brain))

    @property
    def relative(self) -> np.ndarray:
        """The coarse scan, from 0 at black to 1 in white matter."""
        return self.signal / self.white.level

    def relative_in(self, box: tuple[slice, ...]) -> np.ndarray:
        """The same on a box of the scan's own grid."""
        signal = np.subtract(self.values[box], self.black, dtype=float).astype(np.float32)
        return signal / self.grids.up(self.white.level, box)


def is_whole_head(values: np.ndarray, spacing: Sequence[float], classified: np.ndarray) -> bool:
    """Whether a region is too large for a brain, and holds something like a brain's white matter."""
    if np.count_nonzero(classified) * math.prod(spacing) < _LARGEST_BRAIN:
        return False
    try:
        core = Head.of(values, spacing).white.core
    except ValueError:
        return False
    return bool(_CORE_VOLUMES[0] < np.count_nonzero(core) * STEP**3 < _CORE_VOLUMES[1])


def coarse_signal(values: np.ndarray, grids: Grids, mask: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The black level, and what lies above it on the coarse grid. Padding and NaN are black, whatever their value."""
    known = np.isfinite(values)
    corners = [values[corner] for corner in itertools.product((0, -1), repeat=3)]
    padding = next((value for value in corners if corners.count(value) >= len(corners) / 2), None)
    if padding is not None:
        known &= values != padding
    sample = values[::2, ::2, ::2][known[::2, ::2, ::2]].astype(np.float64)
    if not sample.size or sample.min() == sample.max():
        raise ValueError("no brain was found: the image is blank, or holds only a mask")
    black, middle, top = np.quantile(sample, [_BLACK, 0.5, _TOP]).tolist()
    # A stripped scan has no air left, but its padding is the true zero, unless it lies far below the values.
    if padding is not None and 0 < black - float(padding) < middle - black:
        black = float(padding)
    signal = np.zeros_like(values, np.float32)
    np.subtract(values, black, out=signal, where=known if mask is None else known & mask, dtype=float)
    return black, grids.down(signal.clip(0, top - black, out=signal))
