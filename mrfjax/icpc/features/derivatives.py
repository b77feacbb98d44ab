"""The local jet."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from mrfjax.core.grid import ball
from mrfjax.core.settings import require_count
from mrfjax.icpc.features.base import Feature, View, require_scales
from mrfjax.icpc.features.filters import SIGMAS_OF_REACH, Reader, around, joined, smooth
from mrfjax.icpc.parts import floats


class GaussianDerivatives(Feature):
    """The smoothed image and its derivatives up to `order`, at `scales` in the physical units of the spacing.

    Derivatives are central differences of the smoothed image, times the scale to the power of their order.
    """

    scales: Sequence[float] = eqx.field(static=True, converter=floats, default=(1.0, 2.0, 4.0, 8.0))
    order: int = eqx.field(static=True, default=2)

    def __check_init__(self) -> None:
        require_scales(self.scales, "[1e-12, inf)")
        require_count("order", self.order, 0, 2)

    def __call__(self, view: View) -> Reader:
        ndim = view.image.ndim - 1
        offsets = ball(1.5, ndim)
        orders = np.array([n for n in itertools.product(range(3), repeat=ndim) if sum(n) <= self.order])
        differences = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]], np.float32)
        stencils = differences[orders[:, None], np.array(offsets) + 1].prod(axis=-1)

        def at_scale(scale: float) -> Reader:
            read = around(smooth(view.image, scale / view.spacing), offsets)
            weights = stencils * jnp.prod((scale / view.spacing)[None] ** orders, axis=1, keepdims=True)
            return lambda pixels: jnp.einsum("do,cop->cdp", weights, read(pixels), precision="highest").reshape(
                -1, len(pixels)
            )

        return joined([at_scale(scale) for scale in self.scales])

    def reach(self, spacing: float) -> float:
        return SIGMAS_OF_REACH * max(self.scales) / spacing + 1
