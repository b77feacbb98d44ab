"""The labelled images that the ICPC benchmarks share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import jaccard_score

from mrfjax import io, metrics
from mrfjax.io import folders


def read_pairs(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The images and labels of a folder with `images/` and `labels/`."""
    pairs, _ = folders.pair_up(folder / "images", folder / "labels")
    return [io.read_image(image).values for image, _ in pairs], [io.read_labels(labels).values for _, labels in pairs]


def read_split(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same, stacked."""
    images, labels = read_pairs(folder)
    return np.stack(images), np.stack(labels)


def overlaps(predicted: Iterable[Any], true: Iterable[np.ndarray]) -> dict[str, str]:
    """Means over images of any sizes, and over all labels but 0."""
    pairs = [(np.ravel(ours), theirs.ravel()) for ours, theirs in zip(predicted, true, strict=True)]
    jaccards = np.concatenate([jaccard_score(*pair, labels=np.unique(pair[1])[1:], average=None) for pair in pairs])
    return {"Dice": f"{np.mean(2 * jaccards / (1 + jaccards)):.3f}", "Jaccard": f"{jaccards.mean():.3f}"}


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
