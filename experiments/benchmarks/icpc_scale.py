"""The default ICPC recipe on many classes, and on very large images.

python -m mrfjax.experiments.benchmarks.icpc_scale classes|moving-classes|picture|volume
"""

import argparse
import functools
import time
from typing import Any

import jax
import numpy as np
from scipy import spatial

from mrfjax import icpc

from .icpc_data import error_percent, overlaps
from .measure import in_fresh_process, print_table, timed

_NOISE = 12
_GREYS, _GREY_RANGE = 5, (30, 230)
_JITTER = 0.03  # How far the regions move from one image to the next, as a share of its size.


def regions(seed: int, shape: tuple[int, ...], num_classes: int, moving: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit image of Voronoi cells, and its labels.

    Either they lie anywhere and each has its own grey value, or they keep their places and every fifth is alike.
    """
    random, greys = np.random.default_rng(seed), num_classes if moving else _GREYS
    centres = np.random.default_rng(seed if moving else 0).random((num_classes, len(shape)))
    places = np.moveaxis(np.indices(shape), 0, -1) / shape
    _, labels = spatial.KDTree(random.normal(centres, _JITTER)).query(places)
    means = np.linspace(*_GREY_RANGE, greys)[labels % greys]
    return random.normal(means, _NOISE).clip(0, 255).astype(np.uint8), labels


def many_classes(moving: bool) -> list[dict[str, Any]]:
    images, labels = zip(*(regions(seed, (512, 512), 15, moving) for seed in range(1, 8)), strict=True)
    start = time.process_time()
    model = icpc.fit(images[:3], labels[:3], key=jax.random.key(0))
    row = {"training, CPU s": time.process_time() - start, "strides": model.strides}
    found = np.stack([icpc.predict(model, image).labels for image in images[3:]])
    return [row | {"error, %": error_percent(found, np.stack(labels[3:]))} | overlaps(found, labels[3:])]


def predict_tiled(model: icpc.Model, tile: np.ndarray, side: int) -> dict[str, Any]:
    image = np.tile(tile, (side // len(tile),) * tile.ndim)
    run = timed(lambda: icpc.predict(model, image), repeats=0)
    held = sum(part.nbytes for part in (image, *jax.tree.leaves(run.result)))
    return {"side": side, "prediction, s": run.best, "input and output, GB": held / 1e9}


def large(shape: tuple[int, ...], sides: tuple[int, ...]) -> list[dict[str, Any]]:
    images, labels = zip(*(regions(seed, shape, 3) for seed in range(1, 3)), strict=True)
    model = jax.device_get(icpc.fit(images, labels, icpc.default(False, effort=0.1), key=jax.random.key(0)))
    runs = (in_fresh_process(predict_tiled, model, images[0], side) for side in sides)
    return [row | {"peak, GB": peak / 1e9} for row, peak in runs]


def main() -> None:
    cases: dict[str, Any] = {
        "classes": functools.partial(many_classes, moving=False),
        "moving-classes": functools.partial(many_classes, moving=True),
        "picture": lambda: large((128, 128), (4096, 8192)),
        "volume": lambda: large((64, 64, 64), (512,)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    print_table(cases[parser.parse_args().case]())


if __name__ == "__main__":
    main()
