"""`segment` with its defaults on generated scenes, beside the same model given the true parameters.

scripts/env python -m mrfjax.experiments.benchmarks.segment_scenes

A scene is passed if the error is at most 1.5 times that with the true parameters, plus one point. Seeds below 2,000
are for development, and the report takes others.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

import mrfjax as mj

from .measure import print_table
from .segment_cases import bias_field

SHAPES = ((128, 128), (48, 48, 48))


class Scene(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    """0 in the surround."""
    outliers: np.ndarray
    means: np.ndarray
    sigma: float
    gain: np.ndarray
    settings: dict[str, Any]


def _smooth_noise(shape: tuple[int, ...], width: float, rng: np.random.Generator) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=shape), width, mode="wrap")
    return noise / noise.std()


def _labels(inside: np.ndarray, shares: np.ndarray, width: float, rng: np.random.Generator) -> np.ndarray:
    """Nested layers, as in a cortex, or patches that lie over each other."""
    layered, depth = rng.random() < 0.5, _smooth_noise(inside.shape, width, rng)
    labels, left = np.zeros(inside.shape, int), np.ones(inside.shape, bool)
    order = np.arange(len(shares)) if layered else rng.permutation(len(shares))
    for index, label in enumerate(order):
        depth = depth if layered else _smooth_noise(inside.shape, width, rng)
        level = np.quantile(depth[left & inside], min(shares[label] / shares[order[index:]].sum(), 1))
        labels[left] = label
        left &= depth > level
    return labels


def scene(seed: int, shape: tuple[int, ...] | None = None, num_classes: int | None = None) -> Scene:
    """Everything is drawn independently, except that outliers are under half as many as the rarest class's sites."""
    rng = np.random.default_rng(seed)

    def sometimes(chance: float, low: float, high: float) -> float:
        """0, or else a number whose logarithm is uniform."""
        return float((rng.random() < chance) * low * (high / low) ** rng.random())

    shape, num_classes = shape or SHAPES[rng.integers(2)], num_classes or int(rng.integers(2, 7))
    shares = 0.02 + rng.dirichlet(np.full(num_classes, 2.0))
    shares[rng.integers(num_classes)] *= sometimes(0.25, 0.03, 0.2) or 1
    shares = np.maximum(shares / shares.sum(), 0.003)
    settings: dict[str, Any] = {
        "axes": len(shape),
        "classes": num_classes,
        "rarest, %": 100 * float(shares.min()),
        "contrast": sometimes(1, 2.5, 12),
        "correlation": sometimes(0.5, 0.5, 3),
        "blur": sometimes(0.6, 0.3, 1),
        "bias, %": sometimes(0.7, 10, 40),
        "outliers, %": 100 * min(sometimes(0.6, 0.001, 0.02), float(shares.min()) / 2),
        "surround": str(rng.choice(["none", "exact", "nearly zero", "corners"])),
    }
    radius = np.sqrt(sum(axis**2 for axis in np.ogrid[tuple(slice(-1, 1, size * 1j) for size in shape)]))
    inside = radius < {"none": np.inf, "corners": 1.15}.get(settings["surround"], 0.95)
    labels = _labels(inside, shares, rng.uniform(0.03, 0.08) * shape[0] + 1, rng)

    # The two closest classes differ by 1, and `contrast` is that over the noise.
    gaps = rng.uniform(1, 3, num_classes - 1)
    means, sigma = rng.uniform(1.5, 4) + np.append(0, np.cumsum(gaps / gaps.min())), 1 / settings["contrast"]
    gain = bias_field(inside, settings["bias, %"], rng)
    image = ndimage.gaussian_filter(means[labels], settings["blur"]) * gain
    image += sigma * _smooth_noise(shape, settings["correlation"], rng)

    # Specks or lesions, beyond the brightest or the darkest class by up to five times the classes' range.
    places = _smooth_noise(shape, rng.choice([0, 3]), rng)
    outliers = inside & (places > np.quantile(places[inside], 1 - settings["outliers, %"] / 100))
    distance = np.ptp(means) * sometimes(1, 0.5, 5) + 6 * sigma
    level = means[-1] + distance if rng.random() < 0.7 else means[0] - distance
    image[outliers] = rng.normal(level, sigma + sometimes(0.5, 0.05, 0.2) * distance, outliers.sum())

    padding = {"nearly zero": rng.normal(0, 1e-3 * sigma, shape), "corners": -2 * means[-1]}
    image = np.where(inside, image, padding.get(settings["surround"], 0))
    scale = 10 ** rng.uniform(-4, 4)
    image = np.rint(scale * image) if scale * sigma > 2 else scale * image
    return Scene(image, inside * (labels + 1), outliers, scale * means, scale * sigma, gain, settings)


def errors(scene: Scene) -> tuple[float, float]:
    """The percentage of wrong sites, other than outliers, with the defaults and with the true parameters.

    Those are the mask, the gain and the means, and sigma too if that does better: blur widens the classes.
    """

    def error(**given: Any) -> float:
        wrong = (mj.segment(scene.image, len(scene.means), **given).labels != scene.truth) & ~scene.outliers
        return 100 * wrong.sum() / np.count_nonzero(scene.truth)

    known = {"mask": scene.truth > 0, "gain": scene.gain, "means": scene.means}
    return error(), min(error(**known), error(**known, sigma=scene.sigma))


def passes(error: float, known: float) -> bool:
    return error <= 1.5 * known + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=2000, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()

    failures, found = [], []
    for seed in range(arguments.first, arguments.first + arguments.count):
        drawn = scene(seed)
        found.append(errors(drawn))
        if not passes(*found[-1]):
            failures.append({"seed": seed, **drawn.settings, "error, %": found[-1][0], "known, %": found[-1][1]})
    print_table(failures)
    median, known = np.median(found, axis=0).tolist()
    print_table(
        [{"scenes": len(found), "passed": len(found) - len(failures), "median error, %": median, "known, %": known}]
    )


if __name__ == "__main__":
    main()
