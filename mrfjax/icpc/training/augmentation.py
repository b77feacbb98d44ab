"""Distorted copies of the training images, made on the host."""

import functools

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from mrfjax.core.grid import Shape
from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.features.context import OUTSIDE
from mrfjax.icpc.grey import RGB
from mrfjax.icpc.parts import Part

_MAX_COPIES_OF_ONE = 48  # Further copies of one image teach little that is new.
_PIXELS_PER_COPY = 84_000  # Larger images get fewer copies, since every stage has to classify them all.
_EMPTY = 0.1  # A few copies in fifty are enough to learn that noise is no object.
_HUE = 2  # Hue is a small part of a pixel's value, and differs between stains more than brightness does.
_WAVES = 3  # The harmonics in a deformation or a shading: few, so that it is smooth.
_BLOTS = 4  # In each copy. With these widths, as shares of the image, they cover about a tenth of a picture.
_BLOT_WIDTHS = (0.04, 0.16)


class Augmentation(Part):
    """Random changes of shape and grey value.

    The spreads are those of a picture. A volume has more axes to add up, and gets two thirds of them.

    Attributes:
        copies: how many, in all. There are fewer of very large or very few images.
        rotation: the spread of the angle, in radians.
        zoom: the spread of the logarithm of the size, and of the size along each axis.
        shift: the spread of the position, as a share of the image's size.
        warp: the spread of a smooth deformation, as a share of the image's size.
        contrast: the changes of grey value, as a multiple of those seen between the training images.
        blots: the same for a few soft light or dark patches, which teach a stage to trust the context.
        least_variation: the difference between images to assume, in units of their spread, if they show less.
        crowding: for normalised images of objects on a ground, the spread of the logarithm of how much ground there
            is. Each copy gets the grey values of so crowded or so sparse a field, and a few those of an empty one.
        tiles: above 1, a copy is a mosaic with so many tiles along each axis, each from a random place. That hides
            where a class lay, and what lay next to it.
    """

    copies: int = eqx.field(static=True, default=400)
    rotation: float = eqx.field(static=True, converter=float, default=0.07)
    zoom: float = eqx.field(static=True, converter=float, default=0.08)
    shift: float = eqx.field(static=True, converter=float, default=0.05)
    warp: float = eqx.field(static=True, converter=float, default=0.02)
    contrast: float = eqx.field(static=True, converter=float, default=1.0)
    blots: float = eqx.field(static=True, converter=float, default=10.0)
    least_variation: float = eqx.field(static=True, converter=float, default=0.0)
    crowding: float = eqx.field(static=True, converter=float, default=0.0)
    tiles: int = eqx.field(static=True, default=1)

    def __check_init__(self) -> None:
        require_count("copies", self.copies)
        require_count("tiles", self.tiles)
        for name in ("rotation", "zoom", "shift", "warp", "least_variation"):
            require_range(name, getattr(self, name), "[0, 0.5]")
        require_range("crowding", self.crowding, "[0, 5]")
        require_range("contrast", self.contrast, "[0, 20]")
        require_range("blots", self.blots, "[0, 20]")

    def copies_of_each(self, num_images: int, num_pixels: int) -> int:
        """How many copies to make of each of some images with `num_pixels` in all."""
        affordable = max(self.copies, Augmentation.copies) * _PIXELS_PER_COPY // num_pixels
        return max(1, min(self.copies // num_images, affordable, _MAX_COPIES_OF_ONE))

    def __call__(
        self,
        image: Float[np.ndarray, "channels *grid"],
        classes: Int[np.ndarray, "*grid"],
        spacing: tuple[float, ...],
        variation: float,
        random: np.random.Generator,
        colour: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """One copy. Pixels are moved whole, since interpolation would hide noise that new images will have."""
        shape, ndim = classes.shape, classes.ndim
        if self.crowding:
            image, classes = _recrowded(image, classes, self.crowding, random)
        rotation, zoom, shift, warp = (
            one * min(1, 2 / ndim) for one in (self.rotation, self.zoom, self.shift, self.warp)
        )
        turns = np.triu(random.normal(0, rotation, (ndim, ndim)), 1)
        matrix = turns - turns.T + np.diag(np.exp(random.normal(random.normal(0, zoom), zoom, ndim)))
        matrix = (matrix * np.array(spacing) / np.array(spacing)[:, None]).astype(np.float32)
        centred = [
            axis - np.float32((n - 1) / 2) for axis, n in zip(np.indices(shape, np.float32, True), shape, strict=True)
        ]
        sources, inside = np.zeros(shape, np.intp), np.ones(shape, bool)
        for size, row in zip(shape, matrix, strict=True):
            waves = _waves(shape, size * warp, random)
            lines = (factor * axis + wave for factor, axis, wave in zip(row, centred, waves, strict=True))
            places = np.rint(sum(lines, (size - 1) / 2 + size * random.normal(0, shift))).astype(np.int32)
            if self.tiles > 1:
                places = (places + random.integers(size, size=(self.tiles,) * ndim)[tiling(shape, self.tiles)]) % size
            if size > 1:
                inside &= (places >= 0) & (places < size)
                sources = sources * size + places.clip(0, size - 1)
        moved = np.where(inside, image.reshape(len(image), -1).take(sources, axis=1), np.nan)

        variation = max(variation, self.least_variation)
        strength = self.contrast * variation
        if colour:
            # Stains differ in hue. Beyond that, colours change together, so that a grey picture stays grey.
            moved += np.tensordot(random.normal(0, _HUE * strength, (RGB, RGB)), moved - moved.mean(axis=0), 1)
        gain, bend, offset = random.normal(0, strength, (3, 1 if colour else len(image)) + (1,) * ndim).astype(
            np.float32
        )
        shading = sum(_waves(shape, strength / 2, random))
        moved = moved * np.exp(gain) + bend * np.sqrt(1 + moved**2) + (offset - bend) + shading
        for _ in range(_BLOTS):
            moved += np.float32(random.normal(0, self.blots * variation)) * _blot(shape, random)
        return moved, np.where(inside, classes.take(sources), OUTSIDE)


def tiling(shape: Shape, count: int) -> tuple[np.ndarray, ...]:
    """Each pixel's tile along each axis, out of `count`, shaped to broadcast."""
    return np.ix_(*(np.arange(size) * count // size for size in shape))


def _recrowded(
    image: np.ndarray, classes: np.ndarray, spread: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What normalising would make of the image, if it had more of its commonest class, or less, or nothing else."""
    known = classes != OUTSIDE
    ground = np.bincount(classes[known], minlength=1).argmax()
    if random.random() < _EMPTY or not known.any():
        noise = random.standard_normal(classes.shape, np.float32)
        return np.broadcast_to(noise, image.shape), np.where(known, ground, OUTSIDE)
    weights = np.where(classes[known] == ground, np.exp(random.normal(0, spread)), 1)
    centred = image - np.average(image[:, known], 1, weights).reshape(-1, *(1,) * classes.ndim)
    unit = np.sqrt(np.average(centred[:, known] ** 2, 1, weights).mean())
    return (centred / (unit or 1)).astype(np.float32), classes


def _blot(shape: Shape, random: np.random.Generator) -> np.ndarray:
    """A Gaussian of height 1 at a random place, with a random width along each axis."""
    profiles = (
        np.exp(-(((axis / size - random.random()) / random.uniform(*_BLOT_WIDTHS)) ** 2)).astype(np.float32)
        for axis, size in zip(np.indices(shape, sparse=True), shape, strict=True)
    )
    return functools.reduce(np.multiply, profiles)


def _waves(shape: Shape, spread: float, random: np.random.Generator) -> list[np.ndarray]:
    """A smooth random function of each coordinate, shaped to broadcast along the other axes."""
    numbers = np.arange(1, _WAVES + 1)
    return [
        (
            np.sin(2 * np.pi * (axis[..., None] / size * numbers + random.random(_WAVES)))
            @ random.normal(0, spread / numbers)
        ).astype(np.float32)
        for axis, size in zip(np.indices(shape, sparse=True), shape, strict=True)
    ]
