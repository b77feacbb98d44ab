"""The pairwise energies on which solvers are measured, as NumPy arrays that a peer can read too."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, zoom
from scipy.spatial import Delaunay

import mrfjax as mj
from mrfjax.core.grid import Offset, neighbourhood
from mrfjax.io import read_image

# More than a seed's edges weigh, and small enough for gco's integers.
_SEED_COST = 100


class Problem(NamedTuple):
    name: str
    unary: np.ndarray
    weights: float | list[np.ndarray]
    table: np.ndarray | None = None
    """None for Potts."""
    neighbours: int | None = None
    mask: np.ndarray | None = None
    pairs: np.ndarray | None = None
    """The edges, if they are not a grid's."""

    def mrf(self) -> mj.MRF:
        prior = mj.Potts if self.table is None else functools.partial(mj.Pairwise, self.table)
        return mj.MRF(self.unary, prior(self.weights, neighbours=self.neighbours, edges=self.pairs), mask=self.mask)

    def pair_costs(self) -> np.ndarray:
        return 1 - np.eye(self.unary.shape[-1]) if self.table is None else self.table

    def inside(self) -> np.ndarray:
        return np.ones(self.unary.shape[:-1], bool) if self.mask is None else self.mask

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each edge's ends, counted among the sites inside the mask, and its weight."""
        if self.pairs is not None:
            return self.pairs, np.broadcast_to(self.weights, len(self.pairs))
        inside = self.inside()
        sites = np.where(inside, np.cumsum(inside, dtype=np.int32).reshape(inside.shape) - 1, -1)

        def ends_of(offset: Offset) -> np.ndarray:
            parts = ([slice(max(-way * step, 0), -max(way * step, 0) or None) for step in offset] for way in (1, -1))
            return np.stack([sites[*part].ravel() for part in parts], 1)

        ends = np.concatenate([ends_of(offset) for offset in neighbourhood(self.neighbours, sites.ndim)])
        weights = np.concatenate(self.weights, axis=None) if isinstance(self.weights, list) else self.weights
        kept = ends.min(1) >= 0
        return ends[kept], np.broadcast_to(weights, len(ends))[kept]

    def energy(self, labels: np.ndarray) -> float:
        """In float64, and without the library under test. The labels cover the grid, or only the mask."""
        inside, labels = self.inside(), np.asarray(labels, int).ravel()
        labels = labels[inside.ravel()] if len(labels) == inside.size else labels
        ends, weights = self.edges()
        unary = self.unary[inside][np.arange(len(labels)), labels]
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


def delaunay(num_points: int, num_labels: int, sigma: float, weight: float) -> Problem:
    """Random points in no order, joined by their Delaunay triangles, with the labels of `blobs` under noise."""
    random = np.random.default_rng(1934)
    points = random.random((num_points, 2))
    regions = np.argmax([gaussian_filter(random.normal(size=(512, 512)), 10) for _ in range(num_labels)], axis=0)
    values = regions[*(512 * points.T).astype(int)] + sigma * random.normal(size=num_points)
    unary = np.array(mj.gaussian_unary(values, np.arange(num_labels), sigma))
    name = f"mesh of {num_points:,}, K={num_labels}, sigma {sigma}, weight {weight}"
    return Problem(name, unary, weight, pairs=mj.mesh_edges(Delaunay(points).simplices))


