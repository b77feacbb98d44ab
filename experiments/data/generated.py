"""Data sets made from `mrfjax.phantoms`."""

import itertools

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from mrfjax import phantoms
from mrfjax.core.settings import require_count, require_range
from mrfjax.io.image import describe_shape

from ..checks import require_choice, require_list, require_shape
from .cases import Case, DataSet, key_for

_PATTERNS = {"bar": phantoms.bars, "circle": phantoms.circles}
_vessels = jax.jit(phantoms.vessels, static_argnums=0)
_shapes = jax.jit(phantoms.shapes, static_argnums=0)


def patterns(
    key: PRNGKeyArray, *, kinds: list[str], widths: list[float], snr: list[float], shape: list[int]
) -> DataSet:
    """A case for each kind, width and signal-to-noise ratio."""
    require_list("data.kinds", kinds)
    for kind in kinds:
        require_choice("data.kinds", kind, _PATTERNS)
    require_list("data.widths", widths, "[1, inf)")
    require_list("data.snr", snr, "(0, inf)")
    require_shape("data.shape", shape)
    cases = [
        _noisy(f"{kind} {width:g}, SNR {ratio:g}", _PATTERNS[kind](tuple(shape), width), 2, ratio, key)
        for kind, width, ratio in itertools.product(kinds, widths, snr)
    ]
    description = f"Generated {describe_shape(shape)} patterns, named by kind and width."
    return DataSet([case._replace(counterpart=case.name) for case in cases], description)


def vessels(key: PRNGKeyArray, *, count: int, snr: float, shape: list[int]) -> DataSet:
    """Random vessel trees."""
    require_count("data.count", count)
    require_range("data.snr", snr, "(0, inf)")
    require_shape("data.shape", shape)
    tree_key, noise_key = jax.random.split(key)
    names = [f"tree {number + 1}" for number in range(count)]
    cases = [_noisy(name, _vessels(tuple(shape), key=key_for(tree_key, name)), 2, snr, noise_key) for name in names]
    return DataSet(cases, f"Generated {describe_shape(shape)} vessel trees at SNR {snr:g}.")


def shapes(key: PRNGKeyArray, *, num_train: int, num_test: int, snr: float, shape: list[int]) -> DataSet:
    """Random shapes in five classes, to train and to test on."""
    require_count("data.num_train", num_train)
    require_count("data.num_test", num_test)
    require_range("data.snr", snr, "(0, inf)")
    require_shape("data.shape", shape)
    shape_key, noise_key = jax.random.split(key)

    def draw(role: str, count: int) -> list[Case]:
        names = [f"{role} {number + 1}" for number in range(count)]
        return [_noisy(name, _shapes(tuple(shape), key=key_for(shape_key, name)), 5, snr, noise_key) for name in names]

    description = f"Generated {describe_shape(shape)} images of five classes at SNR {snr:g}."
    return DataSet(draw("test", num_test), description, draw("train", num_train))


def _noisy(name: str, truth: Array, num_classes: int, snr: float, key: PRNGKeyArray) -> Case:
    image = phantoms.noisy(truth, snr, key=key_for(key, name))
    return Case(name, np.asarray(image), np.asarray(truth), np.arange(num_classes), 1 / snr)
