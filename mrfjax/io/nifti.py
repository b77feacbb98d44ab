"""NIfTI, Analyze, MGH and MINC, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.lib.recfunctions import structured_to_unstructured

from mrfjax.io.image import LPS_TO_RAS, Image, single_volume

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
    is_minc = isinstance(file, nibabel.Minc1Image)  # stored as t, z, y, x
    shape = single_volume((*file.shape[-3:], *file.shape[:-3]) if is_minc else file.shape)
    values = np.asarray(file.dataobj).reshape(shape)
    in_colour = values.dtype.names is not None
    if in_colour:
        values = structured_to_unstructured(values)[..., :3]

    header = file.header if isinstance(file.header, nibabel.Nifti1Header) else None
    unit = 1.0 if header is None else _MILLIMETRES.get(int(header["xyzt_units"]) & _SPACE_UNIT_BITS, 1.0)
    affine = np.diag([unit, unit, unit, 1]) @ file.affine
    # Analyze states no position, unless SPM has left one in a file beside it.
    if isinstance(file, nibabel.Spm99AnalyzeImage) and not Path(str(file.file_map["mat"].filename)).exists():
        header = nibabel.Nifti1Header()
        header["pixdim"][1:4] = np.linalg.norm(affine[:3, :3], axis=0)
    located = header is None or bool(header["qform_code"] or header["sform_code"])
    if not located:
        # nibabel invents a centred position. ITK's is the one that outputs in other formats must share.
        affine = LPS_TO_RAS @ np.diag([*np.linalg.norm(affine[:3, :3], axis=0), 1])
    return Image(values, affine, "zyx" if is_minc else "xyz", located, in_colour, header, unit)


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
