"""One reader and one writer for every format."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.io import labels
from mrfjax.io.atomic import replacing
from mrfjax.io.formats import input_format, output_format
from mrfjax.io.image import FileError, Image, blaming, describe_shape


def read_image(path: str | os.PathLike[str]) -> Image:
    """Read a file, or a folder of DICOM slices, with its true values and geometry.

    Grey values saved as colour come back as one channel, and transparency is dropped.

    Raises:
        FileError: The file is missing, damaged, too large or not one image.
    """
    with blaming(Path(path), "read the image"):
        return _read(Path(path), as_labels=False)


def read_labels(path: str | os.PathLike[str]) -> Image:
    """Read a label map as exact integers. A palette gives its indices, and flat colours a label each.

    Raises:
        FileError: As for `read_image`, or the values are not labels.
    """
    with blaming(Path(path), "read the labels"):
        image = _read(Path(path), as_labels=True)
        return image.with_values((labels.from_colours if image.has_channels else labels.from_numbers)(image.values))


def read_mask(path: str | os.PathLike[str]) -> Image:
    """Read where a file is neither 0 nor NaN, nor black or transparent. It may hold any numbers, as a scan does.

    Raises:
        FileError: As for `read_image`.
    """
    from mrfjax.core.values import as_mask

    with blaming(Path(path), "read the mask"):
        image = _read(Path(path), as_labels=True)
        inside = as_mask(image.values)
        return image.with_values(inside.any(axis=-1) if image.has_channels else inside)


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
        values = values.astype(_narrowest(values, target.dtypes), copy=False)
        image = _checked(Image(values)) if like is None else like.with_values(values)
        with replacing(path) as temporary:
            target.load().write(temporary, image)
            if target.module != "nifti":
                _verify(temporary, image)


def _verify(path: Path, image: Image) -> None:
    """On a full disk, the NRRD and TIFF writers can return as if all were well. nibabel raises an error."""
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
    kind = "labels" if as_labels and image.kind == "image" else image.kind
    image = dataclasses.replace(image, values=values.astype(dtype, copy=False), kind=kind)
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
