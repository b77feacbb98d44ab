"""NRRD and MetaImage, through SimpleITK."""

import itertools
import re
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrfjax.io import labels
from mrfjax.io.image import LPS_TO_RAS, Image, check_size, millimetres, reverse_axes, single_volume

_POSITION_FIELDS = {"space directions", "offset", "position", "origin", "transformmatrix", "orientation", "rotation"}
_SPACING_FIELDS = {"spacings", "elementspacing", "elementsize"}
_UNIT_FIELDS = ("space units", "units", "distanceunits")
_AXIS_FREE_FIELDS = ("type", "encoding", "endian", "line skip", "byte skip", "space", "space dimension", "space origin")


def read(path: Path, as_labels: bool) -> Image:
    name, is_nrrd = path.name.lower(), path.suffix.lower() in (".nrrd", ".nhdr")
    fields = _fields(path, is_nrrd)
    steps = re.findall(r"\(([^,()]+),([^,()]+),([^,()]+)\)", fields.get("space directions", ""))
    values, affine, has_channels = _load_plane(path, fields, steps) if len(steps) == 2 else _load(path, is_nrrd)

    kinds = fields.get("kinds", "").lower().split()
    units = next((re.findall(r'[^"\s]+', fields[field]) for field in _UNIT_FIELDS if field in fields), [])
    is_list = has_channels and ("list" in kinds or "dwmri_b-value:" in fields)
    is_slicers = ".seg." in name or "segment0_id:" in fields
    if is_list and (is_slicers or as_labels) and ".seq." not in name:
        values, has_channels = labels.from_layers(values), False
    elif is_list or "time" in kinds or {"s", "ms"} & {*units}:
        raise ValueError("it is a time series or a list of images; save one as its own file")
    elif "rgba-color" in kinds:
        values = labels.without_alpha(values, as_labels)

    if len(lengths := {millimetres(text): text for text in units if millimetres(text)}) > 1:
        raise ValueError(f"its axes have different units ({', '.join(units)}); save it with one")
    unit = next(iter(lengths), 1.0 if _SPACING_FIELDS & fields.keys() else None)
    affine[:3] *= unit or 1
    header = None if unit in (None, 1) else {"unit": lengths[unit]}
    located = bool(_POSITION_FIELDS & fields.keys())
    return Image(values, affine, "zyx", located, has_channels, header, unit, "segments" if is_slicers else "image")


def _fields(path: Path, is_nrrd: bool) -> dict[str, str]:
    """A header's text by field name in lower case, where NRRD's free keys keep their colon.

    ITK passes on neither units nor whether it made up a position.
    """
    with path.open(encoding="utf-8", errors="replace") as file:
        lines = itertools.takewhile(lambda line: line.strip() if is_nrrd else "ElementDataFile" not in line, file)
        pairs = [re.split(r"\s*(?:=|: )\s*", line.strip(), maxsplit=1) for line in lines]
    return {pair[0].lower(): pair[-1] for pair in pairs}


def _load(path: Path, is_nrrd: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """The values, their affine in the file's own unit, and whether they have channels."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape, channels = single_volume(reader.GetSize())[::-1], reader.GetNumberOfComponents()
    check_size((*shape, channels))
    file = reader.Execute()

    values = sitk.GetArrayFromImage(file).reshape((*shape, channels) if channels > 1 else shape)
    axes = np.reshape(file.GetDirection(), (file.GetDimension(), -1)) * file.GetSpacing()
    ndim, affine = len(shape), np.eye(4)
    affine[:ndim, :ndim] = axes[:ndim, :ndim]
    affine[:ndim, 3] = file.GetOrigin()[:ndim]
    return values, reverse_axes(LPS_TO_RAS @ affine, ndim), channels > 1


def _load_plane(path: Path, fields: dict[str, str], steps: list) -> tuple[np.ndarray, np.ndarray, bool]:
    """ITK refuses an NRRD of two axes in a space of three, so it gets a copy with a third axis along the normal."""
    normal = np.cross(*np.array(steps, float))
    third = {"sizes": 1, "kinds": "domain", "space directions": "({},{},{})".format(*normal / np.linalg.norm(normal))}
    lines = ["NRRD0005", f"dimension: {int(fields['dimension']) + 1}"]
    lines += [f"{name}: {fields[name]}" for name in _AXIS_FREE_FIELDS if name in fields]
    lines += [f"{name}: {fields[name]} {entry}" for name, entry in third.items() if name in fields]
    stored = path.parent.joinpath(fields.get("data file", path.name)).read_bytes()
    data = stored if "data file" in fields else re.split(rb"\n\r?\n", stored, maxsplit=1)[1]
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "plane.nrrd")).write_bytes("\n".join([*lines, "\n"]).encode() + data)
        return _load(copy, is_nrrd=True)


def write(path: Path, image: Image) -> None:
    image = image.in_order("zyx")
    values = image.values
    # ITK and its viewers ignore units, so an output overlays its input only in the input's own.
    unit = image.header["unit"] if isinstance(image.header, dict) else "mm"
    affine = LPS_TO_RAS @ reverse_axes(image.affine, values.ndim) / millimetres(unit)
    if values.ndim == 2 and affine[2, [0, 1, 3]].any():
        values = values[None]  # ITK's images of two axes lie in the plane z = 0
    ndim = values.ndim
    spacing = np.linalg.norm(affine[:ndim, :ndim], axis=0)

    file = sitk.GetImageFromArray(values, isVector=False)
    file.SetSpacing(spacing.tolist())
    file.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
    file.SetOrigin(affine[:ndim, 3].tolist())
    sitk.WriteImage(file, str(path), useCompression=True)
    if unit != "mm":
        stated = "space units:" + f' "{unit}"' * ndim if path.suffix == ".nrrd" else f"DistanceUnits = {unit}"
        with_unit = rb"\g<0>" + stated.encode() + b"\n"
        path.write_bytes(re.sub(rb"\n(space directions|NDims).*\n", with_unit, path.read_bytes(), count=1))
