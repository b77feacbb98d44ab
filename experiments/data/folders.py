"""Data sets from folders of a user's images."""

from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
import PIL.Image
from jaxtyping import PRNGKeyArray

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.core.settings import require_count
from mrfjax.energies.mrf import MRF
from mrfjax.energies.pairwise import Pairwise
from mrfjax.experiments.data.mixture import fit_mixture
from mrfjax.io import read_uai
from mrfjax.io.folders import expand, list_images, match
from mrfjax.io.image import blaming

from .cases import Case, DataSet
from .files import find, missing, read_grey, read_pair

_ANGIOGRAMS = "your own, or chris_MRA.nii.gz from https://github.com/neurolabusc/niivue-images"
_MONTGOMERY = "the Montgomery County set from https://data.lhncbc.nlm.nih.gov/public/Tuberculosis-Chest-X-ray-Datasets/"
_DOWNLOAD = ("CXR_png", "ManualMask/leftMask", "ManualMask/rightMask")
_ENERGIES = (".uai", ".uai.gz", ".npz")
_WEIGHTS = ("weight_vertical", "weight_horizontal")
_BINS = 256
# The ICPC paper tests on 20 of its 70 radiographs.
_TEST_SHARE = 2 / 7

Item = TypeVar("Item")
Parts = tuple[list[Item], list[Item]]
"""Those to train on, and those to test on."""


def angiograms(key: PRNGKeyArray, *, folder: str) -> DataSet:
    """Unlabelled images in two classes, whose Gaussians are fitted to each histogram."""
    if not Path(folder).exists() or (Path(folder).is_dir() and not any(Path(folder).iterdir())):
        raise missing(Path(folder), "angiograms", _ANGIOGRAMS)
    cases = []
    for path in expand([Path(folder)]):
        image = read_grey(path)
        values = image.squeezed()
        if values.ndim == 3:
            # Slices come last in an upright volume, and first in a plain stack.
            values = np.rot90(values.max(2)) if image.located else values.max(0)
        if values.min() == values.max():
            raise io.FileError(f"{path}: every pixel has the same value")
        counts, edges = np.histogram(values, _BINS)
        mixture = fit_mixture((edges[:-1] + edges[1:]) / 2, counts, 2)
        cases.append(Case(path.name, values, None, np.asarray(mixture.means), float(mixture.sigma)))
    return DataSet(cases, "Angiograms without true labels. A volume is projected to its maximum intensity.")


def labelled(key: PRNGKeyArray, *, folder: str, num_train: int | None, num_test: int | None, source: str) -> DataSet:
    """The matching files of `images/` and `labels/`, split at random unless they lie in `train/` and `test/`."""
    _require_counts(num_train, num_test)
    root = Path(folder)
    if (root / "train").is_dir():
        parts = _pairs(root / "train", source), _pairs(root / "test", source)
    else:
        parts = _split(_pairs(root, source), num_train, num_test, key)
    training, cases = (
        [Case(image.name, *read_pair(image, labels), files=(image, labels)) for image, labels in pairs]
        for pairs in _taken(root, parts, num_train, num_test)
    )
    return DataSet(cases, f"Images and labels from the folder {root.resolve().name}.", training)


def scans(
    key: PRNGKeyArray, *, folder: str, images: str, labels: str | None, count: int | None, source: str
) -> DataSet:
    """The first files that match `images`, at any depth. `labels` names a file beside each, with 0 for no label."""
    if count is not None:
        require_count("data.count", count)
    root, cases = Path(folder), []
    for path in find(root, images)[:count]:
        name = path.relative_to(root).as_posix()
        if labels is None:
            cases.append(Case(name, read_grey(path).squeezed(), files=(path, None)))
        else:
            files = path, path.parent / labels
            cases.append(Case(name, *read_pair(*files), files=files, partly_labelled=True))
    if not cases:
        raise missing(root, images, source)
    return DataSet(cases, f"Scans from the folder {root.resolve().name}.")


