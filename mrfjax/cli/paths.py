"""Deciding where results go, and refusing a bad choice before any work."""

import os
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from mrfjax.io.formats import output_format, result_name, split_name
from mrfjax.io.image import FileError, blaming


def plan_outputs(sources: Sequence[Path], output: str, also_read: Iterable[Path] = ()) -> list[Path]:
    """The result's path for each source.

    `output` is a folder if it is one already, ends in a slash or has no suffix, or if there are several
    sources. Folders are not made here, so that a run that fails leaves none.
    """
    path = Path(output)
    as_folder = path.is_dir() or output.endswith(("/", os.sep))
    if not as_folder and len(sources) == 1 and path.suffix:
        output_format(path)
        check_output(path, [*sources, *also_read])
        return [path]
    if not as_folder and split_name(path)[1]:
        raise FileError(f"{path}: {len(sources)} images need a folder as the output, not a file")

    check_folder(path)
    targets = [path / result_name(source) for source in sources]
    check_apart(list(zip(sources, targets, strict=True)), also_read)
    return targets


def beside(target: Path, ending: str, *, of_floats: bool = False) -> Path:
    """A further result, named after `target`. A map takes its format, or TIFF if that cannot hold fractions."""
    stem, suffix = split_name(target)
    if of_floats:
        ending += suffix if "float32" in output_format(target).dtypes else ".tif"
    return target.with_name(f"{stem}_{ending}")


def check_apart(jobs: Sequence[tuple[Path, Path]], also_read: Iterable[Path]) -> None:
    """Refuse sources and targets in one folder of which two targets, or a target and an input, are one file."""
    sources, targets = zip(*jobs, strict=True)
    first_with_name: dict[str, int] = {}
    for index, target in enumerate(targets):
        first = first_with_name.setdefault(folded(target.name), index)
        if first != index:
            raise FileError(f"{target}: both {sources[first]} and {sources[index]} would be written there")
    _check_replaceable(targets, [*sources, *also_read])


def folded(name: str) -> str:
    """A name as many file systems see it, which ignore case and how an accent is composed."""
    return unicodedata.normalize("NFC", name).casefold()


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output file that is an input, or that cannot be written."""
    _check_replaceable([path], inputs)
    if not path.parent.exists():
        raise FileError(f"{path}: cannot write: there is no folder {path.parent}")
    _check_writable(path.parent, path)


def check_folder(folder: Path) -> None:
    """Refuse an output folder that can be neither written to nor made."""
    with blaming(folder, "write"):
        _check_writable(next(parent for parent in (folder, *folder.parents) if parent.exists()), folder)


def make_folder(folder: Path) -> None:
    with blaming(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)


def _check_writable(folder: Path, target: Path) -> None:
    with blaming(target, "write"):
        tempfile.TemporaryFile(dir=folder).close()


def _check_replaceable(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    read = {_identity(path): path for path in inputs if path.exists()}
    for target in filter(Path.exists, targets):
        if source := read.get(_identity(target)):
            raise FileError(f"{target}: this would overwrite the input {source}; choose another output")
        if not target.is_file():
            raise FileError(f"{target}: this exists and is not an ordinary file; choose another output")


def _identity(path: Path) -> tuple[int, int]:
    """The same for two paths to one file, through links or in another case."""
    status = path.stat()
    return status.st_dev, status.st_ino
