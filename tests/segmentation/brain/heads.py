"""Scans of the generated head."""

import numpy as np
from scipy import ndimage

from mrfjax import phantoms

AIR, CSF, GREY, WHITE, BONE, FAT, MUSCLE = range(7)
T1 = np.array([0, 25, 65, 100, 6, 170, 55])
T2 = np.array([0, 200, 100, 70, 6, 90, 40])
anatomy = phantoms.head


def scan(labels, values=T1, noise=2.0):
    """A magnitude image with partial volumes."""
    clean = ndimage.gaussian_filter(values[labels].astype(np.float32), 0.45)
    real, imaginary = noise * np.random.default_rng(0).standard_normal((2, *labels.shape), np.float32)
    return np.hypot(clean + real, imaginary)


def surface_coil(shape):
    """A gain that is four times as strong at the back of the scalp as in the middle."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij", sparse=True)
    return 0.5 + x**2 + z**2 / 2 + (y - 0.35) ** 2


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())
