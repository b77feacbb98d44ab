"""A trained model, and how it takes in an image."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core.settings import as_spacing
from mrfjax.core.summary import summary
from mrfjax.icpc.classifiers.base import Rule
from mrfjax.icpc.classifiers.reductions import Projection
from mrfjax.icpc.features.context import WideContext
from mrfjax.icpc.grey import Standardised, as_colour, channels_first, library, normalised
from mrfjax.icpc.grey_range import GreyRange
from mrfjax.icpc.parts import Fitted, Part, floats, single
from mrfjax.icpc.recipe import Recipe

Spacing = tuple[float, ...]

_SAME_SPACING = 0.02  # Resampling by less than this would blur more than it corrects.
_MAX_ENLARGEMENT = 64  # In pixels. More comes from a spacing in other units, and would exhaust the memory.


class Stage(Part):
    """A reduction and a classifier, trained."""

    projection: Projection | None
    rule: Rule

    def __call__(self, values: Float[Array, "features pixels"], wanted: Array) -> Float[Array, "classes pixels"]:
        return self.rule(values.T if self.projection is None else self.projection(values.T), wanted).T


class Model(Part):
    """A trained model. Inside it, class k stands for the user's label `label_values[k]`."""

    recipe: Recipe
    label_values: Int[Array, " classes"]
    spacing: Spacing = eqx.field(static=True, converter=floats)
    """The median spacing of the training images."""
    calibrated: bool = eqx.field(static=True)
    """Whether that spacing was given. If not, it is 1."""
    channel_axis: int | None = eqx.field(static=True)
    normalised: bool = eqx.field(static=True)
    """Whether each image gets zero mean and unit variance. If not, `origin` and `unit` apply."""
    origin: Float[Fitted, " channels"] = eqx.field(converter=single)
    unit: Float[Fitted, " channels"] = eqx.field(converter=single)
    strides: tuple[int, ...] = eqx.field(static=True)
    stages: tuple[Stage, ...]
    """C, which sees the features x_i, and then each C+, which sees (c_i, x_i)."""
    connected: tuple[int, ...] = eqx.field(static=True, default=())
    """The classes whose islands are pruned."""
    sides: tuple[int, ...] = eqx.field(static=True, default=())
    """The longest side of the smallest training image, and of the largest."""
    grey_range: GreyRange | None = None
    """That of the training images, unless each is normalised."""
    colour: bool = eqx.field(static=True, default=False)
    """Whether the channels are red, green and blue, so that a grey picture stands for three equal ones."""

    def __repr__(self) -> str:
        return summary(self, "label_values", "spacing", "strides", "normalised")

    def __check_init__(self) -> None:
        as_spacing(self.spacing, self.ndim)
        if len(self.strides) < 2 or min(self.strides) < 1:
            raise ValueError(f"the strides are {self.strides}; expected two or more, each at least 1")

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    def channels(self, image: ArrayLike) -> Float[Array | np.ndarray, "channels *grid"]:
        """An image with its channels first, or a ValueError if it is not of the training images' kind."""
        is_grey = self.colour and np.ndim(image) == self.ndim
        channels = channels_first(image, None if is_grey else self.channel_axis, "the image")
        channels = as_colour(channels) if self.colour else channels
        if (channels.ndim - 1, len(channels)) != (self.ndim, len(self.origin)):
            kind = "" if self.channel_axis is None else f" with {len(self.origin)} channels"
            raise ValueError(
                f"the image has shape {np.shape(image)}, but the model was trained on {self.ndim}-D images{kind}"
            )
        return channels

    def grey(self, image: Float[Array | np.ndarray, "channels *grid"], gain: Any = 1.0) -> Standardised:
        """The values that features are made from, of about unit spread."""
        if self.normalised:
            return normalised(image, self.colour)
        xp = library((self.origin, gain))
        return Standardised(image, xp.asarray(self.origin, float) / gain, xp.asarray(self.unit, float) / gain)


def zooms_for(model: Model, spacing: Spacing, stride: int = 1) -> tuple[float, ...]:
    """The pixels of a stage's grid for each pixel of an image, along each axis.

    Wide context works at the model's spacing, and its strides spare an axis that is coarse already.
    Labels are taken on the image's own grid.
    """
    if not isinstance(model.recipe.context, WideContext):
        return (1.0,) * model.ndim
    ratios = [own / usual for own, usual in zip(spacing, model.spacing, strict=True)]
    if math.prod(ratios) > _MAX_ENLARGEMENT:
        raise ValueError(
            f"the spacing is {spacing}, but the model was trained at {model.spacing}; expected the same units"
        )
    return tuple(
        (1 if abs(ratio - 1) < _SAME_SPACING else ratio) / max(1, round(stride * min(model.spacing) / usual))
        for ratio, usual in zip(ratios, model.spacing, strict=True)
    )
