"""DICOM files and series, through SimpleITK. Nothing but values and geometry leaves this module."""

import dataclasses
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrfjax.io.formats import DICOM, FORMATS, split_name
from mrfjax.io.image import Image, blaming, check_size
from mrfjax.io.itk import read_with

_READER = "GDCMImageIO"
# Scanners round positions to a few decimals, so steps between slices differ by up to this share.
_STEP_TOLERANCE = 0.1


def is_dicom(path: Path) -> bool:
    """Whether a file is a DICOM image, by its content."""
    return bool(sitk.ImageFileReader.GetImageIOFromFileName(str(path)) == _READER)


def read(path: Path, as_labels: bool) -> Image:
    if not path.is_dir():
        return _read_file(path)
    files = _series_files(path)
    slices: list[Image] = []
    for file in files:
        with blaming(file, "read this slice"):
            slices.append(_read_file(file))
        check_size((len(files), *slices[-1].values.shape))
    return slices[0] if len(slices) == 1 else _stack(files, slices)


def _read_file(path: Path) -> Image:
    if not is_dicom(path):
        if split_name(path)[1]:
            raise ValueError("it is truncated, or not a DICOM file with pixel data")
        raise ValueError(f"unknown format, or damaged DICOM; the known suffixes are {' '.join(FORMATS)}")
    image = read_with(path, _READER)
    if image.has_channels and image.values.itemsize > 1:
        # GDCM scrambles these without complaint when they are run-length encoded.
        raise ValueError("colour DICOM is read only at 8 bits a channel")
    return image


def _series_files(folder: Path) -> list[Path]:
    reader = sitk.ImageSeriesReader
    series = {
        uid: [Path(name) for name in reader.GetGDCMSeriesFileNames(str(folder), uid)]
        for uid in reader.GetGDCMSeriesIDs(str(folder))
    }
    if not series:
        raise ValueError("the folder holds no DICOM images")
    if len(series) > 1:
        listing = ", ".join(f"{uid} ({len(files)} files, such as {files[0].name})" for uid, files in series.items())
        raise ValueError(f"it holds {len(series)} series; give each its own folder: {listing}")

    # The scan passes over damaged files, and the loss of a first or last slice would leave no gap.
    (files,) = series.values()
    names = {file.name for file in files}
    for file in sorted(folder.iterdir()):
        if FORMATS.get(split_name(file)[1]) is DICOM and file.name not in names and file.name[0] != ".":
            raise ValueError(f"{file.name} is damaged, or is not a slice of the series")
    return files


def _stack(files: list[Path], slices: list[Image]) -> Image:
    """Order slices by position. The step comes from the positions, so a tilted gantry keeps its shear."""
    first = slices[0]
    for file, other in zip(files, slices, strict=True):
        if other.shape[0] != 1:
            raise ValueError(f"{file.name} is a volume by itself; give the files one by one")
        same_axes = np.allclose(other.affine[:3, 1:3], first.affine[:3, 1:3], atol=1e-3 * first.spacing[1])
        if other.values.shape != first.values.shape or not same_axes:
            raise ValueError(f"{file.name} differs from {files[0].name} in size, spacing or orientation")

    origins = np.array([other.affine[:3, 3] for other in slices])
    order = np.argsort(origins @ first.affine[:3, 0], kind="stable")
    steps = np.diff(origins[order], axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    usual = np.argsort(lengths)[(len(lengths) - 1) // 2]

    def around(step: np.integer) -> str:
        return f"{files[order[step]].name} and {files[order[step + 1]].name}"

    if lengths.min() < 1e-6:
        raise ValueError(f"{around(lengths.argmin())} are at the same position, so it is not one volume")
    errors = np.linalg.norm(steps - steps[usual], axis=1)
    if errors.max() > _STEP_TOLERANCE * lengths[usual]:
        worst = errors.argmax()
        raise ValueError(
            f"the gap between {around(worst)} is {lengths[worst]:.4g} mm where others are "
            f"{lengths[usual]:.4g} mm: a slice is missing, or the spacing is uneven"
        )

    affine = slices[order[0]].affine.copy()
    affine[:3, 0] = steps.mean(axis=0)
    values = np.concatenate([slices[index].values for index in order], dtype=np.float32)
    return dataclasses.replace(first, values=values, affine=affine)
