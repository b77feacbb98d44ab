"""The values that `segment` refuses. JAX would take them silently."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mrfjax.core.settings import require_count, require_range

MAX_CLASSES = 255
MAX_CHANNELS = 16
MAX_BIAS_DEGREE = 8
MAX_COSTS = 2**30
"""The most sites in the box around the mask, times classes or channels: 4 GB for each array of costs."""

_GLANCE = 2**14


def check_settings(
    num_classes: int,
    means: ArrayLike | None,
    sigma: ArrayLike | None,
    weight: float | None,
    bias_degree: int | None,
) -> None:
    """Raise a `ValueError` for a setting of `segment` that no image could use."""
    require_count("the number of classes", num_classes, 1, MAX_CLASSES)
    if means is not None:
        rows = np.asarray(means, np.float64)
        if rows.shape[:1] != (num_classes,) or len(np.unique(rows, axis=0)) < num_classes:
            raise ValueError(f"{num_classes} classes need {num_classes} different means, not {rows.squeeze().tolist()}")
        if not np.isfinite(rows).all():
            raise ValueError(f"the means must be finite, not {rows.tolist()}")
    if sigma is not None:
        spreads = np.asarray(sigma, np.float64)
        if spreads.shape not in ((), (num_classes,)) or not np.all((spreads > 0) & (spreads < math.inf)):
            raise ValueError(f"sigma must be one or {num_classes} positive, finite numbers, not {spreads.tolist()}")
    if weight is not None:
        require_range("the weight", weight, "[0, inf)")
    if bias_degree is not None:
        require_count("the bias field's degree", bias_degree, 0, MAX_BIAS_DEGREE)


def check_covariances(covariances: np.ndarray) -> None:
    square = covariances.ndim >= 2 and covariances.shape[-1] == covariances.shape[-2]
    symmetric = square and np.isfinite(covariances).all() and np.allclose(covariances, covariances.mT, 1e-4, 0)
    if not symmetric or np.linalg.eigvalsh(covariances).min() <= 0:
        raise ValueError("covariances must be symmetric, positive definite matrices")


def channels_last(image: ArrayLike, channel_axis: int | None) -> np.ndarray:
    """The image with a last axis of channels."""
    array = np.asarray(image)
    if array.dtype.kind not in "buif" or array.ndim <= (channel_axis is not None) or array.size == 0:
        raise ValueError(f"expected a grid of real numbers, not {array.dtype} of shape {array.shape}")
    array = array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)
    if array.shape[-1] > MAX_CHANNELS:
        raise ValueError(f"the image has {array.shape[-1]} channels, over the limit of {MAX_CHANNELS}")
    return array


def on_grid(name: str, array: ArrayLike, shape: tuple[int, ...], *further: int) -> np.ndarray:
    """An array of real numbers on the image's grid, with any further axes."""
    found = np.asarray(array)
    if found.shape != (*shape, *further):
        needed = f", so it needs {(*shape, *further)}" if further else ""
        raise ValueError(f"{name} has shape {found.shape}, but the image has shape {shape}{needed}")
    if found.dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers, not {found.dtype}")
    return found


def checked_seeds(seeds: ArrayLike, shape: tuple[int, ...], num_classes: int) -> np.ndarray:
    labels = on_grid("the seed map", seeds, shape)
    wrong = labels[~np.isin(labels, np.arange(num_classes + 1))]
    if wrong.size:
        raise ValueError(f"seeds must be labels from 1 to {num_classes}, or 0 for none, but one is {wrong[0]}")
    return labels.astype(np.int32)


def check_size(shape: Sequence[int], num_classes: int, num_channels: int) -> None:
    if math.prod(shape) * max(num_classes, num_channels) > MAX_COSTS:
        times = f"{num_classes} classes" if num_classes >= num_channels else f"{num_channels} channels"
        raise ValueError(
            f"{math.prod(shape):,} sites times {times} is over the limit of {MAX_COSTS:,}; "
            "give a tighter mask or a smaller image"
        )


def glance(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Some thousands of the values in the mask, a row for each site."""
    index = np.flatnonzero(mask)
    return image[np.unravel_index(index[:: 1 + len(index) // _GLANCE], mask.shape)]


def count_distinct(image: np.ndarray, mask: np.ndarray, enough: int) -> int:
    """How many different values the mask holds. The count may stop at `enough`."""

    def count(values: np.ndarray) -> int:
        most = max(len(np.unique(channel)) for channel in values.T)
        return most if most >= enough or values.shape[1] == 1 else len(np.unique(values, axis=0))

    found = count(glance(image, mask))
    return found if found >= enough else count(image[mask])


def check_distinct(image: np.ndarray, mask: np.ndarray, num_classes: int) -> None:
    count = count_distinct(image, mask, num_classes)
    if count == 1 < num_classes:
        value = ", ".join(f"{channel:g}" for channel in image[mask][0].tolist())
        raise ValueError(f"the image is constant ({value}), so it has no {num_classes} classes to find")
    if count < num_classes:
        raise ValueError(f"the image has {count} distinct values, too few for {num_classes} classes")
