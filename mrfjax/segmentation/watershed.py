"""The watershed from markers, by flooding with a queue for each level (Meyer, 1994). Importing this loads numba."""

import numba
import numpy as np

# Heights are rounded to this many levels of their square root, which keeps weak edges apart beside a very strong one.
_LEVELS = 2**16


def watershed(heights: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Give each site the positive marker whose flood reaches it first, through neighbours along the axes."""
    roots = np.sqrt(heights, order="C")
    levels = np.pad((roots / max(roots.max(), np.finfo(np.float32).tiny) * (_LEVELS - 1)).astype(np.int32), 1)
    # A rim that is taken already spares the flood all checks of its indices.
    labels = np.pad(np.ascontiguousarray(markers, np.int32), 1, constant_values=-1)
    strides = np.array(labels.strides) // labels.itemsize
    _flood(labels.ravel(), levels.ravel(), np.concatenate([strides, -strides]))
    return labels[(slice(1, -1),) * labels.ndim]


@numba.njit(cache=True, nogil=True)
def _flood(labels: np.ndarray, levels: np.ndarray, shifts: np.ndarray) -> None:
    # Each level's queue is a linked list, whose head is an extra entry after the sites'.
    following = np.full(len(labels) + _LEVELS, -1)
    last = len(labels) + np.arange(_LEVELS)

    def push(site: int | np.intp, level: int) -> None:
        following[last[level]] = site
        last[level] = site

    for site in np.flatnonzero(labels > 0):
        push(site, levels[site])
    for level in range(_LEVELS):
        site = following[len(labels) + level]
        while site >= 0:
            for shift in shifts:
                other = site + shift
                if labels[other] == 0:
                    labels[other] = labels[site]
                    push(other, max(level, levels[other]))
            site = following[site]
