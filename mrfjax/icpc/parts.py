"""The base of everything that a recipe or a model is made of."""

from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from mrfjax.core.plugins import find

Fitted = Array | np.ndarray
"""Numbers that training found. `single` converts them."""


class Part(eqx.Module):
    """An immutable pytree that a model file can hold: its fields are numbers, strings, None, arrays, other parts,
    and tuples of these. Loading calls the constructor with the fields as keyword arguments.
    """


def in_folder(package: str, base: type) -> Callable[[], dict[str, type]]:
    """A function that finds each kind of `base` in a package, under the name of its file."""
    return lambda: find(package, base, lambda kind: kind.__module__.rpartition(".")[2])


def floats(values: Iterable[float]) -> tuple[float, ...]:
    """Any list of numbers, such as one from Hydra, as a value that can be static."""
    return tuple(map(float, values))


def single(values: ArrayLike) -> Array:
    """Fitted numbers as a float32 array on the device."""
    return jax.device_put(np.asarray(values, np.float32))


def generator(key: Array) -> np.random.Generator:
    """A generator for draws on the host, decided by the key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
