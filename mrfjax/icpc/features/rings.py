"""Grey values near and far, at a resolution that falls with distance."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.core.grid import ball
from mrfjax.icpc.features.base import Feature, View, require_scales
from mrfjax.icpc.features.filters import SIGMAS_OF_REACH, Reader, around, joined, smooth
from mrfjax.icpc.parts import floats

_MAX_SCALE = 64  # Its filters reach 320 pixels; coarser structure is cheaper to see on a coarser grid.


class Rings(Feature):
    """At each of `scales`, in pixels: the smoothed image, and its change towards a ring two scales away.

    Like a retina, this sees fine detail nearby and coarse structure far off. Scale 0 is the image itself.
    """

    scales: Sequence[float] = eqx.field(static=True, converter=floats, default=(0.0, 1.0, 2.0, 4.0))
    diagonals: bool = eqx.field(static=True, converter=bool, default=True)

    def __check_init__(self) -> None:
        require_scales(self.scales, f"[0, {_MAX_SCALE}]")

    def __call__(self, view: View) -> Reader:
        directions = ball(1.5 if self.diagonals else 1, view.image.ndim - 1)
        is_centre = np.array([not any(direction) for direction in directions])[None, :, None]

        def at_scale(scale: float) -> Reader:
            offsets = [tuple(_ring_radius(scale) * step for step in direction) for direction in directions]
            read = around(smooth(view.image, scale) if scale else view.image, offsets)

            def changes(pixels: Array) -> Array:
                values = read(pixels)
                centre = values[:, len(offsets) // 2, None]
                return jnp.where(is_centre, values, values - centre).reshape(-1, len(pixels))

            return changes

        return joined([at_scale(scale) for scale in self.scales])

    def reach(self, spacing: float) -> float:
        return SIGMAS_OF_REACH * max(self.scales) + _ring_radius(max(self.scales))


def _ring_radius(scale: float) -> int:
    return max(1, round(2 * scale))
