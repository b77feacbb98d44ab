"""Checks of the numbers that users set. A message names the setting, what it must be and what it is."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, ArrayLike


def require_count(name: str, value: int, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {span}, but got {value!r}")


def require_range(name: str, value: ArrayLike, interval: str) -> None:
    """Check a setting against an interval written as, say, `(0, 1]`. A traced value passes."""
    if not isinstance(value, jax.core.Tracer):
        low, high = map(float, interval[1:-1].split(","))
        given = np.asarray(value)
        above = given > low if interval[0] == "(" else given >= low
        below = given < high if interval[-1] == ")" else given <= high
        if not np.all(above & below):
            raise ValueError(f"{name} must lie in {interval}, but got {given}")


def shaped(name: str, array: Array, *shapes: tuple[int, ...]) -> Array:
    """`array`, if it has one of the shapes."""
    if array.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, but has {array.shape}")
    return array


def as_spacing(spacing: Sequence[float], ndim: int) -> tuple[float, ...]:
    if np.shape(spacing) != (ndim,) or not all(0 < step < math.inf for step in spacing):
        raise ValueError(f"the spacing must be {ndim} positive numbers, one for each axis, but got {spacing}")
    return tuple(map(float, spacing))
