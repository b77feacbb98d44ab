"""The pictures in docs/cutting.md and docs/refining.md.

scripts/env python -m mrfjax.experiments.benchmarks.tool_pictures docs/images
"""

import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import mrfjax as mj


def draw(path: Path, image: np.ndarray, panels: dict[str, np.ndarray]) -> None:
    """Each panel's labels over the image, where they are not negative."""
    figure = Figure((2.8 * len(panels), 3), layout="constrained")
    for axes, (title, labels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image, cmap="gray")
        axes.imshow(np.ma.masked_less(labels, 0), cmap="tab10", vmin=0, vmax=10, alpha=0.7, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main(folder: Path) -> None:
    truth = np.asarray(mj.phantoms.shapes((128, 128), key=jax.random.key(0)))
    image = np.asarray(mj.phantoms.noisy(truth, 4.0, key=jax.random.key(1)))
    seeds = np.zeros_like(truth)
    for label in np.unique(truth):
        inner = ndimage.binary_erosion(truth == label, iterations=3)
        row = inner.sum(axis=1).argmax()
        seeds[row, inner[row]] = label + 1
    draw(folder / "cutting.png", image, {"strokes": seeds - 1, "cut": mj.cut(image, seeds).labels - 1})

    coarse = ndimage.gaussian_filter(np.eye(5)[ndimage.shift(truth, (2, -2), order=0, mode="nearest")], (3, 3, 0))
    panels = {"image": 0 * truth, "prediction": coarse.argmax(-1), "refined": mj.refine(coarse, image).labels}
    draw(folder / "refining.png", image, {name: np.where(labels, labels, -1) for name, labels in panels.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
