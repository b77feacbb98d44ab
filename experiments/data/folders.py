"""Data sets from folders of a user's images."""

from pathlib import Path

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.estimation.mixture import fit_mixture
from mrfjax.io.folders import expand
from mrfjax.solvers.base import require_count

from .cases import Case, DataSet
from .files import missing, read_grey, read_pair

_ANGIOGRAMS = "your own, or chris_MRA.nii.gz from https://github.com/neurolabusc/niivue-images"
_BINS = 256
# The ICPC paper tests on 20 of its 70 radiographs.
_TEST_SHARE = 2 / 7

Pairs = list[tuple[Path, Path]]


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
    for name, count in (("data.num_train", num_train), ("data.num_test", num_test)):
        if count is not None:
            require_count(name, count)
    root = Path(folder)
    if (root / "train").is_dir():
        train, test = _pairs(root / "train", source), _pairs(root / "test", source)
    else:
        pairs = _pairs(root, source)
        shuffled = [pairs[index] for index in jax.random.permutation(key, len(pairs)).tolist()]
        held_out = num_test or max(1, len(pairs) - num_train if num_train else round(_TEST_SHARE * len(pairs)))
        train, test = shuffled[held_out:], sorted(shuffled[:held_out])
    cases, training = _read(root, test, "data.num_test", num_test), _read(root, train, "data.num_train", num_train)
    return DataSet(cases, f"Images and labels from the folder {root.resolve().name}.", training)


def _pairs(folder: Path, source: str) -> Pairs:
    if not ((folder / "images").is_dir() and (folder / "labels").is_dir()):
        raise missing(folder, "images/ and labels/", source)
    return batch.pairs(folder / "images", folder / "labels")


def _read(root: Path, pairs: Pairs, setting: str, count: int | None) -> list[Case]:
    if count is not None and count > len(pairs):
        raise io.FileError(f"{root}: {setting} is {count}, but there are only {len(pairs)} images for it")
    return [Case(image.name, *read_pair(image, labels)) for image, labels in pairs[:count]]
