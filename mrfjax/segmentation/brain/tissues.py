"""`segment_brain`: from a T1 scan of a head to fluid, grey matter and white matter."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.core.loop import Progress
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.summary import summary
from mrfjax.core.values import as_mask
from mrfjax.segmentation import checks
from mrfjax.segmentation.brain import gain, plausibility
from mrfjax.segmentation.brain.coarse import bounds
from mrfjax.segmentation.brain.extraction import brain_mask
from mrfjax.segmentation.brain.head import Head, coarse_signal
from mrfjax.segmentation.pipeline import segment
from mrfjax.segmentation.result import Segmentation

_NUM_TISSUES = 3
# EM fits a mild gain better than white matter alone can show it, but cannot start under a surface coil's. So it is
# left a gain whose standard deviation is this share of the contrast between grey and white.
_GAIN_LEFT = 0.25
# Where contrast is low, bone and flow voids would take a class, and grey and white share one. So values are raised to
# this many times that contrast below white matter, but never above this share of the fluid's value.
_DEEPEST, _BELOW_FLUID = 3.5, 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class Brain:
    """What `segment_brain` found. Look at `flags` before using the rest."""

    segmentation: Segmentation
    """Of the brain alone, with its black level at 0 and most of the coil's gain taken out. Channels are last."""
    _spacing: tuple[float, ...] = dataclasses.field(repr=False)

    def __repr__(self) -> str:
        return summary(self, "labels", "measures", "flags")

    @property
    def labels(self) -> np.ndarray:
        """uint8: 0 outside the brain, 1 CSF, 2 grey matter, 3 white matter."""
        return self.segmentation.labels

    @property
    def mask(self) -> np.ndarray:
        return self.labels > 0

    @property
    def fractions(self) -> np.ndarray:
        """`(*grid, 3)`: how much of each voxel each tissue fills."""
        return self.segmentation.fractions

    @property
    def corrected(self) -> np.ndarray:
        """The T1 without its bias field, and 0 outside the brain."""
        return self.segmentation.corrected[..., 0]

    @functools.cached_property
    def measures(self) -> plausibility.Measures:
        """The volumes in ml, from the fractions, and the scan's quality."""
        return plausibility.Measures.of(self.segmentation)

    @functools.cached_property
    def flags(self) -> list[str]:
        """Each reason to doubt the result. There is none for a plausible brain."""
        return plausibility.flags(self.measures, self.labels, self._spacing)


@with_progress_bar
def segment_brain(
    image: ArrayLike,
    spacing: Sequence[float],
    mask: ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    progress: Progress | None = None,
) -> Brain:
    """Find the brain in a T1 scan of a head, label its tissues, and check the result. This runs on the host.

    Args:
        image: A volume in any orientation, stripped or not.
        spacing: The size of a voxel along each axis, in millimetres.
        mask: Non-zero in the brain. By default it is that of `find_brain`.
        channel_axis: The axis that holds the T1 first, and then registered scans such as a T2 or FLAIR.
        progress: As for `segment`.

    Raises:
        ValueError: The image is not a volume of a head's size, or has nothing like white matter.
    """
    channels = checks.channels_last(image, channel_axis)
    if mask is None:
        head = Head.of(channels[..., 0], spacing)
        inside = brain_mask(head)
    else:
        inside = as_mask(checks.on_grid("the mask", mask, channels.shape[:-1]))
        if not inside.any():
            raise ValueError("the mask is empty")
        head = Head.of(channels[..., 0], spacing, inside)
    levelled = _levelled(channels, head.within(head.grids.down(inside) > 0.5), inside)
    found = segment(levelled, _NUM_TISSUES, inside, head.grids.spacing, channel_axis=-1, progress=progress)
    return Brain(found, head.grids.spacing)


def _levelled(channels: np.ndarray, head: Head, inside: np.ndarray) -> np.ndarray:
    """The brain, with its black at 0, and without the two things that keep EM from finding its tissues."""
    box, white = bounds(inside), head.white
    contrast = 1 - white.grey
    levelled = np.zeros(channels.shape, np.float32)
    for index, values in enumerate(np.moveaxis(channels, -1, 0)):
        black, level = head.black, white.level
        if index:
            black, signal = coarse_signal(values, head.grids, None)
            level = gain.fit_level(gain.logarithm(signal), white.core)
        usual, spread = np.median(level[white.core]), np.log(level[white.core]).std()
        strength = 1 - _GAIN_LEFT * contrast / spread if spread > _GAIN_LEFT * contrast else 0
        flat = np.subtract(values[box], black, dtype=float) / head.grids.up((level / usual) ** strength, box)
        if not index:
            flat = np.maximum(flat, usual * min(1 - _DEEPEST * contrast, _BELOW_FLUID * white.fluid))
        levelled[box][..., index] = np.where(inside[box], flat, 0)
    return levelled
