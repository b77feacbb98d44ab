"""The contextual features c_i of a pixel: what the current segmentation says around it."""

import math
from collections.abc import Iterable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mrfjax.core.grid import Offset, ball
from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.features.base import MAX_RADIUS, View
from mrfjax.icpc.features.filters import Maps, Reader, joined, taps
from mrfjax.icpc.features.rings import Rings
from mrfjax.icpc.parts import Part, floats

OUTSIDE = -1
"""The class of a place past the border, and of a pixel whose grey value is not finite."""

ORDERS = ("random", "raster", "colouring")

_COARSEST_SIZE = 32  # In pixels. The default rings, which reach 20, see most of such a grid from anywhere.
_MAX_STAGES = 32  # Two on each grid of a 65,536-fold pyramid.
_MAX_STRIDE = 4096  # Enough for a picture 130,000 pixels across.


class LabelContext(Part):
    """The paper's context: the labels within `radius` pixels, coded as the vertices of a simplex.

    One contextual classifier learns from the true labels, and relabels pixel by pixel until nothing changes.

    Attributes:
        order: how a cycle visits the pixels: "random", "raster", or by a "colouring" in which no two
            neighbours share a colour.
    """

    radius: float = eqx.field(static=True, converter=float, default=1.0)
    order: str = eqx.field(static=True, default="random")

    def __check_init__(self) -> None:
        require_range("context_radius", self.radius, f"[1, {MAX_RADIUS}]")
        if self.order not in ORDERS:
            raise ValueError(f"order is {self.order!r}; expected one of {', '.join(ORDERS)}")

    def offsets(self, ndim: int) -> tuple[Offset, ...]:
        """Where a pixel's context lies. It never includes the pixel."""
        return ball(self.radius, ndim, centre=False)

    def __call__(self, view: View, probabilities: Maps) -> Reader:
        classes = jnp.where(jnp.isnan(probabilities[0]), jnp.nan, probabilities.argmax(axis=0))
        read = taps(classes[None], self.offsets(classes.ndim))
        return lambda pixels: coded(jnp.nan_to_num(read(pixels)[0], nan=OUTSIDE).astype(jnp.int32), len(probabilities))

    def reach(self, spacing: float) -> float:
        return self.radius


def _optional_tuple(values: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if values is None else tuple(values)


class WideContext(Part):
    """Class probabilities, near and far, as `Rings` sees them.

    Each round has a classifier of its own, which learns from what the round before it predicts, mistakes
    included, and then relabels all pixels at once.

    Attributes:
        scales: the scales of the rings, in the pixels of each round's grid.
        strides: how many times coarser than the image each stage's grid is, starting with the stage that has
            no context. By default they halve from a grid of about 32 pixels across, or from the coarsest
            that the labelled pixels could fill, down to 1, and each comes twice.
        min_doubt: a pixel is looked at again only if the other classes together have this much probability.
            Training lowers it to a quarter of the rarest class's share, if that is less.
        prune: after each coarse stage, drop the stray regions of a class that is one region in every training
            image. It takes five fully labelled images to show that, and the commonest class is never pruned.
        max_maps: with more classes than this and one, the rings see that many mixtures of the probabilities, and
            only the nearest neighbours are seen class by class. So many classes cost little more than a few.
    """

    scales: Sequence[float] = eqx.field(static=True, converter=floats, default=(0.0, 1.0, 2.0, 4.0))
    strides: Sequence[int] | None = eqx.field(static=True, converter=_optional_tuple, default=None)
    min_doubt: float = eqx.field(static=True, converter=float, default=0.0)
    prune: bool = eqx.field(static=True, converter=bool, default=False)
    max_maps: int | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        Rings(self.scales)
        require_range("min_doubt", self.min_doubt, "[0, 0.5]")
        if self.max_maps is not None:
            require_count("max_maps", self.max_maps)
        if self.strides is not None:
            require_count("the number of strides", len(self.strides), 2, _MAX_STAGES)
            for stride in self.strides:
                require_count("a stride", stride, 1, _MAX_STRIDE)

    def strides_for(self, size: float, ndim: int, num_labelled: int) -> tuple[int, ...]:
        """The strides for images that are `size` pixels across."""
        # With too few labels to fill its grid, a coarse stage learns them by heart, and later ones trust it.
        most = math.floor(math.log2(num_labelled ** (1 / ndim) / _COARSEST_SIZE))
        halvings = max(0, min(most, round(math.log2(size / _COARSEST_SIZE))))
        return tuple(self.strides or (2**level for level in range(halvings, -1, -1) for _ in range(2)))

    def __call__(self, view: View, probabilities: Maps) -> Reader:
        # The first class has what the others leave.
        others = probabilities[1:] if len(probabilities) > 1 else probabilities
        rings = Rings(self.scales, diagonals=others.ndim <= 3)
        if self.max_maps is None or len(others) <= self.max_maps:
            return rings(view._replace(image=others))
        mixtures = jnp.tensordot(_harmonics(self.max_maps, len(probabilities)), probabilities, 1, precision="highest")
        return joined([Rings([0], diagonals=False)(view._replace(image=others)), rings(view._replace(image=mixtures))])

    def reach(self, spacing: float) -> float:
        return Rings(self.scales).reach(spacing)


Context = LabelContext | WideContext


def _harmonics(count: int, num_classes: int) -> Float[np.ndarray, "count classes"]:
    """A code for each class: sines and cosines of its number, at frequencies that keep all the codes far apart."""
    row, label = np.ogrid[:count, :num_classes]
    frequency = np.rint(num_classes ** (row // 2 / math.ceil(count / 2)))
    return np.cos(2 * np.pi * (frequency * label / num_classes - row % 2 / 4)).astype(np.float32)


def simplex(num_classes: int) -> Float[np.ndarray, "classes classes-1"]:
    """K points in K - 1 dimensions, centred on zero, each at the same distance from all the others."""
    vertex, axis = np.ogrid[:num_classes, 1:num_classes]
    return ((vertex < axis) - axis * (vertex == axis)) / np.sqrt(axis * (axis + 1))


def coded(classes: Int[Array, "neighbours pixels"], num_classes: int) -> Float[Array, "codes pixels"]:
    """The classes as vertices. OUTSIDE is the centre of the simplex, which favours no class."""
    codes = jnp.asarray(np.pad(simplex(num_classes), [(0, 1), (0, 0)]), jnp.float32)
    return codes[classes].transpose(0, 2, 1).reshape(len(classes) * (num_classes - 1), classes.shape[1])