def montgomery_download(key: PRNGKeyArray, *, folder: str, num_train: int, num_test: int, side: int) -> DataSet:
    """The Montgomery County set as its publisher lays it out, reduced to squares and split at random."""
    _require_counts(num_train, num_test)
    require_count("data.side", side)
    root = Path(folder)
    if not all((root / part).is_dir() for part in _DOWNLOAD):
        raise missing(root, ", ".join(_DOWNLOAD), _MONTGOMERY)

    def reduced(path: Path) -> np.ndarray:
        picture = PIL.Image.fromarray(read_grey(path).squeezed())
        return np.asarray(picture.resize((side, side), PIL.Image.Resampling.BOX))

    def read(path: Path) -> Case:
        masks = [reduced(match(path, root / part)) for part in _DOWNLOAD[1:]]
        return Case(path.name, reduced(path), np.select([mask > mask.max() / 2 for mask in masks], [1, 2]))

    parts = _split(list_images(root / _DOWNLOAD[0]), num_train, num_test, key)
    training, cases = (list(map(read, paths)) for paths in _taken(root, parts, num_train, num_test))
    return DataSet(cases, f"Montgomery County radiographs, reduced to {side}x{side}.", training)


def _require_counts(num_train: int | None, num_test: int | None) -> None:
    for name, count in (("data.num_train", num_train), ("data.num_test", num_test)):
        if count is not None:
            require_count(name, count)


def _pairs(folder: Path, source: str) -> list[tuple[Path, Path]]:
    if not ((folder / "images").is_dir() and (folder / "labels").is_dir()):
        raise missing(folder, "images/ and labels/", source)
    return batch.pairs(folder / "images", folder / "labels")


def _split(items: list[Item], num_train: int | None, num_test: int | None, key: PRNGKeyArray) -> Parts[Item]:
    order = jax.random.permutation(key, len(items)).tolist()
    held_out = num_test or max(1, len(items) - num_train if num_train else round(_TEST_SHARE * len(items)))
    return [items[index] for index in order[held_out:]], [items[index] for index in sorted(order[:held_out])]


def _taken(root: Path, parts: Parts[Item], num_train: int | None, num_test: int | None) -> Parts[Item]:
    for name, count, part in zip(("data.num_train", "data.num_test"), (num_train, num_test), parts, strict=True):
        if count is not None and count > len(part):
            raise io.FileError(f"{root}: {name} is {count}, but there are only {len(part)} images for it")
    return parts[0][:num_train], parts[1][:num_test]


def networks(key: PRNGKeyArray, *, folder: str) -> DataSet:
    """The energy of each UAI file, and of each `.npz` file that holds a grid's costs."""
    paths = sorted(path for path in Path(folder).rglob("[!.]*") if path.name.lower().endswith(_ENERGIES))
    if not paths:
        raise missing(Path(folder), ".uai or .npz files", "some from the UAI inference competitions, or save your own")
    read = {path: _read_grid if path.suffix.lower() == ".npz" else read_uai for path in paths}
    energies = {str(path.relative_to(folder)): read[path](path) for path in paths}
    cases = [Case(name, np.asarray(mrf.unary), mrf=mrf) for name, mrf in energies.items()]
    return DataSet(cases, "The energy of a UAI file is minus the logarithm of the product of its tables.")


def _read_grid(path: Path) -> MRF:
    with blaming(path, "read"), np.load(path) as file:
        if set(file) not in ({"unary", "pairwise"}, {"unary", "pairwise", *_WEIGHTS}):
            raise ValueError(
                f"it holds {', '.join(file)}; expected unary, pairwise and perhaps {' and '.join(_WEIGHTS)}"
            )
        arrays = {name: array.astype(np.float32) for name, array in file.items()}
        weights = [arrays[name] for name in _WEIGHTS if name in arrays] or 1.0
        return MRF(arrays["unary"], Pairwise(arrays["pairwise"], weights))
