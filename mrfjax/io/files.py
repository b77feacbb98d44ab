"""One reader and one writer for every format."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.io.atomic import replacing
from mrfjax.io.formats import input_format, output_format
from mrfjax.io.image import MAX_LABELS, FileError, Image, blaming, describe_shape

# Labels stored with a slope come back near whole numbers, not on them.
_ROUNDING_TOLERANCE = 0.05


def read_image(path: str | os.PathLike[str]) -> Image:
    """Read a file, or a folder of DICOM slices, with its true values and geometry.

    Grey values saved as colour come back as one channel, and transparency is dropped.

    Raises:
        FileError: The file is missing, damaged, too large or not one image.
    """
    with blaming(Path(path), "read the image"):
        return _read(Path(path), as_labels=False)


def read_labels(path: str | os.PathLike[str]) -> Image:
    """Read a label map or mask as exact integers. A picture with a palette gives its indices.

    Raises:
        FileError: As for `read_image`, or the values are not labels.
    """
    with blaming(Path(path), "read the labels"):
        image = _read(Path(path), as_labels=True)
        if image.has_channels:
            raise ValueError("it is in colour; save labels as grey values or with a palette")
        distinct = np.unique(image.values)
        with np.errstate(invalid="ignore"):
            whole = np.abs(distinct - np.rint(distinct.astype(np.float64))) <= _ROUNDING_TOLERANCE
        whole &= np.abs(distinct.astype(np.float64)) < 2**31
        if not whole.all():
            raise ValueError(f"it holds {distinct[~whole][0]:g}, and labels are whole numbers below 2^31")
        if len(distinct) > MAX_LABELS:
            raise ValueError(f"it holds {len(distinct):,} values, over the limit of {MAX_LABELS:,} labels")
        if image.values.dtype.kind == "f":
            return image.with_values(np.rint(image.values).astype(np.int32))
        return image


def write_image(path: str | os.PathLike[str], values: ArrayLike, like: Image | None = None) -> None:
    """Write one value per site of `like`'s grid, with its geometry and nothing else from its header.

    The suffix chooses the format. Integers are stored exactly, in the narrowest type that holds them, and
    other numbers as float32. The file appears whole or not at all.

    Raises:
        FileError: The format cannot hold the values, or the file cannot be written.
    """
    path, values = Path(path), np.asarray(values)
    target = output_format(path, values.shape)
    with blaming(path, "write"):
        values = values.astype(_narrowest(values, target.dtypes))
        image = _checked(Image(values)) if like is None else like.with_values(values)
        with replacing(path) as temporary:
            target.load().write(temporary, image)
            _verify(temporary, image)


def _verify(path: Path, image: Image) -> None:
    """On a full disk, the NRRD and TIFF writers can return as if all were well."""
    with contextlib.suppress(FileError):
        stored = read_image(path).in_order(image.order).values
        if np.array_equal(stored.squeeze(), image.values.squeeze(), equal_nan=True):
            return
    raise OSError("the file does not read back whole; is the disk full?")


def _read(path: Path, *, as_labels: bool) -> Image:
    if path.stat().st_size == 0 and not path.is_dir():
        raise ValueError("the file is empty")
    image = _checked(input_format(path).load().read(path, as_labels))
    values = image.values
    dtype = np.uint8 if values.dtype == bool else values.dtype.newbyteorder("=")
    image = dataclasses.replace(image, values=values.astype(dtype, copy=False))
    if image.has_channels and (values == values[..., :1]).all():
        return image.with_values(image.values[..., 0].copy())
    return image


def _checked(image: Image) -> Image:
    if image.values.dtype.kind not in "buif":
        raise ValueError(f"its values are {image.values.dtype.name}, not real numbers")
    if len(image.shape) not in (2, 3) or image.values.size == 0:
        raise ValueError(f"its shape is ({describe_shape(image.shape)}), not that of an image or volume")
    if not np.isfinite(image.affine).all() or np.linalg.det(image.affine) == 0:
        raise ValueError("its header gives a spacing or direction that is zero or not finite")
    return image


def _narrowest(values: np.ndarray, dtypes: tuple[str, ...]) -> str:
    if values.dtype.kind == "f" and "float32" in dtypes:
        return "float32"
    low, high = values.min(), values.max()
    for dtype in dtypes:
        if values.dtype.kind in "bui" and dtype != "float32":
            limits = np.iinfo(dtype)
            if limits.min <= int(low) and int(high) <= limits.max:
                return dtype
    raise ValueError(f"this format cannot hold {values.dtype} values from {low} to {high}; try .nii.gz")
