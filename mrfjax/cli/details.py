"""What `mrfjax segment --save` writes beside the labels."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.paths import beside, make_folder
from mrfjax.io.formats import split_name
from mrfjax.io.tables import write_text

if TYPE_CHECKING:
    from mrfjax.segmentation.result import Segmentation

KINDS = ("probabilities", "fractions", "outliers", "corrected", "parameters", "overlay")


def _paths(target: Path, num_classes: int, num_channels: int) -> dict[str, list[Path]]:
    labels, channels = range(1, num_classes + 1), ["", *(f"_{number}" for number in range(2, num_channels + 1))]
    return {
        "probabilities": [beside(target, f"probability_{label}", of_floats=True) for label in labels],
        "fractions": [beside(target, f"fraction_{label}", of_floats=True) for label in labels],
        "outliers": [beside(target, f"outliers{split_name(target)[1]}")],
        "corrected": [beside(target, f"corrected{channel}", of_floats=True) for channel in channels],
        "parameters": [beside(target, "parameters.json")],
        "overlay": [beside(target, "overlay.png")],
    }


def possible_paths(target: Path, kinds: Collection[str], num_classes: int) -> list[Path]:
    """Every file that may go beside `target`. The number of channels is not known until the image is read."""
    from mrfjax.segmentation.checks import MAX_CHANNELS

    return [
        path for kind, paths in _paths(target, num_classes, MAX_CHANNELS).items() if kind in kinds for path in paths
    ]


def write(target: Path, kinds: Collection[str], result: "Segmentation", standard: io.Image, image: io.Image) -> None:
    """Write the chosen kinds on the grid of `image`. The result is on that of `standard`."""
    if not kinds:
        return
    paths = _paths(target, *result.means.shape)
    make_folder(target.parent)
    for kind in ("probabilities", "fractions", "outliers", "corrected"):
        if kind in kinds:
            maps = [result.outliers.view(np.uint8)] if kind == "outliers" else np.moveaxis(getattr(result, kind), -1, 0)
            for path, values in zip(paths[kind], maps, strict=True):
                batch.write_image(path, io.align(standard.with_values(values), image), image)
    if "parameters" in kinds:
        (path,) = paths["parameters"]
        write_text(path, json.dumps(result.parameters(), indent=2) + "\n")
    if "overlay" in kinds:
        from mrfjax.plots import save_overlay

        save_overlay(paths["overlay"][0], standard, result.labels)
