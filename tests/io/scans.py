"""Small scans, written by the libraries that users' files come from."""

from pathlib import Path

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

OBLIQUE = nibabel.affines.from_matvec(
    nibabel.eulerangles.euler2mat(0.3, -0.2, 0.1) @ np.diag([-0.8, 1.1, 2.5]), [10.0, -20.0, 5.0]
)
PATIENT = "Lovelace^Ada"


def ramp(shape=(4, 5, 6), dtype=np.int16):
    """Every site has its own value, so any flip or transposition shows."""
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def save_nifti(path, values, affine=OBLIQUE):
    nibabel.Nifti1Image(values, affine).to_filename(path)
    return path


def dataset(**tags):
    item = pydicom.Dataset()
    item.update(tags)
    return item


def save_dicom(path, pixels, compress=False, **tags):
    file = dataset(SOPClassUID=CTImageStorage, PatientName=PATIENT)
    file.file_meta = pydicom.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
    file.update(tags)
    if compress:
        file.compress(pydicom.uid.RLELossless)
    file.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, *, slopes=None, tilt=0.0, series=1, prefix="s", compress=False, **tags):
    """Write the slices of a (z, y, x) volume under names and numbers out of order. Returns them by z."""
    folder.mkdir(exist_ok=True)
    names = np.random.default_rng(0).permutation(len(volume))
    paths = []
    for z, pixels in enumerate(volume):
        own = {
            "Modality": "CT",
            "SeriesInstanceUID": generate_uid(entropy_srcs=[str(series)]),
            "InstanceNumber": int(names[z]),
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [-10, 20 + tilt * z, 30 + 2.5 * z],
            "PixelSpacing": [0.5, 0.75],
            "RescaleSlope": 1 if slopes is None else slopes[z],
            "RescaleIntercept": 0,
        }
        paths.append(save_dicom(folder / f"{prefix}{names[z]}.dcm", pixels, compress, **own | tags))
    return paths


def itk_points(path: Path):
    """Where ITK puts each value of a ramp, in RAS millimetres, in the order of the values."""
    image = sitk.ReadImage(str(path))
    values = sitk.GetArrayFromImage(image)
    indices = np.column_stack(np.unravel_index(np.argsort(values, axis=None), values.shape))
    points = [(*image.TransformIndexToPhysicalPoint(index[::-1].tolist()), 0)[:3] for index in indices]
    return np.array(points) * [-1, -1, 1]


def points(values, affine):
    """The same, from an array and its affine."""
    values = np.atleast_3d(values)
    indices = np.column_stack(np.unravel_index(np.argsort(values, axis=None), values.shape))
    return nibabel.affines.apply_affine(affine, indices)
