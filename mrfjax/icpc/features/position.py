"""The paper's position features."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from mrfjax.core.grid import coordinates
from mrfjax.icpc.features.base import Feature, View
from mrfjax.icpc.features.filters import Reader


class Position(Feature):
    """The pixel's coordinates: in physical units from the first corner, or as shares of the image's size."""

    relative: bool = eqx.field(static=True, converter=bool, default=False)

    def __call__(self, view: View) -> Reader:
        def read(pixels: Array) -> Array:
            places = jnp.stack(coordinates(pixels, view.image.shape[1:])) + view.corner[:, None]
            return (places + 0.5) / view.extent[:, None] if self.relative else places * view.spacing[:, None]

        return read

    def reach(self, spacing: float) -> float:
        return 0
