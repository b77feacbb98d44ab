"""The files of `mrfjax train` and `predict`, as the arrays that ICPC takes."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.companions import Companions
from mrfjax.cli.terminal import tell

_BYTES_TO_KEEP = 1 << 29  # Training files beyond this much are read again for each stage.
_SWAPPED = 8  # Labels with this many times the values of their image are more likely the image.


class Reading(NamedTuple):
    """An image in the standard orientation, without the third axis of a single slice."""

    channels: np.ndarray
    """Its own and then the further ones, on the last axis."""
    spacing: tuple[float, ...] | None
    standard: io.Image

    @classmethod
    def of(cls, source: Path, image: io.Image, further: Companions) -> "Reading":
        standard, arrays = further.gather(source, image)
        shape = standard.squeezed().shape
        dropped = standard.shape.index(1) if shape != standard.shape else None
        spacing = tuple(step for axis, step in enumerate(standard.spacing) if axis != dropped)
        return cls(arrays["image"].reshape(*shape, -1), spacing if standard.calibrated else None, standard)


def further_channels(paths: Sequence[Path] | None) -> Companions:
    return Companions(mask=None, channels=paths or [], atlas=[], seeds=None, gain=None)


class Pair(NamedTuple):
    """What is remembered of an image and its label file."""

    source: Path
    load: Callable[[], tuple[np.ndarray, np.ndarray]]
    spacing: tuple[float, ...] | None
    num_channels: int
    values: frozenset[int]


class TrainingFiles:
    """Pairs of files, each checked once and then kept in memory while there is room."""

    def __init__(self, further: Companions) -> None:
        self.pairs: list[Pair] = []
        self._further, self._ndim, self._bytes = further, 0, 0
        # An image and its labels are asked for one after the other.
        self._read = functools.lru_cache(maxsize=1)(self._read_pair)

    def add(self, paths: tuple[Path, Path]) -> None:
        image, truth, spacing = self._read(paths)
        self._ndim, values = self._ndim or truth.ndim, frozenset(np.unique(truth).tolist())
        if truth.ndim != self._ndim:
            raise ValueError(f"{paths[0]}: it is {truth.ndim}-D, but those before it are {self._ndim}-D")
        if not self.pairs and len(values) > _SWAPPED * len(np.unique(image)):
            tell("warning", f"{paths[1]}: it has far more values than its image; are --images and --labels swapped?")
        self._bytes += image.nbytes + truth.nbytes
        load = (lambda: (image, truth)) if self._bytes <= _BYTES_TO_KEEP else lambda: self._read(paths)[:2]
        self.pairs.append(Pair(paths[0], load, spacing, image.shape[-1], values))

    def _read_pair(self, paths: tuple[Path, Path]) -> tuple[np.ndarray, np.ndarray, tuple[float, ...] | None]:
        image = batch.read_image(paths[0])
        truth = batch.on_grid(batch.read_labels(paths[1]), paths[1], image.split()[0], paths[0])
        reading = Reading.of(paths[0], image, self._further)
        return reading.channels, io.upright(truth).squeezed(), reading.spacing


class OnDemand(Sequence[Any]):
    """`read(pair)` for each pair, when it is asked for."""

    def __init__(self, pairs: Sequence[Pair], read: Callable[[Pair], np.ndarray]) -> None:
        self._pairs, self._read = pairs, read

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._pairs[index])


def split(pairs: Sequence[Pair], count: int) -> tuple[list[Pair], list[Pair]]:
    """The pairs to train on, and up to `count` to hold out, evenly spaced. The last of its kind is never held out."""
    kept, held = list(pairs), []
    for pair in (pairs[(2 * number + 1) * len(pairs) // (2 * count)] for number in range(count)):
        alike = [other.values for other in kept if other is not pair and other.num_channels == pair.num_channels]
        if pair.values <= frozenset().union(*alike):
            kept = [other for other in kept if other is not pair]
            held.append(pair)
    return kept, held
