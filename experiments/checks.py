"""Checks of settings that their types do not cover. A message names the setting as an override would."""

from collections.abc import Collection, Sequence
from typing import Any

from mrfjax.core.settings import require_range


def require_list(name: str, values: Sequence[Any], interval: str | None = None) -> None:
    """One or more distinct values, each within an interval such as `(0, 1]`."""
    if not values or any(values.count(value) > 1 for value in values):
        raise ValueError(f"{name} must list one or more distinct values, but got {values}")
    if interval is not None:
        for value in values:
            require_range(name, value, interval)


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, but got {value!r}")


def require_shape(name: str, shape: Sequence[int]) -> None:
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise ValueError(f"{name} must list two or three positive lengths, but got {shape}")
