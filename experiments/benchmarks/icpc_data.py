"""The labelled images that the ICPC benchmarks share."""

from pathlib import Path

import numpy as np

from mrfjax import io, metrics
from mrfjax.io import folders


def read_split(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The stacked images and labels of a folder with `images/` and `labels/`."""
    pairs, _ = folders.pair_up(folder / "images", folder / "labels")
    return (
        np.stack([io.read_image(image).values for image, _ in pairs]),
        np.stack([io.read_labels(labels).values for _, labels in pairs]),
    )


def error_percent(predicted: np.ndarray, true: np.ndarray) -> float:
    return 100 * float(metrics.error_rate(predicted, true))


def mean_jaccard(predicted: np.ndarray, true: np.ndarray) -> str:
    """The mean over images, and over all labels but 0."""
    scores = [metrics.jaccard(*pair, int(true.max()) + 1)[1:] for pair in zip(predicted, true, strict=True)]
    return f"{np.nanmean(scores):.4f}"


def scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, float | str]:
    """The error, and means over images and over all labels but 0. Distances are in pixels."""
    distances = [
        metrics.surface_distances(ours == label, theirs == label)
        for ours, theirs in zip(predicted, true, strict=True)
        for label in range(1, int(true.max()) + 1)
    ]
    hausdorff, mean = np.nanmean(distances, axis=0).tolist()
    overlap: dict[str, float | str] = {
        "error, %": error_percent(predicted, true),
        "Jaccard": mean_jaccard(predicted, true),
    }
    return overlap | {"Hausdorff 95%": hausdorff, "mean surface distance": mean}
