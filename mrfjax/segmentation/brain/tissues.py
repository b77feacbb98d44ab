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
from mrfjax.segmentation.brain.coarse import STEP, Grids, blur, bounds
from mrfjax.segmentation.brain.extraction import extract
from mrfjax.segmentation.brain.head import Head, coarse_signal
from mrfjax.segmentation.pipeline import segment
from mrfjax.segmentation.result import Segmentation
from mrfjax.segmentation.surround import fill_holes

_NUM_TISSUES = 3
# EM fits a mild gain better than white matter alone can show it, but cannot start under a surface coil's. So it is
# left a gain whose standard deviation is this share of the contrast between grey and white.
_GAIN_LEFT = 0.25
# Where contrast is low, bone and flow voids would take a class, and grey and white share one. So values are raised to
# this many times that contrast below white matter, but never above this share of the fluid's value.
_DEEPEST, _BELOW_FLUID = 3.5, 0.9
# Halfway from fluid to cortex, a voxel of the T1 is more fluid than tissue.
_HALF_FLUID = 0.5
# A coarse voxel that draws more than this share of its value from where a channel has no data would bend its gain.
_MOST_MISSING = 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Brain:
    """What `segment_brain` found. Look at `flags` before using the rest."""

    segmentation: Segmentation
    """Of `box` alone, with its black level at 0 and a strong gain taken out. Channels are last."""
    box: tuple[slice, ...]
    """Where the brain lies on the scan's grid."""
    _grids: Grids = dataclasses.field(repr=False)
    _uncovered: float = dataclasses.field(repr=False)

    def __repr__(self) -> str:
        return summary(self, "labels", "measures", "flags")

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """uint8: 0 outside the brain, 1 CSF, 2 grey matter, 3 white matter."""
        return self._whole(self.segmentation.labels)

    @property
    def mask(self) -> np.ndarray:
        """Where the labels are not 0."""
        return self.labels > 0

    @functools.cached_property
    def fractions(self) -> np.ndarray:
        """`(*grid, 3)`: how much of each voxel each tissue fills."""
        return self._whole(self.segmentation.fractions)

    @functools.cached_property
    def corrected(self) -> np.ndarray:
        """The T1 without its bias field, and 0 outside the brain."""
        return self._whole(self.segmentation.corrected[..., 0])

    def _whole(self, values: np.ndarray) -> np.ndarray:
        whole = np.zeros(self._grids.shape + values.shape[3:], values.dtype)
        whole[self.box] = values
        return whole

    @functools.cached_property
    def measures(self) -> plausibility.Measures:
        """The volumes in ml, from the fractions, and the scan's quality."""
        return plausibility.Measures.of(self.segmentation)

    @functools.cached_property
    def flags(self) -> list[str]:
        """Each reason to doubt the result. There is none for a plausible brain."""
        found = self.segmentation
        return plausibility.flags(
            self.measures, found.labels, self._grids.spacing, found.means.shape[1], self._uncovered
        )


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
            Where one of those is NaN or padded with 0, the brain is left out, and flagged.
        progress: As for `segment`.

    Raises:
        ValueError: The image is not a volume of a head's size, or has nothing like white matter.
    """
    channels = checks.channels_last(image, channel_axis)
    if mask is None:
        inside, head = extract(Head.of(channels[..., 0], spacing))
    else:
        inside = as_mask(checks.on_grid("the mask", mask, channels.shape[:-1]))
        if not inside.any():
            raise ValueError("the mask is empty")
        head = Head.of(channels[..., 0], spacing, inside)
        head = head.within(head.grids.down(inside) > 0.5)
    box = bounds(inside)
    levelled, whites = _levelled(channels, head, box)
    inside = inside[box] if mask is not None else _without_bone(inside[box], levelled, whites, head)
    levelled[~inside] = 0
    uncovered = np.count_nonzero(np.isnan(levelled[..., 1:]).any(axis=-1)) / np.count_nonzero(inside)
    found = segment(levelled, _NUM_TISSUES, inside, head.grids.spacing, channel_axis=-1, progress=progress)
    return Brain(found, box, head.grids, float(uncovered))


def _levelled(channels: np.ndarray, head: Head, box: tuple[slice, ...]) -> tuple[np.ndarray, list[float]]:
    """The brain without a black level, a strong gain or very dark values, and white matter's value in each channel."""
    white, contrast, levelled, whites = head.white, 1 - head.white.grey, [], []
    for index, values in enumerate(np.moveaxis(channels, -1, 0)):
        black, level, core = head.black, white.level, white.core
        if index:
            # Zeros that reach the grid's edge are padding. Others are only dark.
            known = np.isfinite(values)
            known &= fill_holes(known & (values != 0))
            core = core & (blur(head.grids.down(~known), STEP / 2) < _MOST_MISSING)
            if not core.any():
                raise ValueError(f"channel {index + 1} is 0 or NaN in the brain; expected a scan registered to the T1")
            black, signal = coarse_signal(values, head.grids, None)
            level = gain.fit_level(gain.logarithm(signal), core)
        usual, spread = np.median(level[core]), np.log(level[core]).std()
        strength = 1 - _GAIN_LEFT * contrast / spread if spread > _GAIN_LEFT * contrast else 0
        flat = np.subtract(values[box], black, dtype=float) / head.grids.up((level / usual) ** strength, box)
        if index:
            flat[~known[box]] = np.nan
        else:
            flat = np.maximum(flat, usual * min(1 - _DEEPEST * contrast, _BELOW_FLUID * white.fluid))
        levelled.append(flat)
        whites.append(float(usual))
    return np.stack(levelled, axis=-1, dtype=np.float32), whites


def _without_bone(inside: np.ndarray, levelled: np.ndarray, whites: list[float], head: Head) -> np.ndarray:
    """Bone and dura at the mask's rim are as dark as fluid in a T1, but a T2, whose fluid is bright, parts them."""
    dark = inside & (levelled[..., 0] < whites[0] * head.white.between(_HALF_FLUID))
    for values, white in zip(np.moveaxis(levelled, -1, 0)[1:], whites[1:], strict=True):
        if np.count_nonzero(dark & (values > white)) > np.count_nonzero(dark) / 2:
            inside = inside & fill_holes(inside & ~(dark & (values < white)))
    return inside
