"""From the options of `mrfjax train` to a recipe."""

import dataclasses
import enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrfjax.icpc import Classifier, Feature, Recipe

RecipeName = enum.StrEnum("RecipeName", "default paper")
ContextName = enum.StrEnum("ContextName", "wide labels")
OrderName = enum.StrEnum("OrderName", "random raster colouring")
ReductionName = enum.StrEnum("ReductionName", "none whitening pca lda")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """A named recipe, and what to change in it. None changes nothing."""

    recipe: RecipeName | None
    features: str | None
    radius: float | None
    scales: str | None
    position: bool
    context: ContextName | None
    context_radius: float | None
    order: OrderName | None
    classifier: str | None
    neighbours: int | None
    reduction: ReductionName | None
    components: int | None
    max_samples: int | None
    effort: float | None

    def build(self) -> "Recipe":
        from mrfjax import icpc

        for_labels = _given(radius=self.context_radius, order=self.order and self.order.value)
        name = self.recipe or ("paper" if for_labels or self.radius is not None else "default")
        if name == "paper" and self.effort is not None:
            raise ValueError("--effort belongs to the default recipe, not to the paper's")
        recipe = (icpc.paper if name == "paper" else icpc.default)(position=self.position, **_given(effort=self.effort))

        context = recipe.context
        if self.context == "wide" and for_labels:
            raise ValueError("--context-radius and --order belong to --context labels, not to --context wide")
        if self.context == "labels" or for_labels:
            context = icpc.LabelContext(**for_labels)
        elif self.context == "wide" and name == "paper":
            context = icpc.WideContext()

        reduction = recipe.reduction
        if self.reduction in ("pca", "lda"):
            reduction = (icpc.PCA if self.reduction == "pca" else icpc.LDA)(**_given(components=self.components))
        elif self.components is not None:
            raise ValueError("--components needs --reduction pca or --reduction lda")
        elif self.reduction is not None:
            reduction = icpc.Whitening() if self.reduction == "whitening" else None

        return recipe.replace(
            features=(*recipe.features[:-1], self._grey_features(recipe.features[-1])),
            context=context,
            reduction=reduction,
            **_given(classifier=self._classifier(), max_samples=self.max_samples),
        )

    def _grey_features(self, usual: "Feature") -> "Feature":
        from mrfjax import icpc
        from mrfjax.icpc.features import by_name

        kind = type(usual) if self.radius is None else icpc.Neighbourhood
        if self.features:
            kind = _named("--features", self.features, by_name(), icpc.Function, icpc.Position)
        settings = {field.name for field in dataclasses.fields(kind)}
        if self.scales is not None and "scales" not in settings:
            raise ValueError("--scales needs --features rings or --features derivatives")
        if self.radius is not None and "radius" not in settings:
            raise ValueError(f"--radius belongs to --features neighbourhood, not to --features {self.features}")
        try:
            scales = None if self.scales is None else [float(scale) for scale in self.scales.split(",")]
        except ValueError:
            raise ValueError(f"--scales is {self.scales!r}; expected numbers with commas, such as 1,2,4") from None
        return kind(**_given(radius=self.radius, scales=scales))

    def _classifier(self) -> "Classifier | None":
        from mrfjax import icpc
        from mrfjax.icpc.classifiers import by_name

        if self.neighbours is not None:
            if self.classifier not in (None, "knn"):
                raise ValueError(f"--neighbours belongs to --classifier knn, not to --classifier {self.classifier}")
            return icpc.NearestNeighbours(self.neighbours)
        return _named("--classifier", self.classifier, by_name(), icpc.ScikitLearn)() if self.classifier else None


def _named(option: str, name: str, kinds: dict[str, type], *only_in_python: type) -> Any:
    kinds = {word: kind for word, kind in kinds.items() if kind not in only_in_python}
    if name not in kinds:
        raise ValueError(f"{option} is {name!r}; expected one of {', '.join(kinds)}")
    return kinds[name]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
