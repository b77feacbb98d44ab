"""ICPC against scikit-image's random forest, from simulated strokes on a few images of nuclei.

python -m mrfjax.experiments.benchmarks.icpc_strokes DATA, with images/ and labels/ in DATA. Strokes go on the
images with even numbers, on which the settings were chosen, and those with odd numbers are scored.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import ndimage, stats

from mrfjax import icpc

from .icpc_data import overlaps, read_pairs
from .icpc_forest import UNLABELLED, Predictor, train_forest
from .measure import print_table, timed

_SIDE = 256  # Every image is cropped to the size of the smallest.
_DRAWS = 4
_DARK = 100  # The median of a fluorescence image is far below this, and that of any other far above.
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


def train_icpc(images: list[np.ndarray], labels: np.ndarray) -> Predictor:
    axis = -1 if images[0].ndim > 2 else None
    model = icpc.fit(images, labels, key=jax.random.key(0), channel_axis=axis, unlabelled=UNLABELLED)
    return lambda image: icpc.predict(model, image).labels


def train_on_normalised(train: Any, images: list[np.ndarray], labels: np.ndarray) -> Predictor:
    predict = train([stats.zscore(image, axis=None) for image in images], labels)
    return lambda image: predict(stats.zscore(image, axis=None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", metavar="METHOD", help="run only this method")
    arguments = parser.parse_args()
    images, truth = ([one[:_SIDE, :_SIDE] for one in part] for part in read_pairs(arguments.data))
    colour = [index for index, image in enumerate(images) if image.ndim > 2]
    dark = [index for index, image in enumerate(images) if np.median(image) < _DARK]
    pools = [[index for index in kind if index % 2 == 0] for kind in (dark, colour)]
    tests = [[index for index in kind if index % 2] for kind in (dark, colour)]
    forest = functools.partial(train_forest, sigmas=(1, 16), position=False, max_depth=10)
    methods: dict[str, Any] = {
        "ICPC": train_icpc,
        "forest": forest,
        "normalised forest": functools.partial(train_on_normalised, forest),
    }

    rows = []
    for counts in ((1, 0), (2, 0), (4, 0), (2, 1)):
        shown = [np.dstack([one] * 3) if counts[1] and one.ndim == 2 else one for one in images]
        row: dict[str, Any] = {"strokes on": "{} grey, {} colour".format(*counts)}
        for name, train in [(arguments.only, methods[arguments.only])] if arguments.only else methods.items():
            seconds, predictors = [], []
            for draw in range(_DRAWS):
                orders = [np.random.default_rng(draw).permutation(pool) for pool in pools]
                chosen = [*orders[0][: counts[0]], *orders[1][: counts[1]]]
                drawn = np.stack([strokes(truth[index], np.random.default_rng(index)) for index in chosen])
                fit = timed(functools.partial(train, [shown[index] for index in chosen], drawn), repeats=0)
                seconds.append(fit.best)
                predictors.append(fit.result)
            for kind, tested in zip(("grey", "colour"), tests[: 1 + counts[1]], strict=False):
                found = [predict(shown[index]) for predict in predictors for index in tested]
                row[f"{name}, {kind}"] = overlaps(found, [truth[index] for index in tested] * _DRAWS)["Dice"]
            row[f"{name}, s"] = max(seconds[1:])
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
