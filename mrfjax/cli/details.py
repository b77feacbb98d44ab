"""What `mrfjax segment --save` writes beside the labels."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.paths import make_folder
from mrfjax.io.formats import output_format, split_name
from mrfjax.io.tables import write_text

if TYPE_CHECKING:
    from mrfjax.segmentation.result import Segmentation

KINDS = ("probabilities", "fractions", "outliers", "corrected", "parameters", "overlay")


def parse(text: str | None) -> Collection[str]:
    kinds = [] if text is None else [word.strip() for word in text.split(",")]
    if unknown := [kind for kind in kinds if kind not in (*KINDS, "all")]:
        raise ValueError(f"--save takes {', '.join(KINDS)} or all, not {unknown[0]!r}")
    return KINDS if "all" in kinds else kinds


def _paths(target: Path, num_classes: int, num_channels: int) -> dict[str, list[Path]]:
    stem, own_suffix = split_name(target)
    suffix = own_suffix if "float32" in output_format(target).dtypes else ".tif"
    channels = [""] + [f"_{number}" for number in range(2, num_channels + 1)]
    endings = {
        "probabilities": [f"probability_{label}{suffix}" for label in range(1, num_classes + 1)],
        "fractions": [f"fraction_{label}{suffix}" for label in range(1, num_classes + 1)],
        "outliers": [f"outliers{own_suffix}"],
        "corrected": [f"corrected{channel}{suffix}" for channel in channels],
        "parameters": ["parameters.json"],
        "overlay": ["overlay.png"],
    }
    return {kind: [target.with_name(f"{stem}_{ending}") for ending in endings[kind]] for kind in KINDS}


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
