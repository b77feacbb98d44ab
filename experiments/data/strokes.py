"""Strokes that a user might draw, generated from true labels. Label k becomes seed k + 1."""

import numpy as np
from scipy import ndimage

_LINES_PER_LABEL = 4


def _interior(region: np.ndarray) -> np.ndarray:
    """What is safely inside a region: a hand keeps some way from its border."""
    depth = ndimage.distance_transform_edt(np.pad(region, 1))[(slice(1, -1),) * region.ndim]
    return depth >= np.clip(depth.max() / 3, 1, 5)


def lines(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Four straight strokes for each label, one site wide, at random. Most of many small objects get none."""
    seeds = np.zeros(truth.shape, np.uint8)
    along = np.arange(-max(truth.shape) // 4, max(truth.shape) // 4, 0.5)
    for label in np.unique(truth):
        interior = _interior(truth == label)
        for start in rng.choice(np.argwhere(interior), _LINES_PER_LABEL):
            direction = rng.normal(size=truth.ndim)
            direction[rng.choice(truth.ndim, truth.ndim - 2, replace=False)] = 0
            points = np.rint(start + along[:, None] * direction / np.linalg.norm(direction)).astype(int)
            points = points.clip(0, np.array(truth.shape) - 1)
            runs = ndimage.label(interior[tuple(points.T)])[0]
            seeds[tuple(points[runs == runs[np.abs(along).argmin()]].T)] = label + 1
    return seeds


def skeletons(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The skeleton of every object and of the background; in a volume, on the fullest slice along each axis."""
    from skimage.morphology import skeletonize

    if truth.ndim == 2:
        strokes = [(label + 1) * skeletonize(_interior(truth == label)) for label in np.unique(truth)]
        return np.array(strokes, np.uint8).max(axis=0)
    seeds = np.zeros(truth.shape, np.uint8)
    for axis in range(truth.ndim):
        slices = np.moveaxis(truth, axis, 0)
        fullest = np.count_nonzero(slices, axis=(1, 2)).argmax()
        np.moveaxis(seeds, axis, 0)[fullest] |= skeletons(slices[fullest], rng)
    return seeds


def crosses(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A line along each axis through the deepest site of each label but 0, which gets a frame around the image."""
    seeds = np.zeros(truth.shape, np.uint8)
    frame = np.pad(np.zeros(np.array(truth.shape) - 2, bool), 1, constant_values=True)
    seeds[frame & ~ndimage.binary_dilation(truth > 0, iterations=3)] = 1
    for label in np.unique(truth)[1:]:
        interior = _interior(truth == label)
        centre = np.unravel_index(ndimage.distance_transform_edt(interior).argmax(), truth.shape)
        for axis in range(truth.ndim):
            line = (*centre[:axis], slice(None), *centre[axis + 1 :])
            seeds[line][interior[line]] = label + 1
    return seeds


STYLES = {"lines": lines, "skeletons": skeletons, "crosses": crosses}
