"""What a finished result was made from, so that a rerun can tell whether to make it again."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mrfjax.cli.cache import private_cache
from mrfjax.io.formats import files_of
from mrfjax.io.image import FileError, blaming
from mrfjax.io.tables import write_text


def fingerprint(files: Iterable[Path], settings: object = None) -> str:
    """It changes with the version, the settings, and each file's name, size and time of last change."""
    states = []
    for path in files:
        with blaming(path, "read the image"):
            states.append([(part.name, part.stat().st_size, part.stat().st_mtime_ns) for part in files_of(path)])
    return hashlib.sha256(repr((version("mrfjax"), settings, states)).encode()).hexdigest()


def digest(path: Path) -> str:
    """It changes only with the bytes of an image's files, so it survives a move or a copy."""
    whole = hashlib.sha256()
    with blaming(path, "read the image"):
        for part in files_of(path):
            with part.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    """Nothing if the file is missing or damaged, which only means that the work is done again."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


@dataclasses.dataclass
class Receipts:
    """Those of a labelling command. They lie in the cache, so that its output folder holds only what was asked for.

    Without a cache there are none, which costs only time.
    """

    settings: object
    inputs: Callable[[Path], Sequence[Path]]
    """The further files that a source's result is made from."""
    outputs: Sequence[tuple[Path, Path]]
    """Each source with each file that it may give, its labels first."""
    skip: bool
    facts: dict[Path, Any] = dataclasses.field(default_factory=dict)
    """What the command knows of each source's result. It is kept too, and restored for a source that is skipped."""

    def is_finished(self, source: Path) -> bool:
        with contextlib.suppress(OSError, RuntimeError, KeyError):
            if self.skip:
                self.facts[source] = read_json(self._path(source))[self._key(source)]
                return True
        return False

    def keep(self, source: Path) -> None:
        with contextlib.suppress(OSError, RuntimeError, FileError):
            self._folder.mkdir(exist_ok=True)
            write_text(self._path(source), json.dumps({self._key(source): self.facts.get(source)}))

    def _key(self, source: Path) -> str:
        files = [source, *self.inputs(source), *filter(Path.exists, self._outputs[source])]
        return fingerprint(files, (self.settings, [str(path.resolve()) for path in files]))

    def _path(self, source: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(self._outputs[source][0].resolve())).hexdigest()

    @functools.cached_property
    def _outputs(self) -> dict[Path, list[Path]]:
        found = collections.defaultdict(list)
        for source, path in self.outputs:
            found[source].append(path)
        return found

    @functools.cached_property
    def _folder(self) -> Path:
        return private_cache() / "receipts"
