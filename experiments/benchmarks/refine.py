"""`refine` against pydensecrf and a sum over all pairs, and on spoilt copies of true labels.

scripts/env --group bench python -m mrfjax.experiments.benchmarks.refine speed|memory|quality [DATA]
"""

import argparse
from pathlib import Path

import numpy as np
from pydensecrf.densecrf import DenseCRF2D
from scipy import ndimage, special
from scipy.spatial.distance import cdist
from skimage import data as samples

import mrfjax as mj
from mrfjax.experiments.benchmarks import labelled
from mrfjax.experiments.benchmarks.measure import in_fresh_process, print_table, timed
from mrfjax.experiments.data.predictions import FLAWS

# The settings of pydensecrf's own example.
_WEIGHT, _SCALE, _CONTRAST, _SMOOTHNESS, _SMOOTHNESS_SCALE, _STEPS = 10, 80, 13, 3, 3, 5
_LABELS, _LONGEST_SIDE = 21, 256


def ours(probabilities: np.ndarray, image: np.ndarray) -> mj.Refinement:
    kernels: dict = {"weight": _WEIGHT, "scale": _SCALE, "contrast": _CONTRAST, "smoothness_scale": _SMOOTHNESS_SCALE}
    return mj.refine(probabilities, image, channel_axis=-1, smoothness=_SMOOTHNESS, sharpening=0, **kernels)


def peer(unary: np.ndarray, image: np.ndarray) -> np.ndarray:
    crf = DenseCRF2D(image.shape[1], image.shape[0], len(unary))
    crf.setUnaryEnergy(unary)
    crf.addPairwiseGaussian(_SMOOTHNESS_SCALE, _SMOOTHNESS)
    crf.addPairwiseBilateral(_SCALE, _CONTRAST, image, _WEIGHT)
    return np.argmax(crf.inference(_STEPS), axis=0).reshape(image.shape[:2])


def all_pairs(unary: np.ndarray, image: np.ndarray, with_self: bool) -> np.ndarray:
    """Mean field with the true kernels. pydensecrf lets each site pair with itself, and the paper does not."""
    places = np.indices(image.shape[:2]).reshape(2, -1).T
    looks = np.hstack([places / _SCALE, image.reshape(-1, 3) / _CONTRAST])
    pairs = np.zeros((len(places),) * 2)
    for weight, features in (_WEIGHT, looks), (_SMOOTHNESS, places / _SMOOTHNESS_SCALE):
        kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
        pairs += weight * kernel / np.sqrt(np.outer(kernel.sum(0), kernel.sum(0)))
    if not with_self:
        np.fill_diagonal(pairs, 0)
    probabilities = special.softmax(-unary, axis=0)
    for _ in range(_STEPS):
        probabilities = special.softmax(probabilities @ pairs - unary, axis=0)
    return probabilities.argmax(axis=0).reshape(image.shape[:2])


def problem(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Smooth random probabilities with noise, their costs as pydensecrf takes them, and a photograph."""
    rng = np.random.default_rng(0)
    logits = 4 * ndimage.zoom(rng.normal(size=(8, 8, _LABELS)).astype(np.float32), (side / 8, side / 8, 1), order=1)
    probabilities = special.softmax(logits + rng.standard_normal(logits.shape, np.float32), axis=-1)
    unary = np.ascontiguousarray(-np.log(probabilities.clip(1e-5)).reshape(-1, _LABELS).T)
    return probabilities, unary, ndimage.zoom(samples.astronaut(), (side / 512, side / 512, 1), order=1)


def speed() -> None:
    probabilities, unary, image = problem(512)
    runs = {
        "pydensecrf": timed(lambda: peer(unary, image), 5),
        "refine, same settings": timed(lambda: ours(probabilities, image).labels, 5),
        "refine, defaults": timed(lambda: mj.refine(probabilities, image, channel_axis=-1).labels, 5),
    }
    probabilities, unary, image = problem(64)
    errors = {
        "pydensecrf": np.mean(peer(unary, image) != all_pairs(unary, image, True)),
        "refine, same settings": np.mean(ours(probabilities, image).labels != all_pairs(unary, image, False)),
    }
    print_table(
        [
            {"method": name, "s": run.best, "first call s": run.first, "speed-up": runs["pydensecrf"].best / run.best}
            | ({"labels unlike the exact sum's": f"{errors[name]:.1%}"} if name in errors else {})
            for name, run in runs.items()
        ]
    )


def _refine_ball(side: int) -> None:
    ball = np.linalg.norm(np.indices((side,) * 3, np.float32) - side / 2, axis=0) < side / 3
    image = ball + np.random.default_rng(0).standard_normal(ball.shape, np.float32) / 5
    mj.refine(ndimage.gaussian_filter(ball.astype(np.float32), 2), image)


def memory() -> None:
    sides = 100, 159, 200
    print_table([{"voxels": f"{n**3:,}", "peak GB": in_fresh_process(_refine_ball, n)[1] / 1e9} for n in sides])


def quality(data: Path, split: str) -> None:
    rows: dict[str, dict[str, str]] = {}
    for name in ("nuclei", "montgomery"):
        scores: dict[str, list[list[float]]] = {}
        rng, crop = np.random.default_rng(0), (slice(_LONGEST_SIDE),) * 2
        for image, whole in labelled.images(data, name, split):
            values, truth = np.atleast_3d(image.values[crop]), whole[crop]
            for kind, spoil in FLAWS.items() if truth.any() else ():
                given = spoil(np.eye(truth.max() + 1)[truth], rng)
                results = given.argmax(-1), mj.refine(given, values, channel_axis=-1).labels
                scores.setdefault(kind, []).append([labelled.overlap(labels, truth) for labels in results])
        for kind, pairs in scores.items():
            before, after = np.mean(pairs, axis=0)
            rows.setdefault(kind, {"prediction": kind}).update(
                {name: f"{before:.4f}", f"{name}, refined": f"{after:.4f}"}
            )
    print_table(list(rows.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "memory", "quality"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--split", choices=["train", "test"], default="test")
    arguments = parser.parse_args()
    if arguments.table == "quality":
        quality(arguments.data, arguments.split)
    else:
        {"speed": speed, "memory": memory}[arguments.table]()
