"""A generated head, defined in millimetres so that any grid can sample it."""

import numpy as np
from scipy import ndimage

AIR, CSF, GREY, WHITE, BONE, FAT, MUSCLE = range(7)
T1 = np.array([0, 25, 65, 100, 6, 170, 55])
T2 = np.array([0, 200, 100, 70, 6, 90, 40])
VIEW = np.array([144, 180, 174])


def anatomy(spacing=(3, 3, 3), rotation=None, *, thin_stalk=False):
    """Folded white matter with ventricles, a cerebellum, a skull that is bridged to the scalp, and a neck."""
    view = VIEW if rotation is None else np.full(3, VIEW.max())
    axes = [np.arange(step / 2 - side / 2, side / 2, step) for side, step in zip(view, spacing, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1, dtype=np.float32)
    x, y, z = np.moveaxis(points if rotation is None else points @ rotation.astype(np.float32), -1, 0)

    def depth(centre, radii):
        """Roughly in mm, below an ellipsoid's surface."""
        offsets = np.stack([x - centre[0], y - centre[1], z - centre[2]], axis=-1)
        return (1 - np.linalg.norm(offsets / radii, axis=-1)) * min(radii)

    cerebrum, cerebellum = depth((0, 0, 18), (55, 70, 50)), depth((0, -18, -38), (38, 28, 22))
    brain = np.maximum(cerebrum, cerebellum)
    folds = np.sin(x / 4.5) + np.sin(y / 4.5) + np.sin(z / 4.5)
    labels = np.zeros(x.shape, np.uint8)
    neck = np.where(z < -10, np.hypot(x, y + 10), np.inf)
    labels[(brain > -14) | (neck < 52)] = FAT
    labels[neck < 44] = MUSCLE
    labels[brain > -8] = BONE
    labels[brain > -3] = CSF
    labels[(brain > -9) & (np.hypot(x - 20, z - 20) < 3)] = MUSCLE
    labels[brain > 0] = GREY
    labels[(cerebrum > 4) & (cerebrum + 7 * folds > 11) | (cerebellum > 10)] = WHITE
    if not thin_stalk:
        labels[(np.hypot(x, y + 14) < 8) & (abs(z + 22) < 16)] = WHITE
    labels[depth((0, 0, 20), (9, 24, 8)) > 0] = CSF
    return labels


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