def strokes(truth: np.ndarray, every: int) -> np.ndarray:
    """Parts of every so many rows that keep clear of each region's border, with its label; -1 elsewhere."""
    seeds = np.full(truth.shape, -1)
    lines = np.all(np.indices(truth.shape)[:-1] % every == every // 2, axis=0)
    for label in np.unique(truth):
        depth = distance_transform_edt(np.pad(truth == label, 1))[(slice(1, -1),) * truth.ndim]
        seeds[(lines & (depth > depth.max() / 3)) | (depth > 0.9 * depth.max())] = label
    return seeds


def seeded(name: str, image: np.ndarray, truth: np.ndarray, every: int) -> Problem:
    """Boykov and Jolly's energy: strokes as hard constraints, and contrast weights."""
    seeds, count = strokes(truth, every)[..., None], truth.max() + 1
    unary = np.where((seeds < 0) | (seeds == np.arange(count)), np.float32(0), np.float32(_SEED_COST))
    weights = [np.asarray(weight) for weight in mj.contrast_weights(image)]
    return Problem(f"{name}, {'x'.join(map(str, truth.shape))}, K={count}, seeded", unary, weights)


def radiograph(folder: Path, number: int, num_labels: int, zoom_by: int = 1) -> Problem:
    """The lungs as one label, as two, or each in three zones."""
    path = sorted((folder / "montgomery/train/images").glob("*.png"))[number]
    image, lungs = (read_image(file).values for file in (path, path.parents[1] / "labels" / path.name))
    image, lungs = zoom(image.astype(np.float32), zoom_by, order=3), zoom(lungs.astype(int), zoom_by, order=0)
    rows = np.indices(lungs.shape)[0]
    zones = np.digitize(rows, np.quantile(rows[lungs > 0], [1 / 3, 2 / 3]))
    truth = {2: np.minimum(lungs, 1), 3: lungs, 7: (lungs + 2 * zones) * (lungs > 0)}[num_labels]
    return seeded("radiograph", image, truth, len(image) // 8)


def head(folder: Path, num_labels: int, axial: int | None = None) -> Problem:
    """BrainWeb's whole head with 3% noise: the brain against the rest, or its tissues. A volume has 2 mm voxels."""
    image, truth = (read_image(folder / f"brainweb/{name}.nii.gz").values for name in ("t1_pn0_rf0", "labels4"))
    part = np.s_[::2, ::2, ::2] if axial is None else np.s_[:, :, axial]
    image, truth = image[part], truth[part].astype(int)
    noise = np.random.default_rng(0).normal(0, 0.03 * image[truth == 3].mean(), image.shape)
    return seeded("head", image + noise, truth if num_labels == 4 else (truth > 1).astype(int), 16)


def disc(side: int) -> Problem:
    """A bright disc under noise, with one small seed in it and one in a corner."""
    truth = np.linalg.norm(np.indices((side, side)) - side / 2, axis=0) < 0.3 * side
    unary = np.zeros((side, side, 2), np.float32)
    unary[2:19, 2:19, 1] = unary[(slice(side // 2 - 8, side // 2 + 9),) * 2][..., 0] = _SEED_COST
    weights = mj.contrast_weights(truth + np.random.default_rng(0).normal(0, 0.1, truth.shape))
    return Problem(f"disc, {side}x{side}, K=2, seeded", unary, [np.asarray(weight) for weight in weights])


def stereo(path: Path) -> Problem:
    arrays = {name: array.astype(np.float32) for name, array in np.load(path).items()}
    return Problem(
        path.stem, arrays["unary"], [arrays["weight_vertical"], arrays["weight_horizontal"]], arrays["pairwise"]
    )


class Photograph(NamedTuple):
    """One of scikit-image's photographs, at any size. A volume's slices pan across it."""

    picture: str
    shape: tuple[int, ...]
    seed: int = 0

    def noisy(self, num_labels: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Its grey values in equally common labels, and those labels under Gaussian noise."""
        from skimage import color, data, transform

        random = np.random.default_rng(self.seed)
        grey = np.rot90(color.rgb2gray(getattr(data, self.picture)()), self.seed)
        grey = gaussian_filter(transform.resize(grey, self.shape[-2:]), 1.5)
        if len(self.shape) == 3:
            grey = np.stack([np.roll(grey, row // 2, (0, 1)) for row in range(self.shape[0])])
        truth = np.digitize(grey, np.quantile(grey, np.arange(1, num_labels) / num_labels)).astype(np.int32)
        return truth, (truth + random.normal(0, sigma, self.shape)).astype(np.float32)
