"""The choices that the paper's general algorithm leaves open."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx

from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.classifiers.base import Classifier
from mrfjax.icpc.classifiers.knn import NearestNeighbours
from mrfjax.icpc.classifiers.mlp import MLP
from mrfjax.icpc.classifiers.reductions import Reduction, Whitening
from mrfjax.icpc.features.base import Feature
from mrfjax.icpc.features.context import Context, LabelContext, WideContext
from mrfjax.icpc.features.function import Function
from mrfjax.icpc.features.neighbourhood import Neighbourhood
from mrfjax.icpc.features.position import Position
from mrfjax.icpc.features.rings import Rings
from mrfjax.icpc.parts import Part
from mrfjax.icpc.training.augmentation import Augmentation

# Of the default recipe:
_SAMPLES = 300_000  # Under a thousand from each copy. More copies help where more samples of each do not.
_MIN_DOUBT = 0.005  # Nine pixels in ten of a radiograph are then settled before the finest grid.
_MAX_MAPS = 4  # With 15 classes, that halves the vectors, at no loss of accuracy.


def _features(features: Any) -> tuple[Feature, ...]:
    listed = features if isinstance(features, Iterable) else [features]
    return tuple(Function(f) if callable(f) and not isinstance(f, Part | type) else f for f in listed)


class Sight(NamedTuple):
    """What decides a pixel's vector. Recipes that agree on it share their compiled programs."""

    features: Sequence[Feature]
    context: Context


class Recipe(Part):
    """The settings of a model. `paper` and `default` make the two usual ones.

    Attributes:
        features: what a classifier sees of the image. A plain function stands for `Function(function)`.
        context: what it sees of the segmentation so far.
        classifier: the classifier of every stage.
        reduction: applied to context and features together, before the classifier.
        augmentation: distorted copies to learn from, in place of the training images themselves.
        normalise: whether to give each image zero mean and unit variance. None does so if that makes the
            classes of the training images more alike.
        max_samples: the most pixels that a stage learns from. Their vectors never take more than 1 GiB.
        validate: whether position, and coarse grids that were not asked for, are left out unless they hold up on
            held-out images.
    """

    features: Sequence[Feature] = eqx.field(converter=_features, default=(Position(), Neighbourhood()))
    context: Context = LabelContext()
    classifier: Classifier = NearestNeighbours()
    reduction: Reduction | None = Whitening()
    augmentation: Augmentation | None = None
    normalise: bool | None = eqx.field(static=True, default=False)
    max_samples: int = eqx.field(static=True, default=1 << 22)
    validate: bool = eqx.field(static=True, converter=bool, default=False)

    def __check_init__(self) -> None:
        require_count("the number of features", len(self.features))
        require_count("max_samples", self.max_samples)
        expected: tuple[tuple[str, Any, Any, str], ...] = (
            *(("a feature", feature, Feature, "Neighbourhood()") for feature in self.features),
            ("context", self.context, Context, "LabelContext()"),
            ("classifier", self.classifier, Classifier, "MLP() or ScikitLearn(estimator)"),
            ("reduction", self.reduction, Reduction | None, "Whitening() or None"),
            ("augmentation", self.augmentation, Augmentation | None, "Augmentation() or None"),
        )
        for name, part, kind, example in expected:
            if not isinstance(part, kind):
                raise ValueError(f"{name} is {part!r}; expected an object such as icpc.{example}")

    @property
    def sight(self) -> Sight:
        return Sight(self.features, self.context)

    def replace(self, **changes: Any) -> "Recipe":
        """This recipe with some of its attributes changed."""
        return dataclasses.replace(self, **changes)


def paper(
    radius: float = 1.0,
    context_radius: float = 1.0,
    position: bool = True,
    *,
    classifier: Classifier | None = None,
    order: str = "random",
) -> Recipe:
    """The paper's recipe: within-class whitening, then the nearest neighbour, in both stages.

    Args:
        radius: r. The grey values within this many pixels are features.
        context_radius: rho. The labels within this many pixels are the context.
        position: whether a pixel's coordinates are features too.
        classifier: replaces the nearest neighbour.
        order: the visiting order: "random", "raster" or "colouring".
    """
    return Recipe(
        features=(Position(), Neighbourhood(radius)) if position else (Neighbourhood(radius),),
        context=LabelContext(context_radius, order),
        classifier=NearestNeighbours() if classifier is None else classifier,
    )


def default(position: bool = True, *, classifier: Classifier | None = None, effort: float = 1.0) -> Recipe:
    """The most accurate recipe: networks that refine each other's probabilities, from coarse to fine.

    Args:
        position: whether a pixel's place in the image is a feature, if that helps on held-out images.
        classifier: replaces the network.
        effort: multiplies the copies, the samples and the networks' steps, and with them the time of training.
    """
    require_range("effort", effort, "[0.01, 100]")
    return Recipe(
        features=(Position(relative=True), Rings()) if position else (Rings(),),
        context=WideContext(min_doubt=_MIN_DOUBT, prune=True, max_maps=_MAX_MAPS),
        classifier=MLP(max_steps=round(effort * MLP.max_steps)) if classifier is None else classifier,
        reduction=None,
        augmentation=Augmentation(copies=round(effort * Augmentation.copies)),
        normalise=None,
        max_samples=round(effort * _SAMPLES),
        validate=True,
    )
