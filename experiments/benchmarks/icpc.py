"""The paper's ICPC against the same algorithm on pykdtree.

python -m mrfjax.experiments.benchmarks.icpc DATA, where DATA has train/ and test/, each with images/ and labels/.
"""

import argparse
import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mrfjax import icpc
from mrfjax.core.grid import ball
from mrfjax.icpc.features.context import simplex
from mrfjax.icpc.iteration.cycles import FLIPS_TO_OSCILLATE
from mrfjax.io.models import load_model, save_model

from .icpc_data import error_percent, mean_jaccard, read_split
from .measure import in_fresh_process, print_table, timed

_LEAF_SIZES = (8, 16, 32, 64)
_MAX_CYCLES = 100


class KdTreeStage:
    """A stage's own whitening and prototypes, in pykdtree. They come sorted in space, which suits its cache."""

    def __init__(self, stage: Any, leaf_size: int) -> None:
        from pykdtree.kdtree import KDTree

        self.mean, self.matrix = jax.device_get((stage.projection.mean, stage.projection.matrix))
        points, classes = jax.device_get((stage.rule.tree.points, stage.rule.tree.classes))
        self.tree = KDTree(points.transpose(0, 2, 1)[classes >= 0], leafsize=leaf_size)
        self.classes = classes[classes >= 0].astype(np.int8)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        # Not a BLAS product, whose idle threads would compete with the search's.
        return self.classes[self.tree.query(np.einsum("pf,fa->pa", vectors - self.mean, self.matrix))[1]]


def kd_tree_icpc(
    model: icpc.Model, stages: list[KdTreeStage], radii: tuple[float, float], orders: np.ndarray, image: np.ndarray
) -> np.ndarray:
    """The same visiting orders and stopping rule. It searches only pixels whose context has changed."""

    def around(values: np.ndarray, radius: float, fill: float, centre: bool) -> np.ndarray:
        reach = int(radius)
        padded = np.pad(values.reshape(image.shape), reach, constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(padded, image.shape)
        return np.stack([windows[y + reach, x + reach].ravel() for y, x in ball(radius, 2, centre=centre)])

    grey = model.grey(image[None])[:].ravel()
    values = around(grey, radii[0], np.nan, True)
    features = np.r_[np.indices(image.shape, np.float32).reshape(2, -1), np.where(np.isnan(values), grey, values)].T
    codes = np.pad(simplex(len(model.label_values)), [(0, 1), (0, 0)]).astype(np.float32)
    neighbours = functools.partial(around, radius=radii[1], fill=-1, centre=False)

    classes = stages[0](features)
    seen, flips = np.full_like(neighbours(classes), -2), np.zeros(image.size, np.int32)
    for times in orders:
        old, old_contexts, earlier = classes.copy(), neighbours(classes), neighbours(times) < times
        contexts = old_contexts
        while len(stale := np.flatnonzero((contexts != seen).any(axis=0))):
            classes[stale] = stages[1](np.c_[codes[contexts[:, stale].T].reshape(len(stale), -1), features[stale]])
            seen, contexts = contexts, np.where(earlier, neighbours(classes), old_contexts)
        flips += classes != old
        if (flips[classes != old] >= FLIPS_TO_OSCILLATE).all():
            break
    return np.asarray(model.label_values)[classes].reshape(image.shape)


def train(data: Path, radii: tuple[float, float], path: Path) -> float:
    start = time.perf_counter()
    model = icpc.fit(*read_split(data / "train"), icpc.paper(*radii), key=jax.random.key(0))
    seconds = time.perf_counter() - start
    save_model(model, path)
    return seconds


def ours(path: Path, images: np.ndarray) -> tuple[float, float, list[icpc.Prediction]]:
    predict = functools.partial(icpc.predict, load_model(path), key=jax.random.key(0))
    warm_up = timed(lambda: predict(images[0]), repeats=1)
    run = timed(lambda: [predict(image) for image in images], repeats=0)
    return warm_up.first - warm_up.best, run.best / len(images), run.result


def theirs(path: Path, radii: tuple[float, float], images: np.ndarray) -> tuple[int, float, list[np.ndarray]]:
    model, key = load_model(path), jax.random.key(0)
    orders = np.argsort([icpc.visiting_order(key, images[0].shape, step) for step in range(_MAX_CYCLES)])

    def predictor(leaf_size: int) -> Any:
        stages = [KdTreeStage(stage, leaf_size) for stage in model.stages]
        return functools.partial(kd_tree_icpc, model, stages, radii, orders.astype(np.int32))

    leaf_size = min(_LEAF_SIZES, key=lambda size: timed(functools.partial(predictor(size), images[0]), 0).best)
    predict = predictor(leaf_size)
    run = timed(lambda: [predict(image) for image in images], repeats=0)
    return leaf_size, run.best / len(images), run.result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--radius", type=float, default=1.0)
    parser.add_argument("--context-radius", type=float, default=1.0)
    parser.add_argument("--images", type=int, help="use only this many test images")
    arguments = parser.parse_args()
    radii = arguments.radius, arguments.context_radius
    images, truth = (part[: arguments.images] for part in read_split(arguments.data / "test"))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        seconds, peak = in_fresh_process(train, arguments.data, radii, path)
        print_table([{"training, s": seconds, "peak, GB": peak / 1e9, "model, GB": path.stat().st_size / 1e9}])
        (compiling, seconds, results), peak = in_fresh_process(ours, path, images)
        (leaf_size, peer_seconds, peer_labels), peer_peak = in_fresh_process(theirs, path, radii, images)

    def row(name: str, labels: list[Any], **figures: float) -> dict[str, Any]:
        stacked = np.stack(labels)
        return {"": name, "error, %": error_percent(stacked, truth), "Jaccard": mean_jaccard(stacked, truth)} | figures

    labels = [result.labels for result in results]
    print_table(
        [
            row("pixel classification", [result.initial_labels for result in results]),
            row("ICPC", labels) | {"s per image": seconds, "compiling, s": compiling, "peak, GB": peak / 1e9},
            row(f"ICPC on pykdtree, leaves of {leaf_size}", peer_labels)
            | {"s per image": peer_seconds, "peak, GB": peer_peak / 1e9},
        ]
    )
    different = np.count_nonzero(np.stack(labels) != np.stack(peer_labels))
    print(f"{peer_seconds / seconds:.2f} times as fast as pykdtree; {different} of {truth.size:,} labels differ")


if __name__ == "__main__":
    main()
