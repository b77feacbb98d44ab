"""NIfTI, Analyze, MGH and MINC, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.lib.recfunctions import structured_to_unstructured

from mrfjax.io.image import Image, single_volume

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and for microns
_SPACE_UNIT_BITS = 0b111
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read(path: Path, as_labels: bool) -> Image:
    file: Any = nibabel.load(path, mmap=False)
    if not isinstance(file, SpatialImage):
        raise ValueError("it holds surface or connectivity data, not a grid")
    if not Path(data := str(file.get_filename())).exists():
        raise ValueError(f"its values are in {Path(data).name}, which is missing")
    time_first = isinstance(file, nibabel.Minc1Image) and file.ndim > 3
    shape = single_volume((*file.shape[-3:], *file.shape[:-3]) if time_first else file.shape)
    values = np.asarray(file.dataobj).reshape(shape)
    in_colour = values.dtype.names is not None
    if in_colour:
        values = structured_to_unstructured(values)[..., :3]

    affine = np.array(file.affine, np.float64)
    header = file.header if isinstance(file.header, nibabel.Nifti1Header) else None
    if header is not None:
        affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & _SPACE_UNIT_BITS, 1.0)
    return Image(values, affine, "xyz", located=True, has_channels=in_colour, header=header)


def write(path: Path, image: Image) -> None:
    image = image.in_order("xyz")
    file: Any
    if path.suffix in (".mgz", ".mgh"):
        file = nibabel.MGHImage(np.atleast_3d(image.values), image.affine)
    elif isinstance(image.header, nibabel.Nifti1Header):
        # Copying the fields keeps a sheared sform and a qform that disagrees with it, bit for bit.
        kind = nibabel.Nifti2Image if isinstance(image.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        file = kind(image.values, None)
        for field in _GEOMETRY_FIELDS:
            file.header[field] = image.header[field]
    else:
        file = nibabel.Nifti1Image(image.values, image.affine)
        file.set_sform(image.affine, "scanner")
        file.set_qform(image.affine, "scanner")
        file.header.set_xyzt_units("mm")
    file.to_filename(path)
