"""Slices of BrainWeb and IBSR."""

from pathlib import Path

import numpy as np
from jaxtyping import PRNGKeyArray

from mrfjax import io, phantoms
from mrfjax.core.settings import require_count, require_range
from mrfjax.io.image import describe_shape

from ..checks import require_list, require_shape
from .cases import Case, DataSet, key_for
from .files import find, missing, read_pair

_BRAINWEB = (
    "the 1 mm T1 volume with 0% noise and 0% non-uniformity, and the discrete anatomical model, as MINC from "
    "https://brainweb.bic.mni.mcgill.ca/brainweb/"
)
_IBSR = "IBSR v2.0, skull-stripped NIfTI, from https://www.nitrc.org/projects/ibsr (or run with data=ibsr_stand_in)"
_IBSR_IMAGE, _IBSR_LABELS = "_ana_strip.nii", "_segTRI_fill_ana.nii"
# Both sets number the tissues this way.
_CSF, _GREY, _WHITE = 1, 2, 3
_GLIAL = 8
_CORONAL, _AXIAL = 1, 2


def brainweb(key: PRNGKeyArray, *, folder: str, noise: list[float], slices: list[int]) -> DataSet:
    """Axial slices in four classes, at each level of Rician noise."""
    require_list("data.noise", noise, "[0, 100]")
    image, truth, white = _read_brainweb(Path(folder), slices, _AXIAL)
    cases = []
    for level in noise:
        for index in slices:
            case = _slice(f"{level:g}% noise, slice {index}", image, truth, index, _AXIAL)
            cases.append(_noisy(case, white * level / 100, key)._replace(counterpart=f"{level:g}%"))
    return DataSet(cases, "Axial slices of BrainWeb without scalp and skull, with Rician noise added.")


def ibsr(key: PRNGKeyArray, *, folder: str, count: int, shape: list[int]) -> DataSet:
    """The coronal slice with the most brain in each of the first subjects."""
    require_count("data.count", count)
    require_shape("data.shape", shape)
    subjects = {path.name.partition(_IBSR_IMAGE)[0]: path for path in find(Path(folder), f"IBSR_*{_IBSR_IMAGE}*")}
    if not subjects:
        raise missing(Path(folder), f"IBSR_*{_IBSR_IMAGE}.gz", _IBSR)
    if len(subjects) < count:
        raise io.FileError(f"{folder}: data.count is {count}, but the folder holds {len(subjects)} subjects")
    cases = []
    for number, (name, path) in enumerate(sorted(subjects.items())[:count], 1):
        if not (labels := find(path.parent, f"{name}{_IBSR_LABELS}*")):
            raise missing(path.parent, f"{name}{_IBSR_LABELS}.gz", _IBSR)
        image, truth = _read_volume(path, labels[0], _WHITE)
        index = int(np.count_nonzero(truth, axis=(0, 2)).argmax())
        cases.append(_as_in_table_3(_slice(name, image, truth, index, _CORONAL), number, shape))
    return DataSet(cases, f"A coronal {describe_shape(shape)} slice of each IBSR subject.")


def ibsr_stand_in(key: PRNGKeyArray, *, folder: str, noise: float, slices: list[int], shape: list[int]) -> DataSet:
    """Coronal slices of BrainWeb, in place of IBSR's."""
    require_range("data.noise", noise, "[0, 100]")
    require_shape("data.shape", shape)
    image, truth, white = _read_brainweb(Path(folder), slices, _CORONAL)
    cases = []
    for number, index in enumerate(slices, 1):
        case = _slice(f"stand-in: BrainWeb slice {index}", image, truth, index, _CORONAL)
        cases.append(_as_in_table_3(_noisy(case, white * noise / 100, key), number, shape))
    what = f"coronal {describe_shape(shape)} slices of BrainWeb with {noise:g}% Rician noise"
    return DataSet(cases, f"A stand-in for IBSR: {what}.")


def _read_brainweb(folder: Path, slices: list[int], axis: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The brain alone, its four classes, and the mean of white matter."""
    require_list("data.slices", slices)
    paths = []
    for pattern in ("t1_*pn0_rf0.*", "phantom_*crisp.*"):
        if not (found := find(folder, pattern)):
            raise missing(folder, pattern, _BRAINWEB)
        paths.append(found[0])
    image, tissues = _read_volume(paths[0], paths[1], _GLIAL + 1)
    require_list("data.slices", slices, f"[0, {image.shape[axis]})")
    truth = np.where(tissues == _GLIAL, _GREY, np.where(tissues <= _WHITE, tissues, 0))
    return np.where(truth > 0, image, 0), truth, float(image[truth == _WHITE].mean())


def _read_volume(image_path: Path, labels_path: Path, highest: int) -> tuple[np.ndarray, np.ndarray]:
    image, truth = read_pair(image_path, labels_path)
    if truth.ndim != 3 or truth.min() < 0 or truth.max() > highest or _WHITE not in truth:
        raise io.FileError(f"{labels_path}: expected a volume of labels from 0 to {highest}, with 3 for white matter")
    return image, truth


def _slice(name: str, image: np.ndarray, truth: np.ndarray, index: int, axis: int) -> Case:
    case = Case(name, np.rot90(image.take(index, axis)), np.rot90(truth.take(index, axis)))
    if not np.any(truth.take(index, axis) > _CSF):
        raise ValueError(f"{name} holds no brain; choose other data.slices")
    return case


def _noisy(case: Case, sigma: float, key: PRNGKeyArray) -> Case:
    return case._replace(image=np.asarray(phantoms.rician(case.image, sigma, key=key_for(key, case.name))))


def _as_in_table_3(case: Case, number: int, shape: list[int]) -> Case:
    """A window about the brain, in three classes: others, grey matter and white matter."""
    truth = np.maximum(np.asarray(case.truth) - _CSF, 0)
    centre = [(places.min() + places.max()) / 2 for places in np.nonzero(truth)]
    return case._replace(truth=truth, counterpart=str(number)).window(shape, centre)
