"""Which sites are classified, and the window around them in which the work is done."""

import dataclasses
import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.core.values import as_mask
from mrfjax.segmentation.checks import count_distinct, on_grid
from mrfjax.segmentation.surround import fill_holes, find_surround

# A picture is padded to a square of at least this side, if that adds no more than these sites.
_LEAST_SIDE, _MOST_PADDING = 64, 1 << 18
# An axis this short limits the degree of the bias field, so it is not padded.
_FEW = 4


@dataclasses.dataclass(frozen=True)
class Window:
    """A box in a grid, without its axes of length 1, and padded to one of a few sizes.

    Scans of different heads then share one compiled program.
    """

    shape: tuple[int, ...]
    box: tuple[slice, ...]

    @staticmethod
    def around(mask: np.ndarray) -> "Window":
        axes = set(range(mask.ndim))
        hits = (np.flatnonzero(mask.any(axis=tuple(axes - {axis}))) for axis in range(mask.ndim))
        return Window(mask.shape, tuple(slice(int(found[0]), int(found[-1]) + 1) for found in hits))

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.box)

    @property
    def axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.extent) if size > 1] or [0]

    @property
    def tight(self) -> tuple[int, ...]:
        return tuple(self.extent[axis] for axis in self.axes)

    @property
    def padded(self) -> tuple[int, ...]:
        side = max(_LEAST_SIDE, 1 << (max(self.tight) - 1).bit_length())
        # A picture takes seconds to compile, and far less to segment.
        picture = len(self.tight) == 2 and min(self.tight) > _FEW and side**2 - math.prod(self.tight) <= _MOST_PADDING
        if picture:
            return side, side
        sizes = tuple(map(_round_up, self.tight))
        # Brains at 1 mm are 115 to 155 voxels wide and high, so a step at 128 would part every cohort.
        return tuple(160 if size == 128 and max(sizes) > 128 else size for size in sizes)

    @property
    def core(self) -> tuple[slice, ...]:
        """Where the box lies in the padded window."""
        return tuple(map(slice, self.tight))

    def crop(self, array: np.ndarray) -> np.ndarray:
        """The box. Axes after the grid's ride along, here and below."""
        return array[self.box].reshape(self.tight + array.shape[len(self.shape) :])

    def pad(self, cropped: np.ndarray) -> np.ndarray:
        padded = np.zeros(self.padded + cropped.shape[len(self.tight) :], cropped.dtype)
        padded[self.core] = cropped
        return padded

    def uncrop(self, cropped: np.ndarray) -> np.ndarray:
        """The whole grid, with zeros around the box."""
        further = cropped.shape[len(self.tight) :]
        whole = np.zeros(self.shape + further, cropped.dtype)
        whole[self.box] = cropped.reshape(self.extent + further)
        return whole


def _round_up(size: int) -> int:
    """The next of 1, 2, 3, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, and so on in quarters."""
    step = 1 if size <= _FEW else 8 if size <= 8 else 16 if size <= 64 else max(32, 2 ** ((size - 1).bit_length() - 3))
    return -(-size // step) * step


@dataclasses.dataclass(frozen=True, eq=False)
class Foreground:
    """The sites to classify, as a mask on the window's box, and what was left out unasked."""

    window: Window
    mask: np.ndarray
    surround: np.ndarray | None
    num_not_finite: int

    @staticmethod
    def find(image: np.ndarray, mask: ArrayLike | Literal["none"] | None, num_classes: int) -> "Foreground":
        """`image` has its channels last."""
        wanted = _given_mask(mask, image.shape[:-1])
        inside = wanted & np.isfinite(image).all(-1) if image.dtype.kind == "f" else wanted
        num_not_finite = int(np.count_nonzero(wanted) - np.count_nonzero(inside))
        if not inside.any():
            raise ValueError("the image has no finite values" if num_not_finite else "the mask is empty")

        if mask is None and (found := find_surround(image)) is not None:
            surround, other = found[0], inside & ~found[1]
            if count_distinct(image, other, num_classes) >= num_classes:
                window = Window.around(other)
                filled = window.crop(inside) & fill_holes(window.crop(other))
                return Foreground(window, filled, surround, num_not_finite)
        window = Window.around(inside)
        return Foreground(window, window.crop(inside), None, num_not_finite)


def _given_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    if mask is None or (isinstance(mask, str) and mask == "none"):
        return np.ones(shape, bool)
    if isinstance(mask, str):
        raise ValueError(f"the mask must be an array, None or 'none', not {mask!r}")
    return as_mask(on_grid("the mask", mask, shape))
