"""The accuracy of ICPC recipes.

python -m mrfjax.experiments.benchmarks.icpc_recipes STUDY DATA, with train/ and test/ in DATA. The studies:
`choice` cross-validates the default recipe and its variants, and never opens test/; `sizes` trains it on 5, 10
and all images; `classifiers` shows what each classifier gains from context.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mrfjax import icpc

from .icpc_data import error_percent, mean_jaccard, overlaps, read_pairs, read_split
from .measure import print_table

_FOLDS = 3


def run(recipe: icpc.Recipe, images: np.ndarray, labels: np.ndarray, tests: np.ndarray) -> np.ndarray:
    """The labels of the test images before context, and after."""
    key = jax.random.key(0)
    model = icpc.fit(images, labels, recipe, key=key)
    results = (icpc.predict(model, image, key=key) for image in tests)
    return np.stack([(result.initial_labels, result.labels) for result in results], axis=1)


def choice(data: Path, only: list[str] | None) -> Iterator[dict[str, Any]]:
    default = icpc.default()
    variants = {
        "default": default,
        "no-augmentation": default.replace(augmentation=None),
        "no-blots": default.replace(augmentation=icpc.Augmentation(blots=0)),
        "no-pruning": default.replace(context=icpc.WideContext(min_doubt=0.005)),
        "no-position": icpc.default(position=False),
        "derivatives": default.replace(
            features=[icpc.Position(relative=True), icpc.GaussianDerivatives((1, 2, 4, 8, 16))]
        ),
        "no-coarse-stages": default.replace(context=icpc.WideContext(strides=(1, 1, 1), min_doubt=0.005)),
    }
    images, labels = read_split(data / "train")
    for name in only or variants:
        predicted = np.empty_like(labels)
        for fold in range(_FOLDS):
            held = np.arange(len(images)) % _FOLDS == fold
            predicted[held] = run(variants[name], images[~held], labels[~held], images[held])[1]
        yield {"recipe": name, "error, %": error_percent(predicted, labels), "Jaccard": mean_jaccard(predicted, labels)}


def sizes(data: Path, only: list[str] | None) -> Iterator[dict[str, Any]]:
    (images, labels), (tests, truth) = read_pairs(data / "train"), read_pairs(data / "test")
    order, canvas = np.random.default_rng(0).permutation(len(images)), np.max([one.shape for one in tests], axis=0)
    for count in map(int, only or (5, 10, len(images))):
        chosen = ([part[index] for index in np.sort(order[:count])] for part in (images, labels))
        model = icpc.fit(next(chosen), next(chosen), key=jax.random.key(0))
        found = [icpc.predict(model, image, canvas=canvas).labels for image in tests]
        yield {"training images": count} | overlaps(found, truth)


def classifiers(data: Path, only: list[str] | None) -> Iterator[dict[str, Any]]:
    """The same few features and samples for each, all at full resolution, so that only context differs."""
    from sklearn.ensemble import RandomForestClassifier

    kinds = {
        "1-nn": icpc.NearestNeighbours(),
        "fisher": icpc.Fisher(),
        "quadratic": icpc.Quadratic(),
        "svm": icpc.SVM(),
        "mlp": icpc.MLP(max_steps=2000),
        "forest": icpc.ScikitLearn(RandomForestClassifier(20, max_depth=12, max_samples=0.25, n_jobs=-1)),
    }
    (images, labels), (tests, truth) = read_split(data / "train"), read_split(data / "test")
    for name in only or kinds:
        features = icpc.Position(), icpc.GaussianDerivatives((2, 8, 24), order=1)
        recipe = icpc.Recipe(features, classifier=kinds[name], max_samples=200_000)
        wide = recipe.replace(context=icpc.WideContext(scales=(2, 8), strides=(1, 1)))
        if isinstance(kinds[name], icpc.NearestNeighbours):
            # An exact search in all 47 dimensions could prune next to nothing.
            wide = wide.replace(reduction=icpc.LDA(6))
        (plain, with_labels), with_wide = run(recipe, images, labels, tests), run(wide, images, labels, tests)[1]
        found = {"no context": plain, "label context": with_labels, "wide context": with_wide}
        yield {"classifier": name} | {f"{kind}, % error": error_percent(maps, truth) for kind, maps in found.items()}


def main() -> None:
    studies = {"choice": choice, "sizes": sizes, "classifiers": classifiers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", metavar="ROW", help="run only these rows of the table")
    arguments = parser.parse_args()
    print_table(list(studies[arguments.study](arguments.data, arguments.only)))


if __name__ == "__main__":
    main()
