"""ICPC against scikit-image's random forest, from simulated strokes on a few images of nuclei.

python -m mrfjax.experiments.benchmarks.icpc_strokes DATA, with images/ and labels/ in DATA. Every other image is
held out for testing; `--tuning` never opens those.
"""

import numpy as np
from scipy import ndimage

UNLABELLED = 255
_STROKES = 6  # of each class, in each image
_LENGTH = 40
_MARGIN = 2  # A stroke keeps this many pixels from a border.


def strokes(truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Straight lines, two pixels wide, through random places. Each ends short of the borders of its region."""
    drawn, (y, x) = np.full(truth.shape, UNLABELLED), np.indices(truth.shape)
    for label in np.unique(truth):
        inside = ndimage.distance_transform_edt(truth == label) > _MARGIN
        for row, column in random.permutation(np.argwhere(inside))[:_STROKES]:
            turned = (y - row + 1j * (x - column)) * np.exp(1j * random.uniform(0, np.pi))
            pieces, _ = ndimage.label(inside & (abs(turned.real) < _LENGTH / 2) & (abs(turned.imag) < 1))
            drawn[pieces == pieces[row, column]] = label
    return drawn
