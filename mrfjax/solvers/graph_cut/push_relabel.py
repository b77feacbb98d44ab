"""The minimum cut by push-relabel (Goldberg and Tarjan, 1988), at all sites at once, for accelerators and meshes."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.xla import any_in_batch, fold, unfused
from mrfjax.energies.incidence import Incidence
from mrfjax.energies.labelwise import lesser

Heights = Int[Array, "*grid"]

_CUT_OFF = np.int32(2**30)
# Pulses, or levels of the search, between tests for their end, each of which waits for the host on an accelerator.
_GROUP = 4
# Most cuts need one group of pulses. Flow that must travel far gets this many times more in each phase.
_GROWTH = 2


class Network(NamedTuple):
    """Residual capacities, with an entry for each set of edges."""

    ends: tuple[Incidence, ...]
    excess: Float[Array, "*grid"]
    """What the source can still send to each site or, if negative, what the site can send to the sink."""
    forward: tuple[Float[Array, "*edges"], ...]
    """From each edge's first site to its second."""
    backward: tuple[Float[Array, "*edges"], ...]


class _Phase(NamedTuple):
    network: Network
    heights: Heights
    pulses: Int[Array, ""]
    unfinished: Bool[Array, ""]


def sink_side(network: Network) -> Bool[Array, "*grid"]:
    """The smallest sink side of a minimum cut."""

    def pulse(_: Array, carry: tuple[Network, Heights]) -> tuple[Network, Heights]:
        network = _push(*carry)
        return network, unfused(_relabel, network, carry[1])

    def group(_: Array, carry: tuple[Network, Heights]) -> tuple[Network, Heights]:
        return lax.fori_loop(0, _GROUP, pulse, carry)

    def phase(last: _Phase) -> _Phase:
        network, _ = lax.fori_loop(jnp.int32(0), last.pulses // _GROUP, group, last[:2])
        heights, depth = _distances(network, last.pulses)
        pulses = jnp.minimum(_GROWTH * last.pulses, _GROUP + 2 * depth)
        return _Phase(network, heights, pulses, any_in_batch(_can_flow(network, heights)))

    first = _Phase(network, jnp.where(network.excess < 0, 0, _CUT_OFF), jnp.int32(_GROUP), jnp.bool_(True))
    return lax.while_loop(lambda last: last.unfinished, phase, first).heights < _CUT_OFF


def _can_flow(network: Network, heights: Heights) -> Bool[Array, ""]:
    return jnp.any((network.excess > 0) & (heights < _CUT_OFF))


def _push(network: Network, heights: Heights) -> Network:
    """Let each site's excess run downhill, along one set of arcs after another."""
    excess, capacities = network.excess, [list(network.forward), list(network.backward)]
    for index, ends in enumerate(network.ends):
        for tail, (along, against) in enumerate((capacities, capacities[::-1])):
            flow, left = unfused(functools.partial(_send, tail), ends, excess, heights, along[index])
            excess = left + ends.to_site(flow, 1 - tail)
            along[index], against[index] = along[index] - flow, against[index] + flow
    return Network(network.ends, excess, *map(tuple, capacities))


def _send(tail: int, ends: Incidence, excess: Array, heights: Heights, capacity: Array) -> tuple[Array, Array]:
    """The flow along each arc, and the excess that stays behind. A site's arcs share what it has."""
    spare, downhill = ends.at_site(excess, tail), ends.at_site(heights, tail) > ends.at_site(heights, 1 - tail)
    flow = jnp.where(downhill & (spare > 0), lesser(spare, capacity), 0)
    wanted = ends.to_site(flow, tail)
    if ends.shared_sites:
        flow *= ends.at_site(jnp.where(wanted > jnp.abs(excess), excess / wanted, 1), tail)
    return flow, excess - lesser(wanted, jnp.abs(excess))


def _relabel(network: Network, heights: Heights) -> Heights:
    """One more than the lowest neighbour that each site can send to, or zero if it can send to the sink."""

    def consider(lowest: Heights, arcs: tuple[Incidence, int, Array]) -> Heights:
        ends, tail, capacity = arcs
        theirs = jnp.where(capacity > 0, ends.at_site(heights, 1 - tail), _CUT_OFF)
        return jnp.minimum(lowest, ends.least_to_site(theirs, tail, _CUT_OFF))

    arcs = [(ends, *arc) for ends, *pair in zip(network.ends, *network[2:], strict=True) for arc in enumerate(pair)]
    return jnp.where(network.excess < 0, 0, fold(consider, arcs, jnp.full_like(heights, _CUT_OFF - 1)) + 1)


def _distances(network: Network, enough: Array) -> tuple[Heights, Array]:
    """Each site's distance to the sink, and how deep the search went.

    Once it is `enough` deep and has met some excess, the search ends, and the sites beyond it get a lower bound.
    """

    def unfinished(carry: tuple[Heights, Array]) -> Array:
        heights, depth = carry
        return any_in_batch(jnp.any(heights == depth) & ~((depth >= enough) & _can_flow(network, heights)))

    def deepen(carry: tuple[Heights, Array]) -> tuple[Heights, Array]:
        heights = lax.fori_loop(0, _GROUP, lambda _, heights: unfused(_relabel, network, heights), carry[0])
        return heights, carry[1] + _GROUP

    heights, depth = lax.while_loop(unfinished, deepen, (jnp.where(network.excess < 0, 0, _CUT_OFF), jnp.int32(0)))
    return jnp.minimum(heights, jnp.where(jnp.any(heights == depth), depth + 1, _CUT_OFF)), depth
