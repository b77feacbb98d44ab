"""Images in files. Each format's library is imported when a file first needs it."""

from mrfjax.io.files import read_image, read_labels, read_mask, write_image
from mrfjax.io.geometry import align, upright
from mrfjax.io.image import MAX_LABELS, MAX_VOXELS, FileError, Image
from mrfjax.io.probabilities import read_probabilities
from mrfjax.io.uai import read_uai

__all__ = [
    "MAX_LABELS",
    "MAX_VOXELS",
    "FileError",
    "Image",
    "align",
    "read_image",
    "read_labels",
    "read_mask",
    "read_probabilities",
    "read_uai",
    "upright",
    "write_image",
]
