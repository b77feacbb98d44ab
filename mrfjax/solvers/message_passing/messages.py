"""The message along an edge: `message[b] = min over a of costs[a] + weight * table[a, b]`, or its soft form.

Weights and tables are finite here. The costs may be infinite.
"""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core.grid import shift, trailing
from mrfjax.core.xla import unfused
from mrfjax.energies.factors import Table
from mrfjax.energies.labelwise import greater, lesser, total

Costs = Float[Array, "K *sites"]
Rows = Callable[[slice], Costs]
"""The costs of a range of labels. XLA vectorises a sum of slices, but not several slices of one sum."""

# A wider band takes longer to compile unrolled than it saves.
_UNROLLED_BAND = 4


def min_sum(rows: Rows, weight: Float[Array, "*sites"], table: Table) -> Costs:
    """The min-sum message, from costs whose least is zero at each site."""
    costs, weight, values = rows(slice(None)), weight[None], table.values
    if table.band == 0:
        return lesser(costs, weight * values.max())
    if table.band is not None and table.band <= _UNROLLED_BAND:
        # Beyond the nearest labels, it is faster to store the costs than to compute them for each distance.
        rows = rows if table.band == 1 else unfused(lambda: costs).__getitem__
        return _within_band(rows, weight, values, table.band)
    if table.linear:
        reach = table.band or len(costs) - 1
        return lesser(_distance_transform(costs, weight * values[0, 1], reach), weight * values.max())
    if table.band is not None and 2 * table.band + 1 < len(costs):
        return _over_diagonals(costs, weight, values, table.band)
    return _over_labels(lesser, costs, weight, values)


def min_sum_potts(costs: Sequence[Array], penalty: Array) -> Costs:
    """`min_sum` for a Potts table, from each label's costs as they are: its greatest excess over another, capped."""

    def excess(own: Array) -> Array:
        # Two infinite costs differ by NaN, which is never the greater.
        differences = (own - other for other in costs if other is not own)
        return functools.reduce(lambda most, each: greater(each, most), differences, jnp.zeros_like(own))

    return jnp.stack([lesser(excess(own), penalty) for own in costs])


def min_sum_difference(difference: Array, weight: Array, table: Table) -> Array:
    """`min_sum` for two labels, from and to the second's cost less the first's."""
    first, second = -lesser(difference, 0), -lesser(-difference, 0)
    to_first, to_second = (
        lesser(first + weight * table.values[0, b], second + weight * table.values[1, b]) for b in (0, 1)
    )
    return to_second - to_first


def sum_product(rows: Rows, weight: Float[Array, "*sites"], table: Table) -> Costs:
    """The negative logarithm of the sum-product message, from costs whose least is zero at each site."""
    costs = rows(slice(None))
    if table.band != 0:
        return _over_labels(_soft_minimum, costs, weight[None], table.values)
    # All labels at the edge's full cost, and the same label for the difference.
    cost = weight * table.values.max()
    to_any, to_same = unfused(lambda: (cost - jnp.log(total(jnp.exp(-costs))), -jnp.log(-jnp.expm1(-cost))))
    return _soft_minimum(to_any[None], costs + to_same[None])


def _soft_minimum(a: Array, b: Array) -> Array:
    return -jnp.logaddexp(-a, -b)


def _within_band(rows: Rows, weight: Array, values: Array, band: int) -> Costs:
    message = weight * values.max()
    for distance in range(-band, band + 1):
        before, after = max(-distance, 0), max(distance, 0)
        diagonal = jnp.pad(jnp.diagonal(values, -distance), (before, after))
        padding = [(before, after)] + [(0, 0)] * (weight.ndim - 1)
        theirs = jnp.pad(rows(slice(after, len(values) - before)), padding, constant_values=np.inf)
        message = lesser(message, theirs + weight * trailing(diagonal, weight.ndim))
    return message


def _distance_transform(costs: Costs, slope: Array, reach: int) -> Costs:
    """The least of `costs[a] + slope * |a - b|`, over at least `reach` labels. A pass covers one digit in base 3."""

    def widen(stride: int, costs: Costs) -> Costs:
        steps = [step for step in (stride, 2 * stride) if step <= reach]
        moved = (lesser(*(shift(costs, (way * step,), np.inf) for way in (1, -1))) + step * slope for step in steps)
        return functools.reduce(lesser, moved, costs)

    costs, stride = unfused(lambda: costs), 1
    while stride <= reach:
        costs, stride = unfused(functools.partial(widen, stride), costs), 3 * stride
    return costs


def _over_diagonals(costs: Costs, weight: Array, values: Array, band: int) -> Costs:
    labels = np.arange(len(costs))
    # A source past the end of the labels is clipped to one that is a true candidate too.
    sources = np.clip(labels + np.arange(-band, band + 1)[:, None], 0, len(costs) - 1)

    def consider(message: Costs, source: Array) -> tuple[Costs, None]:
        theirs, diagonal = costs[source], trailing(values[source, labels], costs.ndim)
        return unfused(lambda: lesser(message, theirs + weight * diagonal)), None

    return lax.scan(consider, jnp.broadcast_to(weight * values.max(), costs.shape), sources)[0]


def _over_labels(combine: Callable[[Array, Array], Array], costs: Costs, weight: Array, values: Array) -> Costs:
    def consider(message: Costs, source: tuple[Array, Array]) -> tuple[Costs, None]:
        cost, row = source
        return unfused(lambda: combine(message, cost[None] + weight * trailing(row, costs.ndim))), None

    return lax.scan(consider, jnp.full_like(costs, jnp.inf), (costs, values))[0]
