"""Geodesic distances over a grid, by raster scans (Toivanen, 1996). Importing this loads numba."""

import itertools

import numba
import numpy as np

# Scans go on until none shortens a path by this share. Most images need a few, and a maze one for each turn.
_TOLERANCE = 0.05


def geodesic_distances(sources: np.ndarray, slowness: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """`(*grid, K)`: the least time from each site to any of `sources[..., k]`.

    A step to one of the 3^n - 1 neighbours takes its length times the mean `slowness` of its ends.
    """
    ndim = slowness.ndim
    # A rim that takes for ever to cross spares the scans all checks of their indices.
    slowness = np.pad(np.ascontiguousarray(slowness, np.float32), 1, constant_values=np.inf)
    distances = np.full((*slowness.shape, sources.shape[-1]), np.inf, np.float32)
    core = (slice(1, -1),) * ndim
    distances[core][sources] = 0
    earlier = np.array([step for step in itertools.product((-1, 0, 1), repeat=ndim) if step < (0,) * ndim])
    shifts = earlier @ np.array(slowness.strides) // slowness.itemsize
    halves = np.linalg.norm(earlier * spacing, axis=1).astype(np.float32) / 2
    _settle(distances.reshape(slowness.size, -1), slowness.ravel(), shifts, halves)
    return distances[core]


@numba.njit(cache=True, nogil=True)
def _settle(distances: np.ndarray, slowness: np.ndarray, shifts: np.ndarray, halves: np.ndarray) -> None:
    direction, moving = 1, 2
    while moving:
        moving -= 1
        for site in range(len(slowness)) if direction > 0 else range(len(slowness) - 1, -1, -1):
            if slowness[site] == np.inf:
                continue
            for label in range(distances.shape[1]):
                old = best = distances[site, label]
                for index in range(len(shifts)):
                    other = site + direction * shifts[index]
                    best = min(best, distances[other, label] + halves[index] * (slowness[site] + slowness[other]))
                distances[site, label] = best
                if best < old * (1 - _TOLERANCE):
                    moving = 1
        direction = -direction
