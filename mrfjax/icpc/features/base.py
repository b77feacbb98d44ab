"""The non-contextual features x_i of a pixel."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.features.filters import Maps, Reader
from mrfjax.icpc.parts import Part

MAX_RADIUS = 16  # In pixels. Such a ball already holds 800 values in 2-D, and 17,000 in 3-D.
_MAX_SCALES = 32  # Each is a filtered copy of the image.


class View(NamedTuple):
    """The image, or a block of it, on the grid at which a stage works."""

    image: Float[Array, "channels *grid"]
    """Grey values of about unit spread, with NaN where there is no pixel."""
    spacing: Float[Any, " axes"]
    corner: Float[Any, " axes"]
    """Where this block starts in the whole image, in pixels."""
    extent: Float[Any, " axes"]
    """The size of the whole image, in pixels."""

    def part(self, image: Maps, corner: Array) -> "View":
        """The view of a block that starts at `corner` in this one."""
        return self._replace(image=image, corner=self.corner + corner)


class Feature(Part):
    """Some numbers for each pixel."""

    @abc.abstractmethod
    def __call__(self, view: View) -> Reader:
        """Do the filtering, and return a function from flat pixel indices to an array (numbers, pixels)."""

    @abc.abstractmethod
    def reach(self, spacing: float) -> float:
        """How many pixels away, along an axis with this spacing, the image still affects a feature."""


def require_scales(scales: Sequence[float], interval: str) -> None:
    require_count("the number of scales", len(scales), 1, _MAX_SCALES)
    for scale in scales:
        require_range("a scale", scale, interval)
