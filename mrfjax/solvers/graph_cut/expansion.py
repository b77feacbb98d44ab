"""Expansion moves as minimum cuts (Boykov, Veksler and Zabih, 2001; Kolmogorov and Zabih, 2004).

Each site keeps its label or takes the new one. An edge's four costs split into a share for each of its sites and a
capacity each way. Where a capacity would be negative, the cost of parting the sites is overstated instead, so a move
may be missed but none raises the energy (Rother et al., 2005).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.xla import any_in_batch, unfused
from mrfjax.energies.factors import FORBIDDEN, Edges
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import lesser, pick
from mrfjax.solvers.graph_cut.push_relabel import Network, sink_side

# What float32 can lose of a sum of a few terms, with room to spare.
_ROUNDING = 1e-6


class Outcome(NamedTuple):
    labels: Int[Array, "*grid"]
    spent: Int[Array, ""]
    """How many labels in a row, at the end, gained nothing."""
    error: Float[Array, ""]
    """The most that they could have gained, unseen, through the rounding of flows from earlier cuts."""


def expand(graph: FactorGraph, labels: Int[Array, "*grid"], first: Array, count: Array) -> Outcome:
    """Expand up to `count` labels in turn, from `first` on, until all of them in a row gain nothing."""

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return any_in_batch((carry[0] < count) & (carry[2] < graph.num_labels))

    def move(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, old, spent = carry
        label = ((first + number) % graph.num_labels).astype(old.dtype)
        new = jnp.where(sink_side(_network(graph, old, label)), label, old)
        gains = _difference(graph.bounded_costs(old), graph.bounded_costs(new))
        gained = (gains.sum() > _ROUNDING * jnp.abs(gains).sum()) | (gains.sum() == jnp.inf)
        return number + 1, jnp.where(gained & (number < count), new, old), jnp.where(gained, 0, spent + 1)

    _, labels, spent = lax.while_loop(unfinished, move, (jnp.int32(0), labels, jnp.int32(0)))
    return Outcome(labels, spent, jnp.float32(0))


def _difference(first: Array, second: Array) -> Array:
    """There is none between two forbidden labels."""
    return jnp.where(first == second, 0, first - second)


def _network(graph: FactorGraph, labels: Array, label: Array) -> Network:
    """The network whose sink side takes `label`."""
    excess, forward, backward = _difference(graph.unary[label], pick(graph.unary, labels)), [], []
    for edges in graph.edges:
        to_first, to_second, ahead, back = unfused(_split, edges, labels, label)
        excess += edges.incidence.to_site(to_first, 0) + edges.incidence.to_site(to_second, 1)
        forward.append(ahead)
        backward.append(back)
    return Network(tuple(edges.incidence for edges in graph.edges), excess, tuple(forward), tuple(backward))


def _split(edges: Edges, labels: Array, label: Array) -> tuple[Array, Array, Array, Array]:
    """What taking the label costs each end, and the capacities. Of all splits, this leaves the least to flow."""
    old, new = edges.incidence.at_sites(labels), jnp.broadcast_to(label, edges.weight.shape)
    neither, second, first, both = (
        lesser(edges.costs_of([a, b]), FORBIDDEN) for a in (old[0], new) for b in (old[1], new)
    )
    half, least, most = (both - neither) / 2, both - second, first - neither
    share = jnp.clip(half, jnp.minimum(least, most), jnp.maximum(least, most))
    return share, 2 * half - share, jnp.maximum(share - least, 0), jnp.maximum(most - share, 0)


def is_exact(graph: FactorGraph) -> Bool[Array, ""]:
    """Whether no expansion needs a negative capacity: the weighted tables are metrics, or submodular for two labels."""
    return jnp.all(jnp.array([_is_exact(edges) for edges in graph.edges], bool))


def _is_exact(edges: Edges) -> Bool[Array, ""]:
    table = jnp.minimum(edges.potential.values, FORBIDDEN)
    if edges.potential.band == 0 or edges.potential.linear:
        return (edges.weight.min() >= 0) | (table.max() == 0)

    def signs(label: Array) -> Array:
        parted, joined = table[:, label, None] + table[None, label], table + table[label, label][None, None]
        rounding = _ROUNDING * (parted + joined)
        return jnp.stack([jnp.any(way * (parted - joined) > rounding, axis=(0, 1)) for way in (-1, 1)])

    negative, positive = lax.map(signs, jnp.arange(len(table))).any(0)
    return ~jnp.any((negative & (edges.weight > 0)) | (positive & (edges.weight < 0)))
