"""The one rule for the numbers of a label map, whether it comes as a file or as an array."""

import numpy as np

WHITE = 255
# Labels stored with a slope come back near whole numbers, not on them. Those divided by 255 are all near 0.
_ROUNDING_TOLERANCE = 0.05
# Halving a rectangle's size leaves two greys on its rim. A single one is a class, as in a trimap.
_FEWEST_RIM_LEVELS = 2
# Where no paint is flat, it takes more greys than a few thin classes side by side would have.
_FEWEST_LINE_LEVELS = 8
# Small label numbers can lie side by side in order, as layers do. Paint differs from its ground by at least this.
_LEAST_CONTRAST = 64
# Lanczos, the widest kernel in common use, reaches three pixels from an edge.
_RIM_WIDTH = 3


def whole_labels(values: np.ndarray) -> np.ndarray:
    """Grey values as exact integers, without rounding dust or an anti-aliased rim."""
    distinct = np.unique(values).astype(np.float64)
    tolerance = _ROUNDING_TOLERANCE * min(1, np.abs(distinct).max())
    with np.errstate(invalid="ignore"):
        whole = (np.abs(distinct - np.rint(distinct)) <= tolerance) & (np.abs(distinct) < 2**31)
    if not whole.all():
        raise ValueError(f"it holds {distinct[~whole][0]:g}, and labels are whole numbers below 2^31")
    labels = np.rint(values).astype(np.int32) if values.dtype.kind == "f" else values
    is_paint = distinct[0] >= 0 and distinct[0] + _LEAST_CONTRAST <= distinct[-1] <= WHITE
    return without_rim(labels, labels) if is_paint else labels


def without_rim(labels: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Give an anti-aliased rim to the nearer of the two labels that it blends. Other maps stay as they are.

    A rim's levels fill no patch of 3x3, and most of its pixels lie close to a level that does, between a darker and a
    brighter neighbour. Thin classes and scribbles have only one kind of neighbour.
    """
    levels, first = np.unique(labels, return_index=True)
    shades = brightness.flat[first].astype(int)
    if len(levels) < 2 + _FEWEST_RIM_LEVELS or np.ptp(shades) < _LEAST_CONTRAST:
        return labels
    from scipy import ndimage

    darkest, brightest = ndimage.minimum_filter(brightness, 3), ndimage.maximum_filter(brightness, 3)
    flat = np.isin(levels, labels[darkest == brightest])
    # Lines can be too thin to fill a patch, or to reach the full white of their paint.
    if thin := flat.sum() == 1 and len(levels) >= _FEWEST_LINE_LEVELS:
        flat[np.abs(shades - shades[flat]).argmax()] = True
    rim = ~np.isin(labels, levels[flat])
    blended = (darkest < brightness) & (brightness < brightest) & ndimage.maximum_filter(~rim, 2 * _RIM_WIDTH + 1)
    if np.sum(~flat) < max(_FEWEST_RIM_LEVELS, flat.sum()) or blended[rim].mean() < 0.5:
        return labels
    if flat.sum() == 2 and np.ptp(shades[flat]) >= _LEAST_CONTRAST:
        dark, light = levels[flat][np.argsort(shades[flat])]
        light = WHITE if thin and labels is brightness else light
        return np.where(brightness < shades[flat].mean(), dark, light).astype(labels.dtype)
    if labels.squeeze().ndim > 2:
        return labels  # the small parcels of an atlas look much the same
    raise ValueError(f"the edges between its {flat.sum()} labels are smoothed; save it without anti-aliasing")
