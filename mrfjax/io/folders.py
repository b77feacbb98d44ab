"""Finding images in folders, and pairing them with their labels."""

import re
import unicodedata
from collections.abc import Container, Iterable
from pathlib import Path

from mrfjax.io.formats import is_dicom, split_name
from mrfjax.io.image import FileError, blaming

_BESIDE_A_RESULT = re.compile(r"(.+)(_probability_\d+|_corrected(_\d+)?|_overlay|\.probabilities)")


def list_images(folder: Path) -> list[Path]:
    """`images_in` a folder that must hold some."""
    if not (images := images_in(folder)):
        raise FileError(f"{folder}: the folder holds no images")
    return images


def images_in(folder: Path) -> list[Path]:
    """The images directly in a folder, by name: image files, and subfolders of DICOM slices."""
    with blaming(folder, "list the folder"):
        entries = visible(folder)
        headers = {stem for stem, suffix in map(split_name, entries) if suffix.startswith(".hdr")}
        return [
            entry
            for entry, (stem, suffix) in zip(entries, map(split_name, entries), strict=True)
            if (suffix or is_series(entry) or is_dicom(entry)) and not (suffix.startswith(".img") and stem in headers)
        ]


def is_series(path: Path) -> bool:
    """Whether a path is a folder with DICOM files in it, and so stands for one image."""
    return path.is_dir() and any(map(is_dicom, visible(path)))


def expand(paths: Iterable[Path]) -> list[Path]:
    """The images that paths stand for: a folder that is not a DICOM series gives its images."""
    return [image for path in paths for image in (list_images(path) if is_collection(path) else [path])]


def is_collection(path: Path) -> bool:
    """Whether a path is a folder of separate images."""
    return path.is_dir() and not is_series(path)


def pair_up(images: Path, labels: Path) -> tuple[list[tuple[Path, Path]], list[Path]]:
    """Match the files of two folders by name, whatever their formats. What was saved beside a result is left out.

    Returns:
        The pairs, and the label files that are left over.

    Raises:
        FileError: An image has no label file, or a name is ambiguous.
    """
    first, second = by_stem(images), by_stem(labels)
    first = {stem: path for stem, path in first.items() if stem in second or not _accompanies(stem, first)}
    if unmatched := [path.name for stem, path in first.items() if stem not in second]:
        raise FileError(f"{labels}: no label file for {', '.join(unmatched)}")
    pairs = [(path, second[stem]) for stem, path in first.items()]
    return pairs, [path for stem, path in second.items() if stem not in first]


def match(image: Path, folder: Path) -> Path:
    """The folder's file that has the image's name, whatever its format."""
    if found := by_stem(folder).get(_stem(image)):
        return found
    raise FileError(f"{folder}: no file for {image.name}")


def _accompanies(stem: str, stems: Container[str]) -> bool:
    found = _BESIDE_A_RESULT.fullmatch(stem)
    return found is not None and (found[1] in stems or _stem(Path(found[1])) in stems)


def _stem(path: Path) -> str:
    """The name without its suffixes, of which 3D Slicer and OME write two."""
    return unicodedata.normalize("NFC", re.sub(r"(?i)\.(seg|ome)$", "", split_name(path)[0]))


def by_stem(folder: Path) -> dict[str, Path]:
    """A folder's images under their names without suffixes."""
    found: dict[str, Path] = {}
    for path in list_images(folder):
        other = found.setdefault(_stem(path), path)
        if other != path:
            raise FileError(f"{folder}: {other.name} and {path.name} have the same name; keep one")
    return found


def visible(folder: Path) -> list[Path]:
    """A folder's entries that are not hidden, by name."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
