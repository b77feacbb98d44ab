"""An image's values in units that do not depend on its scale, offset or number of channels."""

import numpy as np

# Histograms and lattices thin out in more dimensions than colour has.
_MOST_CHANNELS = 3
# Hot pixels and padding, up to this share at either end, do not widen the spread.
_TAIL = 0.01
# An edge this high is as good as any higher, and its square cannot swamp a mean over the image.
_FARTHEST = 100.0
_MOST_EXAMPLES = 2**13


def standard_colours(image: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """`(*grid, C)` as float32, with a total variance of 1 over `examples`, to which each channel adds alike.

    `examples` are flat indices of sites; if they all look the same, the whole image stands in. More than three channels
    are reduced to their principal components. Sites that are not finite become NaN.
    """
    rows = image.reshape(-1, image.shape[-1])
    for sample in (rows[examples[:: 1 + len(examples) // _MOST_EXAMPLES]], rows):
        sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
        if len(sample) and np.ptp(sample, axis=0).any():
            break
    else:
        return np.zeros((*image.shape[:-1], 1), np.float32)
    trimmed = np.clip(sample, *np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0))
    sample = np.where(np.ptp(trimmed, axis=0) > 0, trimmed, sample)
    varies = np.ptp(sample, axis=0) > 0
    origin, spreads = sample.mean(axis=0), np.where(varies, sample.std(axis=0), np.inf) * np.sqrt(varies.sum())
    colours = np.empty(rows.shape[::-1], np.float32)
    for channel, values in enumerate(rows.T):
        scaled = np.where(np.isfinite(values), values - origin[channel], np.nan) / spreads[channel]
        scaled.clip(-_FARTHEST, _FARTHEST, out=colours[channel])
    if len(colours) > _MOST_CHANNELS:
        axes = np.linalg.svd((sample - origin) / spreads, full_matrices=False).Vh
        colours = axes[:_MOST_CHANNELS].astype(np.float32) @ colours
    return colours.T.reshape(*image.shape[:-1], -1)
