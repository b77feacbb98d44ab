"""Every sample image in nibabel, pydicom, dipy and scikit-image, through our reader and through its own library.

scripts/env --no-dev --group peers --group bench --with pydicom python -m mrfjax.experiments.benchmarks.segment_readers
"""

import collections
import importlib.resources
import warnings
from pathlib import Path

import numpy as np

from mrfjax import io
from mrfjax.cli.terminal import silenced
from mrfjax.io.formats import input_format, split_name

from .measure import print_table

_FOLDERS = {
    "nibabel": ("tests/data", "nicom/tests/data"),
    "pydicom": ("data/test_files",),
    "dipy": ("data/files",),
    "skimage": ("data",),
}
# Images in formats that we do not read.
_OTHER_SUFFIXES = (".par", ".head", ".v", ".dcm.gz")


def reference(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and any affine, as the format's usual library gives them."""
    import nibabel
    import pydicom.pixels
    import skimage.io

    module = input_format(path).module
    if module == "nifti":
        file = nibabel.load(path)
        assert isinstance(file, nibabel.spatialimages.SpatialImage)
        return file.get_fdata(), file.affine
    if module == "dicom":
        dataset = pydicom.dcmread(path, force=True)
        palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
        look_up = pydicom.pixels.apply_color_lut if palette else pydicom.pixels.apply_modality_lut
        return look_up(dataset.pixel_array, dataset), None
    if module == "arrays":
        stored = np.load(path)
        return stored if isinstance(stored, np.ndarray) else stored[stored.files[0]], None
    return skimage.io.imread(path), None


def verdict(path: Path) -> str:
    try:
        image = io.read_image(path)
    except io.FileError as error:
        return "refused: " + str(error).partition("image: ")[2]
    try:
        expected, affine = reference(path)
    except Exception as error:
        return f"read, but its own library fails: {str(error)[:60]}"
    values, expected = image.values.squeeze().astype(float), expected.squeeze().astype(float)
    if expected.shape[-1] in (3, 4) and values.shape != expected.shape:
        expected = expected[..., :3] if image.has_channels else expected[..., 0]
    if values.shape != expected.shape:
        return f"shape {values.shape}, not {expected.shape}"
    if affine is not None and not np.allclose(affine, image.affine):
        return "another affine"
    same = np.allclose(values, expected, rtol=1e-6, equal_nan=True)
    return "same" if same else f"differs by up to {np.nanmax(np.abs(values - expected)):g}"


def main() -> None:
    warnings.simplefilter("ignore")
    rows, totals = [], collections.Counter[tuple[str, str]]()
    for package, folders in _FOLDERS.items():
        root = Path(str(importlib.resources.files(package)))
        for path in sorted(path for folder in folders for path in (root / folder).rglob("*") if path.is_file()):
            bare_dicom = package == "pydicom" and not path.suffix and not path.name.startswith(("DICOMDIR", "README"))
            if split_name(path)[1] or bare_dicom or path.name.lower().endswith(_OTHER_SUFFIXES):
                with silenced():
                    found = verdict(path)
                totals[package, found.split()[0].strip(":,")] += 1
                if found != "same":
                    rows.append({"package": package, "file": path.name, "verdict": " ".join(found.split())[:150]})
    print_table(rows)
    print_table([{"package": package, "verdict": word, "files": count} for (package, word), count in totals.items()])


if __name__ == "__main__":
    main()
