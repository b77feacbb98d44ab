"""The non-contextual features x_i of a pixel."""

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrfjax.core.grid import Offset, ball, coordinates
from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.filters import SIGMAS_OF_REACH, Maps, Reader, smooth, taps
from mrfjax.icpc.parts import Part, floats

MAX_RADIUS = 16
"""The largest neighbourhood, in pixels."""

_MAX_RING_SCALE = 64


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
        """Do the filtering, and return the function that reads the numbers off."""

    @abc.abstractmethod
    def reach(self, spacing: float) -> float:
        """How many pixels away, along an axis with this spacing, the image still affects a feature."""


class Neighbourhood(Feature):
    """The grey values within `radius` pixels. A neighbour that is not there repeats the pixel's own value."""

    radius: float = eqx.field(static=True, converter=float, default=1.0)

    def __check_init__(self) -> None:
        require_range("radius", self.radius, f"[0, {MAX_RADIUS}]")

    def __call__(self, view: View) -> Reader:
        read = _around(view.image, ball(self.radius, view.image.ndim - 1))
        return lambda pixels: read(pixels).reshape(-1, len(pixels))

    def reach(self, spacing: float) -> float:
        return self.radius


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


class GaussianDerivatives(Feature):
    """The smoothed image and its derivatives up to `order`, at `scales` in the physical units of the spacing.

    Derivatives are central differences of the smoothed image, times the scale to the power of their order.
    """

    scales: Sequence[float] = eqx.field(static=True, converter=floats, default=(1.0, 2.0, 4.0, 8.0))
    order: int = eqx.field(static=True, default=2)

    def __check_init__(self) -> None:
        _check_scales(self.scales, "[1e-12, inf)")
        require_count("order", self.order, 0, 2)

    def __call__(self, view: View) -> Reader:
        ndim = view.image.ndim - 1
        offsets = ball(1.5, ndim)
        orders = np.array([n for n in itertools.product(range(3), repeat=ndim) if sum(n) <= self.order])
        differences = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]], np.float32)
        stencils = differences[orders[:, None], np.array(offsets) + 1].prod(axis=-1)

        def at_scale(scale: float) -> Reader:
            read = _around(smooth(view.image, scale / view.spacing), offsets)
            weights = stencils * jnp.prod((scale / view.spacing)[None] ** orders, axis=1, keepdims=True)
            return lambda pixels: jnp.einsum("do,cop->cdp", weights, read(pixels), precision="highest").reshape(
                -1, len(pixels)
            )

        return joined([at_scale(scale) for scale in self.scales])

    def reach(self, spacing: float) -> float:
        return SIGMAS_OF_REACH * max(self.scales) / spacing + 1


class Rings(Feature):
    """At each of `scales`, in pixels: the smoothed image, and its change towards a ring two scales away.

    Like a retina, this sees fine detail nearby and coarse structure far off. Scale 0 is the image itself.
    """

    scales: Sequence[float] = eqx.field(static=True, converter=floats, default=(0.0, 1.0, 2.0, 4.0))
    diagonals: bool = eqx.field(static=True, converter=bool, default=True)

    def __check_init__(self) -> None:
        _check_scales(self.scales, f"[0, {_MAX_RING_SCALE}]")

    def __call__(self, view: View) -> Reader:
        directions = ball(1.5 if self.diagonals else 1, view.image.ndim - 1)
        is_centre = np.array([not any(direction) for direction in directions])[None, :, None]

        def at_scale(scale: float) -> Reader:
            offsets = [tuple(_ring_radius(scale) * step for step in direction) for direction in directions]
            read = _around(smooth(view.image, scale) if scale else view.image, offsets)

            def changes(pixels: Array) -> Array:
                values = read(pixels)
                centre = values[:, len(offsets) // 2, None]
                return jnp.where(is_centre, values, values - centre).reshape(-1, len(pixels))

            return changes

        return joined([at_scale(scale) for scale in self.scales])

    def reach(self, spacing: float) -> float:
        return ring_reach(self.scales)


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


def joined(readers: Sequence[Reader]) -> Reader:
    """The values of several readers, one after the other."""
    return lambda pixels: jnp.concatenate([read(pixels) for read in readers])


def _around(maps: Maps, offsets: Sequence[Offset]) -> Callable[[Array], Array]:
    """`taps` at symmetric offsets, with the middle one's value for any that is not there."""
    read = taps(maps, offsets)

    def filled(pixels: Array) -> Array:
        values = read(pixels)
        return jnp.where(jnp.isnan(values), values[:, len(offsets) // 2, None], values)

    return filled


def ring_reach(scales: Sequence[float]) -> float:
    """How many pixels far rings of these scales see."""
    return SIGMAS_OF_REACH * max(scales) + _ring_radius(max(scales))


def _ring_radius(scale: float) -> int:
    return max(1, round(2 * scale))


def _check_scales(scales: Sequence[float], interval: str) -> None:
    require_count("the number of scales", len(scales), 1, 32)
    for scale in scales:
        require_range("a scale", scale, interval)
