"""A classifier's output in files: an array with an axis of classes, or an image for each class."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mrfjax.io.files import read_image
from mrfjax.io.formats import split_name
from mrfjax.io.geometry import align
from mrfjax.io.image import Image, blaming, describe_shape

ARRAY_SUFFIXES = (".npy", ".npz")
# nnU-Net's names for the array, in versions 2 and 1. It saves (K, z, y, x), whatever the image's format.
_NNU_NET_KEYS = ("probabilities", "softmax")
_LEVELS = (np.uint8, np.uint16)


def read_probabilities(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], image: Image, class_axis: int | None = None
) -> np.ndarray:
    """Read `(*image.shape, K)` scores, from one `.npy` or `.npz` file or from a file for each class.

    An array's class axis is the one that the image's shape leaves over, or `class_axis`. Its other axes are in the
    order of `image.values`, or the reverse if only that fits; nnU-Net's are known to be z, y, x. Unsigned integers of
    8 or 16 bits are divided by their greatest possible value, unless none is above 1.

    Raises:
        FileError: A file is damaged, holds labels or does not fit the image, or the class axis is ambiguous.
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    parts = []
    for path in files:
        with blaming(path, "read the probabilities"):
            is_array = split_name(path)[1] in ARRAY_SUFFIXES
            parts.append(_read_array(path, image, class_axis) if is_array else _read_map(path, image))
            if len(files) > 1 and parts[-1].shape[-1] > 1:
                raise ValueError(f"it holds {parts[-1].shape[-1]} classes; give it alone, or one file for each class")
            if len(files) == 1 and _is_label_map(parts[0]):
                raise ValueError(f"it holds labels up to {parts[0].max()}; give the probability of each class")
    # A class that is nearly absent still has the scale of the others.
    levels = [part.dtype in _LEVELS for part in parts]
    if any(whole and part.max() > 1 for part, whole in zip(parts, levels, strict=True)):
        parts = [p / np.float32(np.iinfo(p.dtype).max) if whole else p for p, whole in zip(parts, levels, strict=True)]
    return np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


def _is_label_map(part: np.ndarray) -> bool:
    """Whether one map of levels has mostly flat regions, all of which would be scaled to nothing."""
    if part.shape[-1] > 1 or part.dtype not in _LEVELS or not 1 < part.max() < np.iinfo(part.dtype).max / 2:
        return False
    flat = [np.roll(part, 1, axis) == part for axis in range(part.ndim - 1)]
    return np.all(flat, axis=0)[part > 0].mean() > 0.5


def _read_map(path: Path, image: Image) -> np.ndarray:
    return np.stack([align(channel, image) for channel in read_image(path).split()], axis=-1)


def _read_array(path: Path, image: Image, class_axis: int | None) -> np.ndarray:
    from mrfjax.segmentation.predictions import class_axes

    array, from_nnu_net = _load(path)
    if class_axis is not None and not -array.ndim <= class_axis < array.ndim:
        raise ValueError(f"its shape, {describe_shape(array.shape)}, has no axis {class_axis}")
    # Axes of length 1, such as a batch of one, tell nothing.
    kept = [axis for axis, size in enumerate(array.shape) if size > 1]
    scores, grid = array.squeeze(), tuple(size for size in image.shape if size > 1)
    for reverse in (True, False) if from_nnu_net and image.order == "xyz" else (False, True):
        wanted = grid[::-1] if reverse else grid
        if scores.shape == wanted:
            return (scores.T if reverse else scores).reshape(*image.shape, 1)
        axes = class_axes(scores.shape, wanted)
        if class_axis is not None:
            axes = [axis for axis in axes if kept[axis] == class_axis % array.ndim]
        elif from_nnu_net and 0 in axes:
            axes = [0]
        if len(axes) > 1:
            raise ValueError(
                f"the class axis of {describe_shape(array.shape)} is ambiguous: it could be any of "
                f"{[kept[axis] for axis in axes]}; name it with --class-axis"
            )
        if axes:
            scores = np.moveaxis(scores, axes[0], 0).T if reverse else np.moveaxis(scores, axes[0], -1)
            return scores.reshape(*image.shape, -1)
    classes = "an axis of classes" if class_axis is None else f"classes on axis {class_axis}"
    raise ValueError(
        f"its shape, {describe_shape(array.shape)}, is not the image's {describe_shape(image.shape)} with {classes}"
    )


def _load(path: Path) -> tuple[np.ndarray, bool]:
    """The file's array, and whether it is named and laid out as nnU-Net's are."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file) or split_name(path)[1] == ".npy":
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False), False
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            names = [name for name in _NNU_NET_KEYS if name in archive] or archive.files
            if len(names) != 1:
                raise ValueError(f"it holds {len(names)} arrays ({', '.join(names)}); name one of them 'probabilities'")
            array = archive[names[0]]
    return array, names[0] in _NNU_NET_KEYS and array.ndim == 4
