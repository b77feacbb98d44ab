"""The pairwise energies on which solvers are measured, as NumPy arrays that a peer can read too."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

import mrfjax as mj
from mrfjax.io import read_image


class Problem(NamedTuple):
    name: str
    unary: np.ndarray
    weights: float | list[np.ndarray]
    table: np.ndarray | None = None
    """None for Potts."""

    def mrf(self) -> mj.MRF:
        return mj.MRF(
            self.unary, mj.Potts(self.weights) if self.table is None else mj.Pairwise(self.table, self.weights)
        )

    def pair_costs(self) -> np.ndarray:
        return 1 - np.eye(self.unary.shape[-1]) if self.table is None else self.table

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of each edge's ends, and its weight."""
        sites = np.arange(self.unary[..., 0].size, dtype=np.int32).reshape(self.unary.shape[:-1])
        ends = [
            np.stack([np.delete(sites, -1, a).ravel(), np.delete(sites, 0, a).ravel()], 1) for a in range(sites.ndim)
        ]
        if isinstance(self.weights, list):
            return np.concatenate(ends), np.concatenate([weight.ravel() for weight in self.weights])
        return np.concatenate(ends), np.full(sum(map(len, ends)), self.weights)

    def energy(self, labels: np.ndarray) -> float:
        """In float64, and without the library under test."""
        labels = np.asarray(labels, int).ravel()
        ends, weights = self.edges()
        unary = self.unary.reshape(len(labels), -1)[np.arange(len(labels)), labels]
        return float(unary.sum(dtype=float) + np.sum(weights * self.pair_costs()[*labels[ends.T]], dtype=float))


def blobs(shape: tuple[int, ...], num_labels: int, sigma: float, weight: float) -> Problem:
    """Smooth random regions with means 0, 1, 2, ..., under Gaussian noise."""
    random = np.random.default_rng(2005)
    width = 10 if len(shape) == 2 else 5
    truth = np.argmax([gaussian_filter(random.normal(size=shape), width) for _ in range(num_labels)], axis=0)
    unary = mj.gaussian_unary(truth + sigma * random.normal(size=shape), np.arange(num_labels), sigma)
    return Problem(
        f"{'x'.join(map(str, shape))}, K={num_labels}, sigma {sigma}, weight {weight}", np.array(unary), weight
    )


def brainweb(folder: Path, weight: float, axial: int | None = None) -> Problem:
    """The noisy brain, with four classes whose means and noise are read off its true labels."""
    image, truth = (read_image(folder / f"{name}.nii.gz").values for name in ("t1_noisy_brain", "labels4"))
    means = [image[truth == label].mean() for label in range(4)]
    part, name = (image, "volume") if axial is None else (image[:, :, axial], "slice")
    unary = mj.gaussian_unary(part, np.array(means), image[truth == 3].std())
    return Problem(f"BrainWeb {name}, K=4, weight {weight}", np.array(unary), weight)


def stereo(path: Path) -> Problem:
    arrays = {name: array.astype(np.float32) for name, array in np.load(path).items()}
    return Problem(
        path.stem, arrays["unary"], [arrays["weight_vertical"], arrays["weight_horizontal"]], arrays["pairwise"]
    )
