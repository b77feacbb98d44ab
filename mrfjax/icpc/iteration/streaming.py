"""The stages on an image so large that only a block of it is on the device at a time.

Besides its result, this holds one block's work, the coarser grids, and the rims of blocks that wait to be written.
"""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mrfjax.core.grid import Shape
from mrfjax.core.slabs import Slabs
from mrfjax.icpc.iteration.blocks import Blocks
from mrfjax.icpc.iteration.pyramid import Level, Zooms, box
from mrfjax.icpc.iteration.stages import Decision, Inputs, Stages, decide

_locate = jax.jit(Blocks.locate, static_argnums=0)


class StreamedStages(Stages):
    """The results of `Stages`, in NumPy arrays. A stage overwrites the posterior before it on the same grid."""

    def num_steps(self, index: int) -> int:
        return math.prod(self.blocks(self.zooms(index)).counts)

    def in_steps(self, index: int, posterior: Level | None) -> Iterator[Level | None]:
        zooms = self.zooms(index)
        blocks, grey, result = self.blocks(zooms), self._grey(zooms), self._room(posterior, zooms)
        window, counts = blocks.window, blocks.counts
        whole = Blocks(Slabs(None, window), window, window)
        # Later blocks see the far rims of a block's core, so those are written once the last of them has been read.
        rims = -(np.subtract(blocks.core, window) // 2)
        seen, inner = -(-rims // blocks.core), np.maximum(blocks.core - rims, 0)
        lag = sum(steps * math.prod(counts[axis + 1 :]) for axis, steps in enumerate(seen))
        waiting: collections.deque[list[tuple[np.ndarray, np.ndarray]]] = collections.deque()
        for number in range(math.prod(counts)):
            if number:
                yield None
            start, corner, own = jax.device_get(_locate(blocks, np.int32(number)))
            image = self.image.window(grey, zooms, corner, window)
            view = self.view(image, zooms).part(image, corner.astype(np.float32))
            before = None if posterior is None else self.image.window(posterior, zooms, corner, window)
            found = np.asarray(self.apply(index, Inputs(whole, view, before), own))
            target, core = result[box(start, blocks.core)], found[box(start - corner, blocks.core)]
            waiting.append([])
            for axis, length in enumerate(inner, 1):
                (target, place), (core, rim) = (np.split(one, [length], axis) for one in (target, core))
                waiting[-1].append((place, rim.copy()))
            target[...] = core
            while len(waiting) > (lag if number + 1 < math.prod(counts) else 0):
                for place, rim in waiting.popleft():
                    place[...] = rim
        yield Level(np.asarray(self.pruned(index, result).maps), zooms)

    def decide(self, posterior: Level, *, final: bool) -> Decision:
        grey, zooms = self.image.base
        labels, num_outside = np.empty(self.image.extent, np.int32), 0
        probabilities = self._room(posterior, zooms) if final else None
        core = self.blocks(zooms).core
        for corner, shape in _tiles(labels.shape, core):
            where = box(corner, shape)
            found = decide(self.model.label_values, grey[where], self.image.window(posterior, zooms, corner, shape))
            labels[where[1:]], num_outside = found.labels, num_outside + found.num_outside
            if probabilities is not None:
                probabilities[where] = np.moveaxis(np.asarray(found.probabilities), -1, 0)
        return Decision(labels, None if probabilities is None else np.moveaxis(probabilities, 0, -1), num_outside)

    def _room(self, posterior: Level | None, zooms: Zooms) -> Any:
        if posterior is not None and posterior.zooms == zooms and posterior.maps.flags.writeable:
            return posterior.maps
        return np.empty((len(self.model.label_values), *self.image.shape(zooms)), np.float32)

    def _grey(self, zooms: Zooms) -> Level:
        """The level to read windows from. One window of a coarse grid could cover the whole image."""
        base = self.image.base
        if math.prod(zooms) > 1 / 2:
            return base
        grey = np.empty((base.maps.shape[0], *self.image.shape(zooms)), np.float32)
        core = np.ceil(np.multiply(self.blocks(base.zooms).core, zooms)).astype(int)
        for corner, shape in _tiles(grey.shape[1:], tuple(core)):
            grey[box(corner, shape)] = self.image.window(base, zooms, corner, shape)
        return Level(grey, zooms)


def _tiles(shape: Shape, core: Shape) -> Iterator[tuple[np.ndarray, Shape]]:
    """The corners and shapes of boxes that tile a grid."""
    for corner in itertools.product(*map(range, [0] * len(shape), shape, core)):
        yield np.array(corner, np.int32), tuple(np.minimum(core, np.subtract(shape, corner)).tolist())
