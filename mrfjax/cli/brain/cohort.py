"""Which scans the arguments of `mrfjax brain` stand for, their names, and the files that go with each."""

import collections
import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mrfjax.cli.companions import Companions
from mrfjax.cli.paths import folded
from mrfjax.cli.receipts import digest
from mrfjax.cli.terminal import tell
from mrfjax.io import folders
from mrfjax.io.formats import input_format, split_name
from mrfjax.io.image import FileError, blaming

_BIDS_T1 = "sub-*_T1w.nii*"
_BIDS_FOLDERS = "anat", "ses-*/anat", "sub-*/anat", "sub-*/ses-*/anat"
# The t1 must start a word, as in anna_t1, 3dt1 and sT1W, and not in patient1.
_T1_NAME = re.compile(r"((?<![a-z])t|3dt|(?-i:[a-z]T))1(?!\d)|mp-?rage|spgr|bravo", re.IGNORECASE)
_OWN_OUTPUT = re.compile(r"_(dseg|probseg|desc-brain_mask|desc-corrected_T1w)\.nii\.gz$")


@dataclasses.dataclass(frozen=True)
class Scan:
    path: Path
    name: str
    """What its outputs' names start with."""


Earlier = Mapping[str, tuple[Path, str]]
"""The names that the output folder holds, each with its source and that source's digest."""


def find_scans(arguments: Sequence[Path], earlier: Earlier, options: Sequence[str] = ()) -> list[Scan]:
    """Each scan once. What `options`, those of masks and channels, give is no scan, though it lies among them."""
    found: dict[Path, tuple[Path, int]] = {}
    given = {Path(option).resolve() for option in options if not is_pattern(option)}
    for argument in arguments:
        paths = _in_folder(argument, given) if folders.is_collection(argument) else [argument]
        for path in paths:
            depth = 1 if path == argument or path.match(_BIDS_T1) else len(path.relative_to(argument).parts)
            found.setdefault(place(path), (path, depth))
    kept = _kept_names([*found], earlier)

    def named() -> list[Scan]:
        names = _distinct_names({source: depth for source, (_, depth) in found.items()}, kept, [*earlier])
        return [Scan(path, names[source]) for source, (path, _) in found.items()]

    # A pattern gives its files only once the scans have names.
    for scan, pattern in itertools.product(named(), filter(is_pattern, options)):
        if (file := file_for(scan, pattern)) and place(file) not in map(place, (scan.path, *arguments)):
            found.pop(place(file), None)
    return named()


def place(path: Path) -> Path:
    """An absolute path that keeps the last name, since a data set's files can be links to names that are hashes."""
    path = Path(os.path.abspath(path))  # noqa: PTH100
    return path.parent.resolve() / path.name


def _in_folder(folder: Path, given: set[Path]) -> list[Path]:
    """The folder's scans, without the `given` files and subfolders."""
    given = given - {folder.resolve(), *folder.resolve().parents}
    with blaming(folder, "list the folder"):
        bids = sorted(path for where in _BIDS_FOLDERS for path in folder.glob(f"{where}/{_BIDS_T1}"))
        bids = [path for path in bids if path.name.endswith((".nii", ".nii.gz")) and not _OWN_OUTPUT.search(path.name)]
        subjects = set(filter(Path.is_dir, folder.glob("sub-*"))) - {above for path in bids for above in path.parents}
        if bids and subjects:
            tell("note", f"{folder}: no T1w scan in {', '.join(sorted(subject.name for subject in subjects))}")
        scans = [
            path for path in bids or _walk(folder, set()) if given.isdisjoint([path.resolve(), *place(path).parents])
        ]
    if not scans:
        raise FileError(f"{folder}: the folder holds no scans; expected volumes, DICOM folders or a BIDS tree")
    return scans


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """The volumes at any depth. In a subject's folder, those that are named as T1s stand for the subject."""
    is_top = not visited
    visited.add(folder.resolve())
    volumes = [
        path
        for path in folders.images_in(folder)
        if not (input_format(path).module == "pictures" or _OWN_OUTPUT.search(path.name))
    ]
    named = volumes if is_top else [path for path in volumes if _T1_NAME.search(path.name)] or volumes
    if len(named) < len(volumes):
        tell("note", f"{folder}: taking {', '.join(path.name for path in named)} as the T1 of {len(volumes)} images")
    yield from named
    for entry in filter(folders.is_collection, folders.visible(folder)):
        if entry.resolve() not in visited:
            yield from _walk(entry, visited)


def _stem(path: Path) -> str:
    stem = split_name(path)[0]
    return stem.removesuffix("_T1w") if path.match(_BIDS_T1) else stem


def _kept_names(sources: Sequence[Path], earlier: Earlier) -> dict[Path, str]:
    """A name stays with its source. If that is gone, it passes only to a scan with the same content."""
    kept = {source: name for name, (source, _) in earlier.items()}
    gone = collections.defaultdict(list)
    for name, (source, content) in sorted(earlier.items()):
        if source not in sources and not source.exists():
            gone[content].append(name)
    for source in sources:
        # A scan that cannot be read fails later, on its own.
        with contextlib.suppress(FileError):
            if source not in kept and any(gone.values()) and (names := gone[digest(source)]):
                kept[source] = names.pop(0)
    return kept


def _distinct_names(depths: Mapping[Path, int], kept: Mapping[Path, str], used: Sequence[str]) -> dict[Path, str]:
    """A scan's stem after as many of its folders' names as tell it from the others."""

    def name(source: Path, depth: int) -> str:
        parts = [*source.parts[1:-1], _stem(source)]
        return "_".join(parts[-depth:])

    taken, names = set(map(folded, used)), {source: kept[source] for source in depths if source in kept}
    waiting = {source: depth for source, depth in depths.items() if source not in kept}
    while waiting:
        # Folders cannot part two formats of one file, which count once here and get numbers.
        rivals, settled = collections.defaultdict(set), set(taken)
        for source, depth in waiting.items():
            rivals[folded(name(source, depth))].add(source.parent)
        for source, depth in list(waiting.items()):
            wanted = name(source, depth)
            if depth < len(source.parts) and (len(rivals[folded(wanted)]) > 1 or folded(wanted) in settled):
                waiting[source] += 1
                continue
            numbered = (wanted + f"_{number}" * (number > 1) for number in itertools.count(1))
            names[source] = next(option for option in numbered if folded(option) not in taken)
            taken.add(folded(names[source]))
            del waiting[source]
    return names


def companions_of(scan: Scan, mask: str | None, channels: Sequence[str]) -> Companions:
    """A folder of masks, or a pattern, may have none for this scan, whose brain is then found."""
    own_mask = None if mask is None else file_for(scan, mask)
    files = [file_for(scan, channel) for channel in channels]
    if None in files:
        raise FileError(f"{scan.path}: --channel {channels[files.index(None)]} has no file for {scan.name}")
    return Companions(mask=own_mask, channels=[*filter(None, files)], atlas=[], seeds=None, gain=None)


def is_pattern(option: str) -> bool:
    return "{name}" in option or "{folder}" in option


def file_for(scan: Scan, option: str) -> Path | None:
    """The file that an option gives for this scan, if there is one."""
    path = Path(option.replace("{name}", scan.name).replace("{folder}", str(scan.path.parent)))
    if is_pattern(option) or not folders.is_collection(path):
        return path if path.exists() else None
    files = folders.by_stem(path)
    # Only a name that needed no folders before it can be matched by the scan's own.
    own = [split_name(scan.path)[0]] * (scan.name == _stem(scan.path))
    return next((files[stem] for stem in (scan.name, *own) if stem in files), None)
