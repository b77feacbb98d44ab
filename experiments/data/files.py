"""Reading a data set's files, and saying where to get those that are missing."""

from pathlib import Path

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.io.formats import split_name
from mrfjax.io.image import blaming


def missing(folder: Path, what: str, source: str) -> io.FileError:
    return io.FileError(f"{folder}: found no {what}; get {source}, and name its folder with data.folder=FOLDER")


def find(folder: Path, pattern: str) -> list[Path]:
    """The image files at any depth whose names match, in order."""
    return sorted(path for path in folder.rglob(pattern) if split_name(path)[1] and not path.name.startswith("."))


def read_grey(path: Path) -> io.Image:
    """One channel, the luminance of a picture in colour, in the standard orientation."""
    with blaming(path, "read"):
        image = io.upright(batch.read_image(path).grey())
    if not np.isfinite(image.values).all():
        raise io.FileError(f"{path}: it holds NaN or infinite values; the studies need a number at every site")
    return image.with_values(image.values.astype(np.float32))


def read_pair(image_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """An image and its labels, on the same grid."""
    image = read_grey(image_path)
    labels = batch.on_grid(batch.read_labels(labels_path), labels_path, image, image_path)
    return image.squeezed(), labels.squeezed().astype(np.int32)
