"""The default ICPC recipe against scikit-image's trainable segmentation, a random forest.

python -m mrfjax.experiments.benchmarks.icpc_forest radiographs DATA, with train/ and test/ in DATA.
python -m mrfjax.experiments.benchmarks.icpc_forest brain DATA, with t1_noisy_brain.nii.gz and labels4.nii.gz.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mrfjax import icpc, io, segment

from .icpc_data import error_percent, read_split, scores
from .measure import in_fresh_process, print_table, timed

Predictor = Callable[[np.ndarray], Any]
Trainer = Callable[[np.ndarray, np.ndarray], Predictor]

UNLABELLED = 255
_SLICES = (30, 60, 90, 120, 150)
_ROWS_APART = 8


def train_icpc(images: np.ndarray, labels: np.ndarray) -> Predictor:
    model = icpc.fit(images, labels, key=jax.random.key(0), unlabelled=UNLABELLED)
    return lambda image: icpc.predict(model, image).labels


def train_forest(
    images: np.ndarray, labels: np.ndarray, sigmas: tuple[float, float], position: bool = True, **settings: Any
) -> Predictor:
    """Intensity, edges and texture at several scales, and position, on all cores."""
    from skimage import feature, future
    from sklearn.ensemble import RandomForestClassifier

    def features(image: np.ndarray) -> np.ndarray:
        axis = -1 if image.ndim == labels.ndim else None
        filtered = feature.multiscale_basic_features(image, sigma_min=sigmas[0], sigma_max=sigmas[1], channel_axis=axis)
        return np.concatenate(
            [filtered, *np.indices(labels.shape[1:], np.float32)[: position * image.ndim, ..., None]], axis=-1
        )

    known = labels != UNLABELLED
    vectors = np.concatenate([features(image)[rows] for image, rows in zip(images, known, strict=True)])
    forest = RandomForestClassifier(50, n_jobs=-1, random_state=0, **settings).fit(vectors, labels[known])
    return lambda image: future.predict_segmenter(features(image), forest)


def train_nothing(images: np.ndarray, labels: np.ndarray) -> Predictor:
    return lambda image: segment(image, num_classes=3).labels


def run(train: Trainer, images: np.ndarray, labels: np.ndarray, tests: np.ndarray) -> tuple[dict, np.ndarray]:
    training = timed(lambda: train(images, labels), repeats=0)
    first = timed(lambda: training.result(tests[0]), repeats=0)
    rest = timed(lambda: [training.result(image) for image in tests], repeats=0)
    times = {"training, s": training.best, "first image, s": first.best, "s per image": rest.best / len(tests)}
    return times, np.stack(rest.result)


def compare(methods: dict[str, Trainer], data: tuple, score: Callable[[np.ndarray], dict[str, Any]]) -> None:
    rows: list[dict[str, Any]] = []
    for name, train in methods.items():
        (times, labels), peak = in_fresh_process(run, train, *data)
        rows.append({"": name} | score(labels) | times | {"peak, GB": peak / 1e9})
    print_table(rows)
    for row in rows[1:]:
        error, speed = rows[0]["error, %"] / row["error, %"], row["s per image"] / rows[0]["s per image"]
        print(f"{row['']}: ICPC has {error:.3f} times its error, and {speed:.1f} times its prediction speed")


def radiographs(data: Path) -> None:
    tests, truth = read_split(data / "test")
    # Depth 10 is that of scikit-image's own example. Whole trees are slower, and more accurate.
    forest = functools.partial(train_forest, sigmas=(1, 16), max_samples=0.05)
    methods: dict[str, Trainer] = {
        "ICPC": train_icpc,
        "forest, depth 10": functools.partial(forest, max_depth=10),
        "forest, whole trees": forest,
    }
    compare(methods, (*read_split(data / "train"), tests), lambda labels: scores(labels, truth))


def brain(data: Path) -> None:
    """Scribbles are every eighth row of five axial slices. Errors count inside the brain, in the other slices."""
    image, truth = io.read_image(data / "t1_noisy_brain.nii.gz").values, io.read_labels(data / "labels4.nii.gz").values
    scribbles, tested = np.full_like(truth, UNLABELLED), truth > 0
    scribbles[::_ROWS_APART, :, _SLICES], tested[..., _SLICES] = truth[::_ROWS_APART, :, _SLICES], False
    # With so few labels and such fine tissue, the forest does better with whole trees and smaller scales.
    forest = functools.partial(train_forest, sigmas=(0.5, 8))
    methods: dict[str, Trainer] = {"ICPC": train_icpc, "forest": forest, "segment": train_nothing}
    compare(
        methods,
        (image[None], scribbles[None], image[None]),
        lambda labels: {
            "error, %": error_percent(labels[0][tested], truth[tested]),
            "error outside the brain, %": error_percent(labels[0][truth == 0], truth[truth == 0]),
        },
    )


def main() -> None:
    cases = {"radiographs": radiographs, "brain": brain}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    cases[arguments.case](arguments.data)


if __name__ == "__main__":
    main()
