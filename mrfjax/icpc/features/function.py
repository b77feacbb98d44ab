"""Features from a plain function."""

import math
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from mrfjax.icpc.features.base import Feature, View
from mrfjax.icpc.features.filters import Reader


class Function(Feature):
    """Your own features. A model that has them cannot be saved; a subclass of `Feature` can.

    Attributes:
        function: a JAX function from an image to an array of the grid's shape, or of that shape and a last
            axis of features. An image of several channels has them on its last axis.
        radius: how many pixels away the function looks. Without it, large images are not split into blocks.
    """

    function: Callable[[Array], Array] = eqx.field(static=True)
    radius: float = eqx.field(static=True, converter=float, default=math.inf)

    def __call__(self, view: View) -> Reader:
        grid, image = view.image.shape[1:], jnp.nan_to_num(view.image)
        values = jnp.asarray(self.function(image[0] if len(image) == 1 else jnp.moveaxis(image, 0, -1)))
        if grid not in (values.shape, values.shape[:-1]):
            raise ValueError(
                f"the feature function gave shape {values.shape}; expected {grid}, with at most one more axis"
            )
        rows = values.reshape(math.prod(grid), -1).astype(jnp.float32)
        return lambda pixels: rows[pixels].T

    def reach(self, spacing: float) -> float:
        return self.radius
