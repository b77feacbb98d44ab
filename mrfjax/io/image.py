"""An image with its place in space, and the limits on what is read."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

MAX_VOXELS = 2**29
"""The most values a file may hold: 2,048 slices of 512x512."""

MAX_LABELS = 4096
"""The most distinct values a label map may hold."""

AxisOrder = Literal["xyz", "zyx"]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Between the world axes of DICOM and ITK and those of NIfTI. It is its own inverse."""

# ITU-R BT.601, which Pillow uses too.
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
# ITK starts its messages with places in its source and an object's address.
_SOURCE_LOCATION = re.compile(r"^Exception thrown in SimpleITK .*?:\d+: (.*?(ITK |s?itk::)ERROR: (\w+ ?\(\w+\): )?)?")
_UNIT_NAMES = {
    1e-9: "pm picometer picometre",
    1e-7: "å a angstrom ångström",
    1e-6: "nm nanometer nanometre",
    1e-3: "um μm µm micron micrometer micrometre",
    1.0: "mm millimeter millimetre",
    10.0: "cm centimeter centimetre",
    25.4: "in inch",
    1000.0: "m meter metre",
}


class FileError(ValueError):
    """A file cannot be used. The message is one line: the file, then the cause."""


@contextlib.contextmanager
def blaming(path: Path, action: str) -> Iterator[None]:
    """Turn whatever a file library raises into a `FileError` that names the file."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
        raise FileError(f"{path}: cannot {action}: {_SOURCE_LOCATION.sub('', cause)}") from error


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """Values on a grid of two or three axes, and where that grid lies.

    Attributes:
        values: `(*grid)`, or `(*grid, channels)` if `has_channels`.
        affine: 4x4, from an index into `values` (padded with 0 to three axes) to RAS millimetres.
        order: "xyz" if the first axis runs along a row, as nibabel has it; "zyx" if the last does, as
            Pillow, tifffile and SimpleITK have it; None for a bare array.
        located: Whether the file states a position and orientation. If not, `affine` holds only spacing.
        has_channels: Whether the last axis holds colours or channels.
        header: What the writer of the same format needs to repeat the geometry exactly.
        unit: The millimetres in the file's own unit of length; None if it states no spacing.
        kind: "labels" are 0 beyond their grid. So are an editor's "segments", whose position is always true.
    """

    values: np.ndarray
    affine: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(4))
    order: AxisOrder | None = None
    located: bool = False
    has_channels: bool = False
    header: Any = None
    unit: float | None = None
    kind: Literal["image", "labels", "segments"] = "image"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        # Converting in silence would drop the spacing and the orientation.
        raise TypeError("expected an array, but got an Image: pass its .values")

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's shape, without channels."""
        return self.values.shape[:-1] if self.has_channels else self.values.shape

    @property
    def spacing(self) -> tuple[float, ...]:
        """The distance between neighbours along each axis, in millimetres; 1 where the file gives none."""
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())

    @property
    def calibrated(self) -> bool:
        """Whether the file states a spacing, with or without a position."""
        return self.located or self.unit is not None

    @property
    def has_volume(self) -> bool:
        """Whether its sites have a true volume, as Analyze's do. A picture's thickness may only be assumed."""
        return self.located or (self.calibrated and self.order == "xyz" and len(self.shape) == 3)

    def squeezed(self) -> np.ndarray:
        """The values, with two grid axes if they are a single slice of a volume."""
        is_slice = len(self.shape) == 3 and 1 in self.shape
        return self.values.squeeze(self.shape.index(1)) if is_slice else self.values

    def with_values(self, values: np.ndarray) -> "Image":
        """One value for each site of the same grid."""
        if values.shape != self.shape:
            raise ValueError(f"values of shape {values.shape} do not fit a grid of shape {self.shape}")
        return dataclasses.replace(self, values=values, has_channels=False)

    def split(self) -> list["Image"]:
        """Each channel as an image of its own."""
        return [self.with_values(part) for part in np.moveaxis(self.values, -1, 0)] if self.has_channels else [self]

    def grey(self) -> "Image":
        """This image with one channel: the luminance, if it is in colour."""
        if not self.has_channels:
            return self
        if self.values.shape[-1] != len(_LUMINANCE):
            raise ValueError(f"it has {self.values.shape[-1]} channels; save the one to use as its own file")
        return self.with_values(self.values @ _LUMINANCE)

    def in_order(self, order: AxisOrder | None) -> "Image":
        """A one-channel image with its axes in the given order. Bare arrays are never transposed."""
        if order is None or self.order in (None, order):
            return self
        affine = reverse_axes(self.affine, self.values.ndim)
        return dataclasses.replace(self, values=self.values.T, affine=affine, order=order)


def millimetres(unit: str) -> float | None:
    """The length of a unit in any usual spelling, or None if it is not a length."""
    name = re.sub(r"(?<=inch)es$|(?<=...)s$", "", unit.strip().lower())
    return next((length for length, names in _UNIT_NAMES.items() if name in names.split()), None)


def reverse_axes(affine: np.ndarray, ndim: int) -> np.ndarray:
    """The affine of the transposed grid."""
    return affine[:, [*reversed(range(ndim)), *range(ndim, 4)]]


def raster_affine(spacing: Sequence[float]) -> np.ndarray:
    """Where ITK and its viewers put a "zyx" grid that states no position."""
    scales = [*reversed(spacing), 1.0, 1.0][:4]
    return reverse_axes(LPS_TO_RAS @ np.diag(scales), len(spacing))


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape, as a header claims it, before any memory is spent on it."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise ValueError(f"its size, {describe_shape(shape)}, is over the limit of {MAX_VOXELS:,} voxels")


def single_volume(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape without its axes past the third, which must have length 1."""
    check_size(shape)
    if (count := math.prod(map(int, shape[3:]))) != 1:
        raise ValueError(f"it holds {count} volumes ({describe_shape(shape)}); save one as its own file")
    return tuple(shape[:3])


def describe_shape(shape: Sequence[int]) -> str:
    """A shape as people write it, such as 181x217x181."""
    return "x".join(map(str, shape))
