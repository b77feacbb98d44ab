"""`cut` against scikit-image's random walker and watershed, from strokes generated from the labels.

scripts/env --group bench python -m mrfjax.experiments.benchmarks.cut montgomery|nuclei|hippocampus|speed DATA
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import segmentation

import mrfjax as mj
from mrfjax import io
from mrfjax.experiments.benchmarks import labelled
from mrfjax.experiments.benchmarks.measure import print_table, timed
from mrfjax.experiments.data import strokes

# Larger pictures are cropped, because the random walker takes a minute for each.
_LONGEST_SIDE = 256


def ours(image: io.Image, seeds: np.ndarray) -> np.ndarray:
    return mj.cut(image.values, seeds, channel_axis=-1 if image.has_channels else None).labels


def random_walker(image: io.Image, seeds: np.ndarray) -> np.ndarray:
    """Its weights are meant for values from 0 to 1. Pictures get its exact solver, which is also the faster there."""
    values = (image.values - image.values.min()) / np.ptp(image.values)
    mode = "bf" if seeds.ndim == 2 else "cg_j"
    return segmentation.random_walker(values, seeds, mode=mode, channel_axis=-1 if image.has_channels else None)


def watershed(image: io.Image, seeds: np.ndarray) -> np.ndarray:
    slopes = [ndimage.gaussian_gradient_magnitude(part.values.astype(np.float32), 1) for part in image.split()]
    return segmentation.watershed(np.linalg.norm(slopes, axis=0), seeds)


def overlaps(data: Path, name: str, split: str) -> None:
    crop = (slice(_LONGEST_SIDE),) * 2
    cases = [
        (io.Image(image.values[crop], has_channels=image.has_channels), truth[crop])
        for image, truth in labelled.images(data, name, split)
        if truth[crop].any()
    ]
    methods, rows = {"cut": ours, "random walker": random_walker, "watershed": watershed}, []
    for style, draw in strokes.STYLES.items():
        rng = np.random.default_rng(0)
        jobs = [(image, draw(truth, rng), truth) for image, truth in cases]
        scores = {
            method: f"{np.mean([labelled.overlap(run(image, seeds) - 1, truth) for image, seeds, truth in jobs]):.3f}"
            for method, run in methods.items()
        }
        rows.append({"images": f"{len(cases)} {name}", "strokes": style, **scores})
    print_table(rows)


def speed(data: Path) -> None:
    brain, tissues = (io.read_image(data / "brainweb" / name) for name in ("t1_noisy_brain.nii.gz", "labels4.nii.gz"))
    coarse = (slice(None, None, 3),) * 3
    volumes = {
        "hippocampus": next(labelled.images(data, "hippocampus", "test")),
        "BrainWeb at 3 mm": (io.Image(brain.values[coarse]), tissues.values[coarse].astype(int)),
    }
    rows = []
    for name, (image, truth) in volumes.items():
        seeds = strokes.skeletons(truth, np.random.default_rng(0))
        own = timed(functools.partial(ours, image, seeds), 2)
        peer = timed(functools.partial(random_walker, image, seeds), 0)
        rows.append(
            {"volume": f"{name}, {'x'.join(map(str, truth.shape))}", "cut s": own.best, "first call s": own.first}
            | {"random walker s": peer.best, "speed-up": peer.best / own.best}
            | {"Dice": labelled.overlap(own.result - 1, truth), "its Dice": labelled.overlap(peer.result - 1, truth)}
        )
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["montgomery", "nuclei", "hippocampus", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The probability range")
    if arguments.table == "speed":
        speed(arguments.data)
    else:
        overlaps(arguments.data, arguments.table, arguments.split)
