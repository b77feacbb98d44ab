"""How results print: a few values, the status by name, and only the shapes of large arrays."""

from typing import Any

import jax
import numpy as np

from mrfjax.core.loop import Status

_MOST_VALUES = 8


def summary(result: object, *names: str) -> str:
    """A `repr` from these attributes, less those that are None."""
    values = {name: getattr(result, name) for name in names}
    parts = [f"{name}={_brief(value, name == 'status')}" for name, value in values.items() if value is not None]
    return f"{type(result).__name__}({', '.join(parts)})"


def _brief(value: Any, is_status: bool) -> str:
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array | np.ndarray | np.number | int | float):
        return _shape_of(value) if hasattr(value, "dtype") else repr(value)
    if not getattr(value, "is_fully_addressable", True) and not value.is_fully_replicated:  # type: ignore[union-attr]
        return _shape_of(value)
    if is_status:
        counts = zip(*np.unique(value, return_counts=True), strict=True)
        return " and ".join(f"{count} " * (np.ndim(value) > 0) + Status(code).name for code, count in counts)
    if np.size(value) > _MOST_VALUES:
        return _shape_of(value)
    formats: Any = {"float_kind": "{:.6g}".format, "int_kind": str}
    return " ".join(np.array2string(np.asarray(value), separator=", ", formatter=formats).split())


def _shape_of(array: Any) -> str:
    return f"<{array.dtype} {array.shape}>"
