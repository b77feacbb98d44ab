"""DICOM files and series, through pydicom. Nothing but values and geometry leaves this module.

Slices in a folder and frames in a file take one path: each is a `Frame`, and `_place` orders and checks them.
"""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.datadict import dictionary_description

from mrfjax.io.dicom_pixels import rescaled, stored_frames
from mrfjax.io.formats import FORMATS, is_dicom
from mrfjax.io.image import LPS_TO_RAS, Image, blaming, check_size, raster_affine

# Scanners round positions to a few decimals, so slices lie up to this share of a step from their even places.
_STEP_TOLERANCE = 0.1
# They round spacings and direction cosines too, and equal positions differ by up to this share of a pixel.
_ROUNDING = 1e-3
_GROUPS = ("PixelMeasures", "PlanePosition", "PlaneOrientation", "PixelValueTransformation", "FramePixelDataProperties")
# What a Frame Increment Pointer names if the frames are slices, and not times, phases or views.
_SLICE_INCREMENTS = ("Slice", "Grid Frame Offset", "Page Number", "Frame Label", "Per-Frame")
_CENTIMETRES = 3  # the code of that unit in an ultrasound region


@dataclasses.dataclass(frozen=True)
class Frame:
    """One plane of pixels. `sources` describe it: its own functional groups, the shared ones, then the file."""

    name: str
    sources: list[pydicom.Dataset]
    offset: float
    """Its distance from the stated position along the normal, in a file that states one for all frames."""

    def get(self, keyword: str, default: Any = None) -> Any:
        values = (source.get(keyword) for source in self.sources)
        return next((value for value in values if value not in (None, "", [])), default)


def read(path: Path, as_labels: bool) -> Image:
    # pydicom warns of each departure from the standard, and most scanners' files have some.
    with warnings.catch_warnings(action="ignore"):
        files = _series(path) if path.is_dir() else {path: _open(path)}
        if len(sizes := {(file.Rows, file.Columns): source.name for source, file in files.items()}) > 1:
            raise ValueError(f"{' and '.join(sizes.values())} differ in size")
        counts = [int(file.get("NumberOfFrames") or 1) for file in files.values()]
        check_size((sum(counts), *next(iter(sizes)), next(iter(files.values())).get("SamplesPerPixel") or 1))
        frames, planes = [], []
        for (source, file), count in zip(files.items(), counts, strict=True):
            with blaming(source, "read the image"):
                for frame, stored in zip(_frames(source, file, count), stored_frames(file, as_labels), strict=True):
                    frames.append(frame)
                    planes.append(rescaled(stored, file, frame.get("RescaleSlope"), frame.get("RescaleIntercept")))
        order, affine, located, unit = _place(frames)
    values = np.stack([planes[index] for index in order])
    kind: Any = "segments" if file.get("Modality") == "SEG" else "image"
    return Image(values, affine, "zyx", located, has_channels=values.ndim == 4, unit=unit, kind=kind)


def _open(path: Path, *, or_document: bool = False) -> pydicom.Dataset:
    if not is_dicom(path):
        raise ValueError(f"unknown format, or damaged DICOM; the known suffixes are {' '.join(FORMATS)}")
    file = pydicom.dcmread(path, defer_size="4 KB", force=True)
    # A truncated slice must not pass for a plan or report: the loss of a first or last one would leave no gap.
    kind = pydicom.uid.UID(file.get("SOPClassUID", "")).name
    is_document = "SeriesInstanceUID" in file and "Image Storage" not in kind
    if not _has_pixels(file) and not (or_document and is_document):
        raise ValueError("it is truncated, or is a DICOM file without pixels, such as a plan or report")
    return file


def _has_pixels(file: pydicom.Dataset) -> bool:
    return "Rows" in file and any(f"{kind}PixelData" in file for kind in ("", "Float", "DoubleFloat"))


def _series(folder: Path) -> dict[Path, pydicom.Dataset]:
    """The images of a folder's one series, without the documents, doses and scouts that are exported with it."""
    images = {}
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".") and is_dicom(path)):
        with blaming(path, "read this slice"):
            if _has_pixels(file := _open(path, or_document=True)):
                images[path] = file
    images = {path: file for path, file in images.items() if file.get("Modality") not in ("RTDOSE", "SEG")} or images
    series: dict[str, list[Path]] = {}
    for path, file in images.items():
        series.setdefault(file.get("SeriesInstanceUID") or "", []).append(path)
    if not series:
        raise ValueError("the folder holds no DICOM images")
    if len(series) > 1:
        listing = ", ".join(f"{uid} ({len(paths)} files, such as {paths[0].name})" for uid, paths in series.items())
        raise ValueError(f"it holds {len(series)} series; give each its own folder: {listing}")
    return {path: file for path, file in images.items() if "LOCALIZER" not in (file.get("ImageType") or ())} or images


