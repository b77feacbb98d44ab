"""The files that go with an image in `mrfjax segment`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.terminal import silenced
from mrfjax.io import folders


@dataclasses.dataclass(frozen=True)
class Companions:
    """Each path is a file for every image, or a folder with a file named like each image."""

    mask: Path | None
    channels: Sequence[Path]
    atlas: Sequence[Path]
    seeds: Path | None
    gain: Path | None

    def _given(self) -> list[Path]:
        return [path for path in (self.mask, *self.channels, *self.atlas, self.seeds, self.gain) if path]

    def files(self) -> list[Path]:
        for path in self._given():
            if not path.exists():
                raise io.FileError(f"{path}: no such file or folder")
        with silenced():
            return folders.expand(self._given())

    def files_for(self, source: Path) -> list[Path]:
        return [_own(source, path) for path in self._given()]

    def gather(self, source: Path, image: io.Image) -> tuple[io.Image, dict[str, Any]]:
        """The image's first channel upright, and the arrays that `segment` takes, on that grid."""

        def load(path: Path, read: Callable[[Path], io.Image]) -> list[np.ndarray]:
            path = _own(source, path)
            return [io.upright(batch.on_grid(part, path, image, source)).values for part in read(path).split()]

        own = [io.upright(part) for part in image.split()]
        further = [values for path in self.channels for values in load(path, batch.read_image)]
        arrays = {"image": np.stack([part.values for part in own] + further, axis=-1)}
        for name, path, read in [
            ("mask", self.mask, batch.read_mask),
            ("seeds", self.seeds, batch.read_labels),
            ("gain", self.gain, batch.read_grey),
        ]:
            if path:
                (arrays[name],) = load(path, read)
        if self.atlas:
            arrays["atlas"] = np.stack([load(path, batch.read_grey)[0] for path in self.atlas], axis=-1)
        return own[0], arrays


def _own(source: Path, path: Path) -> Path:
    with silenced():
        return folders.match(source, path) if folders.is_collection(path) else path
