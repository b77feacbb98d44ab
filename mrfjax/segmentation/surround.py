"""The padding around a scan, such as the zeros around a stripped brain or the corners of a CT slice.

A surround is a value that fills corners of the image and has no noise. Noise would break it up: zeros that are data,
as in photon counts or in clipped noise, come in short stretches or are strewn with lone specks.
"""

import itertools

import numpy as np

# A value is nearly the surround's if it differs by less than this share of the usual step between neighbours.
_QUIET = 0.1
# Along the image's edges, half of a surround's stretches are this long. Noise that is nine tenths zeros falls short.
_STRETCH = 8
# Of what interrupts a surround, at most this share is lone specks. In such noise, nine tenths or more are.
_MOST_SPECKS = 2 / 3
# Resampling rings by up to this share of the step from the surround to the data.
_RINGING = 0.15
# The statistics come from about this many sites.
_GLANCE = 2**17


def find_surround(image: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The surround's value and every site that has it, or None. `image` has its channels last."""
    grid = image.squeeze(tuple(axis for axis, size in enumerate(image.shape[:-1]) if size == 1))
    ndim = grid.ndim - 1
    if ndim < 2:
        return None
    # The edges of a volume are its twelve lines, not its faces, which in a thin slab cut through the object.
    ends = list(itertools.product((0, -1), repeat=ndim - 1))
    edges = [np.moveaxis(grid, axis, -2)[end].astype(np.float64) for end in ends for axis in range(ndim)]
    corners = np.concatenate([edge[[0, -1]] for edge in edges[::ndim]])
    lines = np.moveaxis(grid, int(np.argmax(grid.shape[:-1])), -2)
    lines = lines[(slice(None, None, int(np.ceil((lines[..., 0].size / _GLANCE) ** (1 / (ndim - 1))))),) * (ndim - 1)]
    lines = lines.reshape(-1, *lines.shape[-2:]).astype(np.float64)

    with np.errstate(invalid="ignore", over="ignore"):
        found = (_tolerance(value, corners, edges, lines) for value in np.unique(corners, axis=0))
        for value, tolerance in filter(None, found):
            near = image == value if tolerance == 0 else (image >= value - tolerance) & (image <= value + tolerance)
            return value, near.all(-1)
    return None


def _tolerance(
    value: np.ndarray, corners: np.ndarray, edges: list[np.ndarray], lines: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """If `value` is a surround, it and how far from it the surround's sites lie."""

    def distance(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.abs(values - value).max(-1), nan=np.inf)

    distances = distance(lines)
    others = distances[(distances > 0) & (distances < np.inf)]
    if not others.size:
        return None
    # The data are what is not dust beside the bright end of the image.
    data = distances > _RINGING * np.quantile(others, 0.98)
    steps = np.abs(np.diff(lines, axis=1)).max(-1)[data[:, 1:] & data[:, :-1]]
    step = float(np.median(steps[np.isfinite(steps)])) if np.isfinite(steps).any() else 0.0
    quiet = _QUIET * step

    if np.mean(distance(corners) <= quiet) < 0.5:
        return None
    long = [_runs(distance(edge)[None] <= quiet) >= min(_STRETCH, len(edge)) for edge in edges]
    if np.concatenate(long).mean() < 0.5 or np.mean(_runs(distances > quiet) == 1) > _MOST_SPECKS:
        return None

    # An exact surround ends in a step. Once it is resampled, it fades into the data.
    exact = distances == 0
    rim = np.maximum(distances[:, 1:], distances[:, :-1])[exact[:, 1:] != exact[:, :-1]]
    hushed = distances <= quiet
    dust = hushed[:, 2:] & hushed[:, :-2] & hushed[:, 1:-1] & ~exact[:, 1:-1]
    if rim.size and np.median(rim) > step / 2 and dust.sum() < 1e-3 * exact.sum():
        return value, 0.0
    return value, max(quiet, _RINGING * float(np.median(distances[data])))


def _runs(flags: np.ndarray) -> np.ndarray:
    """The length of every stretch of true values in the rows."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return changes[1::2] - changes[::2]


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """The mask with every false region that is cut off from the border made true."""
    # A flood from a layer around the mask, which a second layer keeps inside the array.
    dry = np.ascontiguousarray(np.pad(~mask, 2))
    front = np.flatnonzero(np.pad(np.pad(np.zeros(mask.shape, bool), 1, constant_values=True), 1))
    flat = dry.reshape(-1)
    while front.size:
        reached = []
        for step in (sign * stride for stride in dry.strides for sign in (1, -1)):
            neighbours = front + step
            reached.append(neighbours[flat[neighbours]])
            flat[reached[-1]] = False
        front = np.concatenate(reached)
    return mask | dry[(slice(2, -2),) * mask.ndim]
