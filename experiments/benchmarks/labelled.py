"""The labelled images on which `cut` and `refine` are scored."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mrfjax as mj
from mrfjax import io
from mrfjax.io import folders


def images(data: Path, name: str, split: str) -> Iterator[tuple[io.Image, np.ndarray]]:
    """A set's `train` or `test` images with their labels. The nuclei have no split, so they alternate by name."""
    folder = data / name if name == "nuclei" else data / name / split
    pairs = folders.pair_up(folder / "images", folder / "labels")[0]
    for image, labels in pairs[split == "test" :: 2] if name == "nuclei" else pairs:
        yield io.read_image(image), io.read_labels(labels).values.astype(int)


def overlap(found: np.ndarray, truth: np.ndarray) -> float:
    """The mean Dice coefficient of the labels but 0."""
    return float(np.mean(np.asarray(mj.metrics.dice(found, truth, truth.max() + 1))[1:]))
