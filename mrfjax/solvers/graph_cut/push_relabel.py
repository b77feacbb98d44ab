"""The minimum cut of a grid, by push-relabel (Goldberg and Tarjan, 1988) at all sites at once.

Arrays are flat, and a `step` is the distance between an edge's ends in them.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import shift
from mrfjax.core.xla import any_in_batch, fold, unfused
from mrfjax.energies.labelwise import lesser

Values = Float[Array, " sites"]
Heights = Int[Array, " sites"]

_CUT_OFF = np.int32(2**30)
_FIRST_PULSES = 10


class Network(NamedTuple):
    """Residual capacities. Both of an edge's are stored at its first site."""

    excess: Values
    """What the source can still send to each site or, if negative, what the site can send to the sink."""
    forward: tuple[Values, ...]
    backward: tuple[Values, ...]


def sink_side(network: Network, steps: tuple[int, ...]) -> Bool[Array, " sites"]:
    """The smallest sink side of a minimum cut."""

    def pulse(_: Array, carry: tuple[Network, Heights]) -> tuple[Network, Heights]:
        network = _push(*carry, steps)
        ways = unfused(lambda: _ways_out(network, steps))
        return network, unfused(lambda: _relabel(ways, carry[1], steps))

    def phase(carry: tuple[Network, Heights, Array, Array]) -> tuple[Network, Heights, Array, Array]:
        network, _ = lax.fori_loop(jnp.int32(0), carry[2], pulse, carry[:2])
        heights, depth = _distances(network, steps)
        unfinished = any_in_batch(jnp.any((network.excess > 0) & (heights < _CUT_OFF)))
        # Most cuts need few pulses, however deep the search goes. Flow that must travel far gets ever more.
        return network, heights, jnp.minimum(4 * carry[2], 4 + 2 * depth), unfinished

    start = network, jnp.where(network.excess < 0, 0, _CUT_OFF), jnp.int32(_FIRST_PULSES), jnp.bool_(True)
    return lax.while_loop(lambda carry: carry[3], phase, start)[1] < _CUT_OFF


def _push(network: Network, heights: Heights, steps: tuple[int, ...]) -> Network:
    """Let each site's excess run downhill, along one offset after another."""
    excess, forward, backward = network.excess, list(network.forward), list(network.backward)
    for index, step in enumerate(steps):
        flow = unfused(functools.partial(_flow, step), excess, heights, forward[index], backward[index])
        excess = unfused(functools.partial(_moved, step), excess, flow)
        forward[index], backward[index] = forward[index] - flow, backward[index] + flow
    return Network(excess, tuple(forward), tuple(backward))


def _flow(step: int, excess: Values, heights: Heights, forward: Values, backward: Values) -> Values:
    """The flow along each edge of one offset. A site sends forwards, and then backwards what is left."""

    def sent(at: int) -> Values:
        spare, downhill = shift(excess, (at,)), shift(heights, (at,)) > shift(heights, (at + step,))
        return jnp.where(downhill & (spare > 0), lesser(spare, shift(forward, (at,))), 0)

    left = shift(excess, (step,)) - sent(step)
    return sent(0) - jnp.where((shift(heights, (step,)) > heights) & (left > 0), lesser(left, backward), 0)


def _moved(step: int, excess: Values, flow: Values) -> Values:
    return excess - flow + shift(flow, (-step,))


def _ways_out(network: Network, steps: tuple[int, ...]) -> list[Bool[Array, " sites"]]:
    """Whether each site can still send to the sink, and then along each step and against each."""
    backward = [shift(capacity, (-step,)) > 0 for step, capacity in zip(steps, network.backward, strict=True)]
    return [network.excess < 0, *(capacity > 0 for capacity in network.forward), *backward]


def _relabel(ways: list[Array], heights: Heights, steps: tuple[int, ...]) -> Heights:
    """One more than the lowest neighbour that each site can send to, or zero if it can send to the sink."""

    def consider(lowest: Heights, arc: tuple[int, Array]) -> Heights:
        return jnp.minimum(lowest, jnp.where(arc[1], shift(heights, (arc[0],)), _CUT_OFF))

    arcs = list(zip([*steps, *(-step for step in steps)], ways[1:], strict=True))
    return jnp.where(ways[0], 0, fold(consider, arcs, jnp.full_like(heights, _CUT_OFF - 1)) + 1)


def _distances(network: Network, steps: tuple[int, ...]) -> tuple[Heights, Array]:
    """Each site's true distance to the sink, and how deep the search went."""

    ways = unfused(lambda: _ways_out(network, steps))

    def relabel(heights: Heights) -> Heights:
        return _relabel(ways, heights, steps)

    def deepen(carry: tuple[Heights, Array]) -> tuple[Heights, Array]:
        heights = lax.fori_loop(0, 4, lambda _, heights: unfused(relabel, heights), carry[0], unroll=2)
        return heights, carry[1] + 4

    start = jnp.where(network.excess < 0, 0, _CUT_OFF), jnp.int32(0)
    return lax.while_loop(lambda carry: any_in_batch(jnp.any(carry[0] == carry[1])), deepen, start)
