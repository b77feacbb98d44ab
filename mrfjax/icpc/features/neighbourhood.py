"""The paper's grey-value features."""

import equinox as eqx

from mrfjax.core.grid import ball
from mrfjax.core.settings import require_range
from mrfjax.icpc.features.base import MAX_RADIUS, Feature, View
from mrfjax.icpc.features.filters import Reader, around


class Neighbourhood(Feature):
    """The grey values within `radius` pixels. A neighbour that is not there repeats the pixel's own value."""

    radius: float = eqx.field(static=True, converter=float, default=1.0)

    def __check_init__(self) -> None:
        require_range("radius", self.radius, f"[0, {MAX_RADIUS}]")

    def __call__(self, view: View) -> Reader:
        read = around(view.image, ball(self.radius, view.image.ndim - 1))
        return lambda pixels: read(pixels).reshape(-1, len(pixels))

    def reach(self, spacing: float) -> float:
        return self.radius
