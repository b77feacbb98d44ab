"""NRRD and MetaImage, through SimpleITK."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrfjax.io.image import LPS_TO_RAS, Image, check_size, reverse_axes, single_volume

_DICOM_BITS = "0028|0100"
_DICOM_BIG_ENDIAN = b"1.2.840.10008.1.2.2"


def read(path: Path, as_labels: bool) -> Image:
    return read_with(path, "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")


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
    bits = reader.GetMetaData(_DICOM_BITS).strip() if reader.HasMetaDataKey(_DICOM_BITS) else None
    if bits == "32" and _DICOM_BIG_ENDIAN in np.fromfile(path, np.uint8, 1024).tobytes():
        # GDCM swaps their bytes in pairs, and SimpleITK does not tell the transfer syntax.
        raise ValueError("32-bit big-endian DICOM is not read; convert it to little-endian")
    if bits == "1":
        values = np.minimum(values, 1)  # GDCM stretches a bit to 0 or 255
    axes = np.reshape(file.GetDirection(), (file.GetDimension(), -1)) * file.GetSpacing()
    affine = np.eye(4)
    affine[:ndim, :ndim] = axes[:ndim, :ndim]
    affine[:ndim, 3] = file.GetOrigin()[:ndim]
    affine = reverse_axes(LPS_TO_RAS @ affine, ndim)
    return Image(values, affine, "zyx", located=True, has_channels=channels > 1)


def write(path: Path, image: Image) -> None:
    image = image.in_order("zyx")
    values = image.values
    affine = LPS_TO_RAS @ reverse_axes(image.affine, values.ndim)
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


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Strip ITK's source locations and object addresses from its messages."""
    try:
        yield
    except RuntimeError as error:
        lines = str(error).splitlines()
        message = " ".join(lines[1:] or lines)
        raise ValueError(re.sub(r"(ITK |sitk::)ERROR: (\w+ ?\(\w+\): )?", "", message)) from error
