"""NRRD and MetaImage, through SimpleITK."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrfjax.io import labels
from mrfjax.io.image import LPS_TO_RAS, Image, check_size, millimetres, reverse_axes, single_volume

_POSITION_FIELDS = {"space directions", "offset", "position", "origin", "transformmatrix", "orientation", "rotation"}
_SPACING_FIELDS = {"spacings", "elementspacing", "elementsize"}
_UNIT_FIELDS = ("space units", "units", "distanceunits")


def read(path: Path, as_labels: bool) -> Image:
    image = read_with(path, "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    fields, values, name = _fields(path), image.values, path.name.lower()
    kinds = fields.get("kinds", "").lower().split()
    units = next((re.findall(r'[^"\s]+', fields[field]) for field in _UNIT_FIELDS if field in fields), [])
    is_list = image.has_channels and ("list" in kinds or "dwmri_b-value:" in fields)
    is_slicers = ".seg." in name or "segment0_id:" in fields
    if is_list and (is_slicers or as_labels) and ".seq." not in name:
        image = image.with_values(labels.from_layers(values))
    elif is_list or "time" in kinds or {"s", "ms"} & {*units}:
        raise ValueError("it is a time series or a list of images; save one as its own file")
    elif "rgba-color" in kinds:
        colours = labels.from_layer(values[..., :3], values[..., 3]) if as_labels else values[..., :3]
        image = dataclasses.replace(image, values=colours)
    return _placed(dataclasses.replace(image, kind="segments") if is_slicers else image, fields, units)


def _placed(image: Image, fields: dict[str, str], units: list[str]) -> Image:
    """The image in millimetres, with only the position and spacing that its header states."""
    if len(lengths := {millimetres(name): name for name in units if millimetres(name)}) > 1:
        raise ValueError(f"its axes have different units ({', '.join(units)}); save it with one")
    unit = next(iter(lengths), 1.0 if _SPACING_FIELDS & fields.keys() else None)
    affine = np.diag([unit or 1] * 3 + [1]) @ image.affine
    header = None if unit in (None, 1) else {"unit": lengths[unit]}
    located = bool(_POSITION_FIELDS & fields.keys())
    return dataclasses.replace(image, affine=affine, located=located, header=header, unit=unit)


def _fields(path: Path) -> dict[str, str]:
    """A header's text by field name in lower case, where NRRD's free keys keep their colon.

    ITK passes on neither units nor whether it made up a position.
    """
    with path.open(encoding="utf-8", errors="replace") as file:
        lines = itertools.takewhile(lambda line: line.strip() and not line.startswith("ElementDataFile"), file)
        pairs = [re.split(r"\s*(?:=|: )\s*", line.strip(), maxsplit=1) for line in lines]
    return {pair[0].lower(): pair[-1] for pair in pairs}


def read_with(path: Path, image_io: str) -> Image:
    """Read a file with one of ITK's readers, whatever its name."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    with _plain_errors():
        reader.ReadImageInformation()
        shape = single_volume(reader.GetSize())[::-1]
        check_size((*shape, reader.GetNumberOfComponents()))
        file = reader.Execute()

    ndim, channels = len(shape), file.GetNumberOfComponentsPerPixel()
    values = sitk.GetArrayFromImage(file).reshape((*shape, channels) if channels > 1 else shape)
    axes = np.reshape(file.GetDirection(), (file.GetDimension(), -1)) * file.GetSpacing()
    affine = np.eye(4)
    affine[:ndim, :ndim] = axes[:ndim, :ndim]
    affine[:ndim, 3] = file.GetOrigin()[:ndim]
    affine = reverse_axes(LPS_TO_RAS @ affine, ndim)
    return Image(values, affine, "zyx", located=True, has_channels=channels > 1)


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
    with _plain_errors():
        file.SetSpacing(spacing.tolist())
        file.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
        file.SetOrigin(affine[:ndim, 3].tolist())
        sitk.WriteImage(file, str(path), useCompression=True)
    if unit != "mm":
        stated = "space units:" + f' "{unit}"' * ndim if path.suffix == ".nrrd" else f"DistanceUnits = {unit}"
        with_unit = rb"\g<0>" + stated.encode() + b"\n"
        path.write_bytes(re.sub(rb"\n(space directions|NDims).*\n", with_unit, path.read_bytes(), count=1))


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Strip ITK's source locations and object addresses from its messages."""
    try:
        yield
    except RuntimeError as error:
        lines = str(error).splitlines()
        message = " ".join(lines[1:] or lines)
        raise ValueError(re.sub(r"(ITK |sitk::)ERROR: (\w+ ?\(\w+\): )?", "", message)) from error