def _frames(path: Path, file: pydicom.Dataset, count: int) -> list[Frame]:
    if len(file.get("SegmentSequence") or ()) > 1 and file.get("SegmentationType") != "LABELMAP":
        raise ValueError("it holds several segments, which may overlap; export them as one label map")
    if "MOSAIC" in (file.get("ImageType") or ()):
        raise ValueError("it is a Siemens mosaic of slices side by side; convert it to NIfTI, as dcm2niix does")
    shared = [*file.get("SharedFunctionalGroupsSequence", ())]
    own = file.get("PerFrameFunctionalGroupsSequence") or []

    def frame(index: int, offset: float = 0.0) -> Frame:
        groups = [*own[index : index + 1], *shared]
        items = [item for group in groups for name in _GROUPS for item in group.get(f"{name}Sequence", ())]
        name = path.name if count == 1 else f"frame {index + 1} of {path.name}"
        return Frame(name, [*items, file, *file.get("DetectorInformationSequence", ())], offset)

    if count == 1 or any("PlanePositionSequence" in group for group in own):
        return [frame(index) for index in range(count)]
    first = frame(0)
    increments = [dictionary_description(tag) for tag in np.ravel(first.get("FrameIncrementPointer", [])).tolist()]
    is_cine = first.get("Modality") in ("US", "IVUS", "XA", "RF") or first.get("FrameTime") or first.get("CineRate")
    if not any(name.startswith(_SLICE_INCREMENTS) for name in increments) and (increments or is_cine):
        by = f" by {', '.join(increments)}" * bool(increments)
        raise ValueError(f"its {count} frames are a time series, cine loop or set of views{by}; save one by itself")
    if np.max(first.get("TimeSlotVector", 1)) > 1:
        raise ValueError(f"its {count} frames are a gated time series; save one volume by itself")
    even = np.arange(count) * (_stated_step(first) or (_spacing(first) or [1])[-1])
    offsets = np.array(first.get("GridFrameOffsetVector") or first.get("SliceLocationVector") or even)
    return [frame(index, offset) for index, offset in enumerate(offsets - offsets[0])]


def _stated_step(frame: Frame) -> float:
    return float(frame.get("SpacingBetweenSlices") or frame.get("SliceThickness") or 0)


def _spacing(frame: Frame) -> tuple[float, ...] | None:
    """Between rows and between columns: the calibration in the patient if there is one, or else the detector's."""
    stated = {
        "PixelSpacing": 1,
        "ImagerPixelSpacing": frame.get("EstimatedRadiographicMagnificationFactor") or 1,
        "NominalScannedPixelSpacing": 1,
    }
    for keyword, magnification in stated.items():
        if (steps := np.resize(np.array(frame.get(keyword, 0), float), 2) / magnification).min() > 0:
            return tuple(steps)
    regions = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in frame.get("SequenceOfUltrasoundRegions", ())
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
    }
    return regions.pop() if len(regions) == 1 else None


def _place(frames: list[Frame]) -> tuple[np.ndarray, np.ndarray, bool, float | None]:
    """The frames' order, their affine, whether it states a position, and its unit if it states a spacing."""
    first, spacing = frames[0], _spacing(frames[0])
    cosines = np.array([frame.get("ImageOrientationPatient", [0] * 6) for frame in frames], float).reshape(-1, 2, 3)
    sizes = np.array([_spacing(frame) or (0, 0) for frame in frames])
    differs = (np.abs(cosines - cosines[0]).max(axis=(1, 2)) + np.abs(sizes - sizes[0]).max(axis=1)) > _ROUNDING
    if differs.any():
        raise ValueError(f"{frames[differs.argmax()].name} differs from {first.name} in spacing or orientation")
    oriented = bool(np.cross(*cosines[0]).any())
    along_row, along_column = cosines[0] if oriented else np.eye(3)[:2]
    normal = np.cross(along_row, along_column)
    stated = [frame.get("ImagePositionPatient") or normal * frame.get("SliceLocation", 0) for frame in frames]
    origins = np.array(stated, float) + np.outer([frame.offset for frame in frames], normal)
    located = bool(oriented and spacing and first.get("ImagePositionPatient"))

    counted = any(frame.offset for frame in frames)  # then the file's order is the only one stated
    order = np.arange(len(frames)) if counted else np.argsort(origins @ normal, kind="stable")
    rows, columns = spacing or (1.0, 1.0)
    if len(frames) > 1:
        step = _even_step(origins[order], [frames[index].name for index in order], rows)
    else:
        step = normal * (abs(_stated_step(first) or 1) if located else 1)
    if not located:
        return order, raster_affine([float(np.linalg.norm(step)), rows, columns]), False, 1.0 if spacing else None
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, rows * along_column, columns * along_row, origins[order[0]]])
    return order, LPS_TO_RAS @ affine, True, 1.0


def _even_step(origins: np.ndarray, names: list[str], pixel: float) -> np.ndarray:
    """The step from slice to slice. It comes from the positions, so a tilted gantry keeps its shear."""
    steps = np.diff(origins, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    if lengths[shortest := lengths.argmin()] <= _ROUNDING * max(lengths.max(), pixel):
        raise ValueError(
            f"{names[shortest]} and {names[shortest + 1]} are at the same position or state none, as in a time series, "
            "several echoes or separate pictures; give one volume or one file"
        )
    if np.linalg.norm(np.cumsum(steps - steps.mean(axis=0), axis=0), axis=1).max() > _STEP_TOLERANCE * lengths.mean():
        usual = np.argsort(lengths)[(len(lengths) - 1) // 2]
        worst = np.linalg.norm(steps - steps[usual], axis=1).argmax()
        raise ValueError(
            f"the gap between {names[worst]} and {names[worst + 1]} is {lengths[worst]:.4g} mm where others are "
            f"{lengths[usual]:.4g} mm: a slice is missing, or the spacing is uneven"
        )
    return steps.mean(axis=0)
