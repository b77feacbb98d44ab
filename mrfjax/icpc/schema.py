"""The schema of a model file: a description that JSON can hold, and named arrays. No code is stored or run.

The words in `KINDS` belong to the file, and never change, whatever the classes and their fields come to be called.
A new field goes last, with a default under which older files mean what they did. A part that is not listed, such as
a user's, is stored under its module, its class's name and its fields' names.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mrfjax.core.plugins import subclasses
from mrfjax.icpc import classifiers, features
from mrfjax.icpc.classifiers import fisher, knn, mlp, quadratic, reductions, svm
from mrfjax.icpc.classifiers.kd_tree import tree
from mrfjax.icpc.features import context, derivatives, neighbourhood, position, rings
from mrfjax.icpc.grey_range import GreyRange
from mrfjax.icpc.model import Model, Stage
from mrfjax.icpc.parts import Part
from mrfjax.icpc.recipe import Recipe
from mrfjax.icpc.training.augmentation import Augmentation

KINDS: dict[type, str] = {
    Model: "Model recipe label_values spacing calibrated channel_axis normalised origin unit strides stages connected "
    "sides grey_range colour",
    GreyRange: "GreyRange low high faint peak white",
    Stage: "Stage projection rule",
    Recipe: "Recipe features context classifier reduction augmentation normalise max_samples validate",
    Augmentation: "Augmentation copies rotation zoom shift warp contrast blots least_variation crowding tiles",
    neighbourhood.Neighbourhood: "Neighbourhood radius",
    position.Position: "Position relative",
    derivatives.GaussianDerivatives: "GaussianDerivatives scales order",
    rings.Rings: "Rings scales diagonals",
    context.LabelContext: "LabelContext radius order",
    context.WideContext: "WideContext scales strides min_doubt prune max_maps",
    reductions.Whitening: "Whitening",
    reductions.PCA: "PCA components",
    reductions.LDA: "LDA components",
    reductions.Projection: "Projection mean matrix",
    fisher.Fisher: "Fisher",
    fisher.Hyperplanes: "Hyperplanes scores bias",
    quadratic.Quadratic: "Quadratic shrinkage",
    quadratic.Gaussians: "Gaussians spheres bias",
    svm.SVM: "SVM cost width landmarks max_samples",
    svm.KernelExpansion: "KernelExpansion scaling landmarks weights bias",
    mlp.MLP: "MLP hidden epochs max_steps batch_size learning_rate sparsity",
    mlp.Network: "Network mean layers",
    knn.NearestNeighbours: "NearestNeighbours k",
    knn.Prototypes: "Prototypes tree k num_classes",
    tree.Tree: "Tree cuts levels points classes",
    tree.Cuts: "Cuts axes thresholds sides",
    tree.Level: "Level boxes classes first_child",
}
"""The file's word for each kind of part, and then for each of its fields, in the order of the constructor."""


def flatten(part: Part) -> tuple[Any, dict[str, np.ndarray]]:
    """The description and the arrays, or a ValueError that names what cannot be stored."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any, path: str) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, tuple):
            return [describe(item, f"{path}.{index}") for index, item in enumerate(value)]
        if isinstance(value, jax.Array | np.ndarray):
            arrays[path] = np.asarray(value, order="C")
            return {"array": path}
        if isinstance(value, Part):
            name, fields = _words(type(value))
            stored = {word: describe(getattr(value, field), f"{path}.{word}") for word, field in fields.items()}
            return {"part": name, "fields": stored}
        raise ValueError(f"{path} is a {type(value).__name__}, which only pickle could store")

    return describe(part, _words(type(part))[0].lower()), arrays


def unflatten(description: Any, arrays: Mapping[str, jax.Array]) -> Any:
    """The inverse of `flatten`. It calls only the constructors of parts that are already imported."""
    classifiers.by_name(), features.by_name()
    kinds = {_words(kind)[0]: kind for kind in subclasses(Part)}

    def build(entry: Any) -> Any:
        if isinstance(entry, list):
            return tuple(map(build, entry))
        if not isinstance(entry, dict):
            return entry
        if "array" in entry:
            return arrays[entry["array"]]
        if entry["part"] not in kinds:
            raise ValueError(f"it needs {entry['part']}; import the module that defines it, or upgrade mrfjax")
        kind = kinds[entry["part"]]
        return kind(**{_words(kind)[1][word]: build(value) for word, value in entry["fields"].items()})

    return build(description)


def _words(kind: type) -> tuple[str, dict[str, str]]:
    """The file's word for a kind, and the field that each of its other words stands for."""
    fields = [field.name for field in dataclasses.fields(kind)]
    name, *words = KINDS[kind].split() if kind in KINDS else (f"{kind.__module__}.{kind.__qualname__}", *fields)
    return name, dict(zip(words, fields, strict=True))
