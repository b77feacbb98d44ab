"""Which sites are classified, and the window around them in which the work is done."""

import dataclasses
import itertools
import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.segmentation.checks import count_distinct, on_grid

# The share of the image's edges that a surround must hold. Noise clipped at zero reaches about a half.
_SURROUND_SHARE = 0.75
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
        return (side, side) if picture else tuple(map(_round_up, self.tight))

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

        if mask is None and (surround := _edge_value(image)) is not None:
            other = inside & (image != surround).any(-1)
            if count_distinct(image, other, num_classes) >= num_classes:
                window = Window.around(other)
                filled = window.crop(inside) & _fill_holes(window.crop(other))
                return Foreground(window, filled, surround, num_not_finite)
        window = Window.around(inside)
        return Foreground(window, window.crop(inside), None, num_not_finite)


def _given_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    if mask is None or (isinstance(mask, str) and mask == "none"):
        return np.ones(shape, bool)
    if isinstance(mask, str):
        raise ValueError(f"the mask must be an array, None or 'none', not {mask!r}")
    return np.nan_to_num(on_grid("the mask", mask, shape)) != 0


def _edge_value(image: np.ndarray) -> np.ndarray | None:
    """The value that fills most of the image's edges.

    The edges of a volume are its twelve lines, not its faces, which in a thin slab cut through the object.
    """
    grid = image.squeeze(tuple(axis for axis, size in enumerate(image.shape[:-1]) if size == 1))
    ndim = grid.ndim - 1
    if ndim < 2:
        return None
    ends = itertools.product((0, -1), repeat=ndim - 1)
    edges = np.concatenate([np.moveaxis(grid, axis, -2)[end] for end in ends for axis in range(ndim)])
    values, counts = np.unique(edges[np.isfinite(edges).all(-1)], return_counts=True, axis=0)
    return values[counts.argmax()] if counts.size and counts.max() >= _SURROUND_SHARE * len(edges) else None


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """The mask with every false region that is cut off from the border made true."""
    # A flood from a layer around the mask, which a second layer keeps inside the array.
    dry = np.ascontiguousarray(np.pad(~mask, 2))
    front = np.flatnonzero(np.pad(np.pad(np.zeros(mask.shape, bool), 1, constant_values=True), 1))
    flat = dry.reshape(-1)
    while front.size:
        reached = []
        for step in (sign * stride for stride in dry.strides for sign in (1, -1)):
            neighbours = front + step
            reached.append(neighbours[flat[neighbours]])
            flat[reached[-1]] = False
        front = np.concatenate(reached)
    return mask | dry[(slice(2, -2),) * mask.ndim]
