"""What the pixels of a label file mean: palettes, transparent layers and flat colours."""

import numpy as np

from mrfjax.core.label_maps import WHITE, whole_labels, without_rim
from mrfjax.io.image import MAX_LABELS

LOSSY = "JPEG compression changes label values; save them as PNG"

# Red, green, blue, yellow, magenta and cyan are labels 1 to 6.
_PURE_COLOURS = (0xFF0000, 0x00FF00, 0x0000FF, 0xFFFF00, 0xFF00FF, 0x00FFFF)
# Other colours are hashed to labels above the greys. With this prime they fit the 16 bits of a PNG.
_COLOUR_MODULUS = 65269


def without_alpha(layer: np.ndarray, as_labels: bool) -> np.ndarray:
    """The colours. Labels are black where under half as opaque as the paint, and black paint alone turns white."""
    colours, alpha = layer[..., :-1], layer[..., -1]
    if not as_labels:
        return colours
    coloured = colours.any(axis=-1) & (alpha > 0)
    painted = alpha > (alpha[coloured] if coloured.any() else alpha).max() / 2
    paint = colours if coloured.any() or painted.all() else np.full_like(colours, WHITE)
    return paint * painted[..., None]


def indices_are_labels(indices: np.ndarray, palette: np.ndarray) -> bool:
    """Whether someone numbered the colours of an 8-bit `palette (N, 3)`, in which transparent is black.

    An encoder numbers them anew in each file. It lists only those in use, and need not put black first.
    """
    used = np.unique(indices)
    shades = palette.sum(axis=1).tolist()
    shown = [shades[index] for index in used]
    if used[-1] >= max(len(used), 2) or len(set(map(tuple, palette[used].tolist()))) < len(used):
        return True
    black_and_white = shown == [3 * WHITE, 0] or set(shades) <= {0, 3 * WHITE}
    return not (black_and_white or (0 in shown[1:] and not any(shades[len(used) :])))


def from_numbers(values: np.ndarray) -> np.ndarray:
    """Grey values as exact integers."""
    labels = whole_labels(values)
    _check_count(len(np.unique(labels)))
    return labels


def from_colours(colours: np.ndarray) -> np.ndarray:
    """A label for each colour. It depends on that colour alone, so all files and all runs agree on it."""
    if colours.shape[-1] != 3 or colours.dtype != np.uint8:
        raise ValueError(f"it has {colours.shape[-1]} channels of {colours.dtype}; save one channel, or 8-bit colours")
    codes = without_rim(colours @ np.array([1 << 16, 1 << 8, 1], np.int32), colours.sum(axis=-1, dtype=np.int16))
    distinct, places = np.unique(codes, return_inverse=True)
    _check_count(len(distinct))
    greys, in_grey = np.divmod(distinct, 0x010101)
    labels = np.where(in_grey == 0, greys, WHITE + 1 + distinct % _COLOUR_MODULUS)
    for label, colour in enumerate(_PURE_COLOURS, 1):
        labels[distinct == colour] = label
    if len(np.unique(labels)) < len(labels):
        raise ValueError(f"its {len(labels):,} colours do not all get a label of their own; save labels as grey values")
    return labels[places].reshape(codes.shape)


def from_layers(layers: np.ndarray) -> np.ndarray:
    """One map from 3D Slicer's `layers (*grid, L)`. Layers that use the same numbers are numbered on in turn."""
    if count := np.count_nonzero(np.count_nonzero(layers, axis=-1) > 1):
        raise ValueError(f"its segments overlap in {count:,} voxels; export them as one label map")
    used = [np.union1d(layer, [0])[1:] for layer in np.moveaxis(layers, -1, 0)]
    labels = layers.max(axis=-1).astype(np.int32)
    if len(np.unique(np.concatenate(used))) == sum(map(len, used)):
        return labels
    starts = np.cumsum([0, *(int(own.max(initial=1)) for own in used)], dtype=np.int32)
    return np.where(labels > 0, labels + starts[layers.argmax(axis=-1)], 0)


def _check_count(count: int) -> None:
    if count > MAX_LABELS:
        raise ValueError(f"it holds {count:,} values, over the limit of {MAX_LABELS:,} labels")
