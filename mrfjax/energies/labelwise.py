"""Each site's choice among, or total over, a leading axis of labels.

XLA's CPU reductions along that axis are ten times slower than a chain of elementwise operations, so a few labels
are unrolled.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core.grid import trailing
from mrfjax.core.xla import unfused

UNROLLED_LABELS = 16
# The weight that a starting labelling leaves to the other labels. With none, a multiplicative update could never move.
_DOUBT = 0.1


def label_dtype(num_labels: int) -> np.dtype:
    """The narrow type in which solvers keep labels."""
    return np.dtype(np.uint8 if num_labels <= 256 else np.int32)


def pick(costs: Float[Array, "K *grid"], labels: Int[Array, "..."]) -> Array:
    """The cost of each site's label."""
    costs = trailing(costs, labels.ndim + 1)
    if len(costs) > UNROLLED_LABELS:
        return jnp.take_along_axis(costs, labels[None].astype(jnp.int32), axis=0, mode="clip")[0]
    picked = jnp.broadcast_to(costs[0], labels.shape)
    for label in range(1, len(costs)):
        picked = jnp.where(labels == label, costs[label], picked)
    return picked


def lesser(a: Array, b: ArrayLike) -> Array:
    """`jnp.minimum` for values that hold no NaN, which compiles to one instruction."""
    return jnp.where(a < b, a, b)


def greater(a: Array, b: ArrayLike) -> Array:
    return jnp.where(a > b, a, b)


def least(cost_of: Callable[[Any], Array], num_labels: int, minimum: Callable = lesser) -> Array:
    """Each site's least `cost_of(label)`. A slice of labels must work too."""
    if num_labels > 4 * UNROLLED_LABELS:
        return cost_of(slice(None)).min(0)
    return functools.reduce(minimum, map(cost_of, range(num_labels)))


def cheapest(cost_of: Callable[[Any], Array], num_labels: int) -> tuple[Array, Array]:
    """Each site's first label of least `cost_of(label)`, and that cost."""
    dtype = label_dtype(num_labels)
    first = cost_of(dtype.type(0))

    def compare(best: tuple[Array, Array], label: Any) -> tuple[Array, Array]:
        cost = cost_of(label)
        return jnp.where(cost < best[1], label, best[0]), jnp.where(cost < best[1], cost, best[1])

    best = jnp.zeros(first.shape, dtype), first
    rest = np.arange(1, num_labels, dtype=dtype)
    if num_labels <= UNROLLED_LABELS:
        return functools.reduce(compare, rest, best)
    return lax.scan(lambda best, label: (compare(best, label), None), best, rest)[0]


def likeliest(probabilities: Float[Array, "K *grid"]) -> Int[Array, "*grid"]:
    return cheapest(lambda label: -probabilities[label], len(probabilities))[0]


def leaning_to(labels: Int[Array, "*grid"], probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    """Distributions that favour `labels` where they can, and leave the rest a chance."""
    chosen = (trailing(jnp.arange(len(probabilities)), probabilities.ndim) == labels[None]) & (probabilities > 0)
    return normalised(_DOUBT * probabilities + (1 - _DOUBT) * chosen)


def total(values: Float[Array, "K *grid"]) -> Float[Array, "*grid"]:
    return values.sum(0) if len(values) > 4 * UNROLLED_LABELS else functools.reduce(jnp.add, values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def for_each_label(values: Float[Array, "*grid"], num_labels: int) -> Float[Array, "K *grid"]:
    """A broadcast whose gradient is an unrolled sum."""
    return jnp.broadcast_to(values, (num_labels, *values.shape))


@for_each_label.defjvp
def _copies_tangent(num_labels: int, values: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    copies = for_each_label(*values, num_labels)
    few = num_labels <= 2 * UNROLLED_LABELS
    return copies, jnp.stack(changes * num_labels) if few else jnp.broadcast_to(changes[0], copies.shape)


def above_least(costs: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    """Costs less each site's least, so that large ones neither overflow when scaled nor swamp a normaliser."""
    return costs - lax.stop_gradient(least(costs.__getitem__, len(costs)))[None]


def odds(costs: Float[Array, "K *grid"], temperature: ArrayLike = 1.0) -> Float[Array, "K *grid"]:
    """`exp(-cost / temperature)`, scaled so that each site's greatest is 1."""
    floor = unfused(lambda costs: least(costs.__getitem__, len(costs)), costs)
    return unfused(lambda: jnp.exp((floor[None] - costs) / temperature))


def normalised(odds: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    return odds * unfused(lambda: 1 / total(odds))[None]


def _floor_and_mass(costs: Float[Array, "K *grid"]) -> tuple[Array, Array]:
    """Each site's least cost, and the total of its `odds`. Those of a few labels are not stored."""
    floor = least(costs.__getitem__, len(costs))
    if len(costs) > UNROLLED_LABELS:
        return floor, unfused(total, odds(costs))
    return floor, functools.reduce(jnp.add, (jnp.exp(floor - cost) for cost in costs))


@jax.custom_jvp
def boltzmann(costs: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    """Each site's distribution, in proportion to `exp(-cost)`."""
    if len(costs) > UNROLLED_LABELS:
        return normalised(odds(costs))
    floor, mass = _floor_and_mass(costs)
    return jnp.exp(floor[None] - costs) / mass[None]


@boltzmann.defjvp
def _boltzmann_tangent(costs: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    probabilities = boltzmann(*costs)
    moved = probabilities * changes[0]
    return probabilities, probabilities * for_each_label(unfused(total, moved), len(moved)) - moved


@jax.custom_jvp
def soft_least(costs: Float[Array, "K *grid"]) -> Float[Array, "*grid"]:
    """`-log(sum(exp(-cost)))` at each site."""
    floor, mass = _floor_and_mass(costs)
    return floor - jnp.log(mass)


@soft_least.defjvp
def _soft_least_tangent(costs: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    return soft_least(*costs), total(boltzmann(*costs) * changes[0])
