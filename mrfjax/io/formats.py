"""Which module reads and writes each kind of file, and what each kind can hold."""

import dataclasses
import importlib
import re
from pathlib import Path
from types import ModuleType

from mrfjax.io.image import FileError


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file.

    Attributes:
        module: The module of `mrfjax.io` with its `read(path, as_labels)` and `write(path, image)`.
        dtypes: The types it is written in, narrowest first. Empty if it is only read.
        substitute: For a format that is only read, the suffix that results take.
        reason: Why it is only read.
        flat: Whether it holds only two axes.
    """

    module: str
    dtypes: tuple[str, ...] = ()
    substitute: str = ""
    reason: str = ""
    flat: bool = False

    def load(self) -> ModuleType:
        return importlib.import_module(f"mrfjax.io.{self.module}")


_NUMBERS = ("uint8", "int16", "int32", "float32")
# The standard's mark after a preamble, or in older files a first element of group 2 or 8 with its type or length.
_DICOM_START = re.compile(rb".{128}DICM|[\2\10]\0[\0-\40]\0([A-Z]{2}|[^\0]\0{3})", re.DOTALL)
_TWO_FILES = "a pair of files cannot be replaced in one step"
_HALVES = ".hdr", ".hdr.gz", ".img", ".img.gz", ".raw", ".raw.gz", ".zraw"

DICOM = Format("dicom", substitute=".nii.gz", reason="DICOM is only read")

FORMATS = {
    **dict.fromkeys([".nii", ".nii.gz", ".mgz", ".mgh"], Format("nifti", _NUMBERS)),
    **dict.fromkeys([".hdr", ".img", ".hdr.gz", ".img.gz"], Format("nifti", substitute=".nii.gz", reason=_TWO_FILES)),
    **dict.fromkeys([".mnc", ".mnc.gz"], Format("nifti", substitute=".nii.gz", reason="MINC is only read")),
    **dict.fromkeys([".dcm", ".dicom", ".ima"], DICOM),
    **dict.fromkeys([".nrrd", ".mha"], Format("itk", _NUMBERS)),
    ".nhdr": Format("itk", substitute=".nrrd", reason=_TWO_FILES),
    ".mhd": Format("itk", substitute=".mha", reason=_TWO_FILES),
    ".png": Format("pictures", ("uint8", "uint16"), flat=True),
    ".bmp": Format("pictures", ("uint8",), flat=True),
    ".gif": Format("pictures", substitute=".png", reason="GIF is only read"),
    **dict.fromkeys([".jpg", ".jpeg"], Format("pictures", substitute=".png", reason="JPEG changes the values")),
    **dict.fromkeys([".tif", ".tiff"], Format("tiff", ("uint8", "uint16", "int16", "float32"))),
    ".npy": Format("arrays", _NUMBERS),
    ".npz": Format("arrays", substitute=".npy", reason="NumPy archives are only read"),
}


def split_name(path: Path) -> tuple[str, str]:
    """A file's name without its format's suffix, and that suffix in lower case ("" if it has none)."""
    name = path.name if path.name not in ("", "..") else path.resolve().name
    suffix = "" if path.is_dir() else next((s for s in FORMATS if name.lower().endswith(s)), "")
    return name[: len(name) - len(suffix)], suffix


def input_format(path: Path) -> Format:
    """The format to read a path in. DICOM comes in folders and under any name, so it takes the rest."""
    suffix = split_name(path)[1]
    return DICOM if suffix == ".img" and is_dicom(path) else FORMATS.get(suffix, DICOM)


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM by its suffix or, if that does not tell, by its first bytes. An index is not."""
    suffix = split_name(path)[1]
    if not path.is_file() or path.name.upper().startswith(("DICOMDIR", "DIRFILE")):
        return False
    if suffix not in ("", ".img"):
        return FORMATS[suffix] is DICOM
    with path.open("rb") as file:
        return _DICOM_START.match(file.read(132)) is not None


def output_format(path: Path, shape: tuple[int, ...] = ()) -> Format:
    """The format to write a path in, if there is one and it can hold a grid of this shape."""
    found = FORMATS.get(split_name(path)[1])
    if found is None:
        suffixes = " ".join(suffix for suffix, known in FORMATS.items() if known.dtypes)
        raise FileError(f"{path}: unknown output format; end the name in one of {suffixes}")
    if not found.dtypes:
        raise FileError(f"{path}: {found.reason}; write {found.substitute} instead")
    if found.flat and sum(size > 1 for size in shape) > 2:
        raise FileError(f"{path}: this format cannot hold a volume; write .nii.gz or .tif instead")
    return found


def files_of(path: Path) -> list[Path]:
    """The files that hold an image: a folder's slices, or a file and the values that its header may keep beside it."""
    if path.is_dir():
        return sorted(entry for entry in path.iterdir() if is_dicom(entry))
    stem, suffix = split_name(path)
    is_pair = suffix in FORMATS and FORMATS[suffix].reason == _TWO_FILES
    beside = (path.with_name(stem + ending) for ending in _HALVES if is_pair)
    return [path, *filter(Path.exists, beside)]


def result_name(source: Path) -> str:
    """The name of a source's result: its own, with another suffix if its format is only read."""
    substitute = input_format(source).substitute
    return split_name(source)[0] + substitute if substitute else source.name
