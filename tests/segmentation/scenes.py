"""Images for the tests of `segment`. They share a few padded shapes, since each shape and K compiles anew."""

import numpy as np

TRUTH = 1 + np.digitize(np.hypot(*np.ogrid[-20:20, -22:22]), [9, 16])
NOISE = np.random.default_rng(0).normal(size=(3, *TRUTH.shape))
IMAGE = np.rint(20 + 50 * TRUTH + 15 * NOISE[0]).astype(np.float32)
GAIN = 1 + 0.25 * np.linspace(-1, 1, 40)[:, None] - 0.15 * np.linspace(-1, 1, 44) ** 2


def error(result, truth=TRUTH):
    return np.mean(result.labels != truth)
