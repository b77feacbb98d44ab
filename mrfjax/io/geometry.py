"""The same grid in another axis orientation. Nothing here resamples."""

import itertools
from collections.abc import Iterator

import numpy as np

from mrfjax.io.image import Image, describe_shape

_TOLERANCE = 0.05  # in voxels; headers round positions to float32 or to a few decimals


def align(other: Image, image: Image) -> np.ndarray:
    """The values of a one-channel image, such as a mask, indexed like `image`.

    If both files state their place in space, axes are permuted and flipped to match, and labels that were cropped
    are padded with 0. If one does not, rows are matched to rows, and only the shapes can be checked.

    Raises:
        ValueError: The two are on different grids.
    """
    if other.located and image.located:
        for affine in _placements(image, other):
            if (values := _on_lattice(other, affine, (*image.shape, 1)[:3])) is not None:
                return values.reshape(image.shape)
    else:
        values = other.in_order(image.order).values
        if values.squeeze().shape == tuple(size for size in image.shape if size != 1):
            return values.reshape(image.shape)
    raise ValueError(f"its grid is {_describe(other)}, but the image's is {_describe(image)}")


def _placements(image: Image, other: Image) -> Iterator[np.ndarray]:
    """Where an image lies, and where a tool that drew `other` on it may have taken it to lie."""
    yield image.affine
    yield np.diag([(other.unit or 1) / (image.unit or 1)] * 3 + [1]) @ image.affine  # most tools drop the unit
    if image.order == "xyz" and hasattr(image.header, "get_qform") and image.header["qform_code"]:
        yield image.header.get_qform()  # ITK can prefer it to the sform


def _on_lattice(other: Image, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    moved = _reorient(other, affine, "RAS")
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n - 1) for n in moved.shape))]).T
    shifts = (np.linalg.solve(affine, moved.affine @ corners) - corners)[:3]
    before = np.rint(shifts[:, 0]).astype(int)
    margins = np.column_stack([before, shape - before - moved.shape])
    # Cropping an array under its old header leaves the origin where it was, and the labels in the wrong place.
    origin = np.linalg.solve(affine, other.affine)[:3, 3]
    cropped = other.kind == "segments" or (other.kind == "labels" and np.abs(origin).max() > _TOLERANCE)
    if np.abs(shifts - before[:, None]).max() > _TOLERANCE or margins.min() < 0 or (margins.any() and not cropped):
        return None
    return np.pad(moved.values, margins) if margins.any() else moved.values


def upright(image: Image) -> Image:
    """A one-channel image in a standard orientation, so that results do not depend on how it was stored.

    A volume's axes point right, anterior and superior. A single slice gets three axes too, and lies as a
    radiologist views it. An image that states no orientation is returned as it is. Its values are a view.
    `align` undoes this.
    """
    codes = "RAS" if image.values.squeeze().ndim == 3 else "IPL"
    return _reorient(image, np.eye(4), codes) if image.located else image


def _reorient(image: Image, frame: np.ndarray, codes: str) -> Image:
    """The image with its axes pointing as the codes say, where "RAS" stands for the axes of the affine `frame`."""
    from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

    orientation = ornt_transform(io_orientation(np.linalg.solve(frame, image.affine)), axcodes2ornt(codes))
    values = np.atleast_3d(image.values)
    affine = image.affine @ inv_ornt_aff(orientation, values.shape)
    return Image(apply_orientation(values, orientation), affine, located=True, unit=image.unit)


def _describe(image: Image) -> str:
    if not image.located:
        return describe_shape(image.shape)
    rows = "; ".join(" ".join(f"{entry + 0:.6g}" for entry in row) for row in image.affine[:3].round(6))
    return f"{describe_shape(image.shape)} with affine [{rows}]"
