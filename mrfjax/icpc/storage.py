"""Parts as plain data: a description that JSON can hold, and named arrays. No code is stored or run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mrfjax.core.plugins import subclasses
from mrfjax.icpc import classifiers
from mrfjax.icpc.parts import Part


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
            names = (field.name for field in dataclasses.fields(value))
            fields = {name: describe(getattr(value, name), f"{path}.{name}") for name in names}
            return {"part": _name(type(value)), "fields": fields}
        raise ValueError(f"{path} is a {type(value).__name__}, which only pickle could store")

    return describe(part, type(part).__name__.lower()), arrays


def unflatten(description: Any, arrays: Mapping[str, jax.Array]) -> Any:
    """The inverse of `flatten`. It calls only the constructors of parts that are already imported."""
    classifiers.by_name()
    kinds = {_name(kind): kind for kind in subclasses(Part)}

    def build(entry: Any) -> Any:
        if isinstance(entry, list):
            return tuple(map(build, entry))
        if not isinstance(entry, dict):
            return entry
        if "array" in entry:
            return arrays[entry["array"]]
        if entry["part"] not in kinds:
            raise ValueError(f"it needs {entry['part']}; import the module that defines it, or upgrade mrfjax")
        return kinds[entry["part"]](**{name: build(value) for name, value in entry["fields"].items()})

    return build(description)


def _name(kind: type) -> str:
    """Our own parts go by their bare names, so that they can move between modules."""
    return kind.__name__ if kind.__module__.startswith("mrfjax.") else f"{kind.__module__}.{kind.__qualname__}"
