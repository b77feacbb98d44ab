"""An expansion's flow network, built a site at a time as the search reaches it.

Edge `e` has the arc `2 e` from its first site to its second, and the arc `2 e + 1` back.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from mrfjax.energies.factors import FORBIDDEN

# Without reference counts, which only allocation needs, passing tuples of arrays costs nothing.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
compiled = numba.njit(cache=True, **_OPTIONS)
_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined = numba.njit(**_INLINE, **_OPTIONS)
# Unsigned indices spare numba a test for negative ones at each access.
index: Any = np.uint32

# What float32 and float64 can lose of a sum of a few terms, with room to spare.
SINGLE_ROUNDING, DOUBLE_ROUNDING = 1e-6, 1e-14


class Graph(NamedTuple):
    """A pairwise energy on numbered sites. Site `v` has the entries `starts[v]` to `starts[v + 1]`.

    On a grid `starts` is empty, every site has all the entries, and heads and arcs count from the site's own.
    """

    unary: np.ndarray
    weights: np.ndarray
    tables: np.ndarray
    starts: np.ndarray
    heads: np.ndarray
    arcs: np.ndarray
    table_of: np.ndarray
    diffusion: np.float32
    """The share of the difference between two sites' savings that their edge evens out before any search."""
    least_penalty: np.float32
    """The least cost of parting two equal labels on an edge of weight 1, or 0 if the tables promise none."""

    @staticmethod
    def of(unary: np.ndarray, weights: np.ndarray, tables: np.ndarray, ends: np.ndarray) -> "Graph":
        """`ends` has a column for each edge, with its sites and its table. On a grid it has a step for each table,
        and edge `number * sites + v` joins `v` to `v + ends[number]`."""
        num_labels, num_sites = unary.shape
        if ends.ndim == 1:
            numbers = np.arange(len(ends), dtype=np.int32)
            starts, heads, table_of = numbers[:0], np.stack([ends, -ends], 1).ravel(), numbers.repeat(2)
            arcs = (2 * num_sites * numbers[:, None] + np.stack([0 * ends, 1 - 2 * ends], 1)).ravel()
        else:
            starts, (heads, arcs, table_of) = (
                np.zeros(num_sites + 1, np.int32),
                np.empty((3, 2 * len(weights)), np.int32),
            )
            _sort_by_site(ends, starts, heads, arcs, table_of)
        plain = not tables.diagonal(0, 1, 2).any() and weights.min() >= 0
        least_penalty = plain * tables[:, ~np.eye(num_labels, dtype=bool)].min(initial=FORBIDDEN)
        # With this share, a site's excess is the mean of its own saving and its neighbours'.
        diffusion = 1 / (2 * len(weights) / num_sites + 1)
        return Graph(
            unary, weights, tables, starts, heads, arcs, table_of, np.float32(diffusion), np.float32(least_penalty)
        )


@compiled
def _sort_by_site(
    ends: np.ndarray, starts: np.ndarray, heads: np.ndarray, arcs: np.ndarray, table_of: np.ndarray
) -> None:
    """A counting sort of the arcs by their tails."""
    for edge in range(ends.shape[1]):
        starts[ends[0, edge]] += 1
        starts[ends[1, edge]] += 1
    for site in range(1, len(starts)):
        starts[site] += starts[site - 1]
    for edge in range(ends.shape[1]):
        for back in range(2):
            entry = starts[ends[back, edge]] = starts[ends[back, edge]] - 1
            heads[entry], arcs[entry], table_of[entry] = ends[1 - back, edge], 2 * edge + back, ends[2, edge]


class Network(NamedTuple):
    """The labelling, and the part of its expansion's network that has been built."""

    labels: np.ndarray
    duals: np.ndarray
    """For each edge and label, the flow that earlier cuts have added."""
    residual: np.ndarray
    excess: np.ndarray
    flows: np.ndarray
    """The size of the stored flows that went into each site's excess."""
    built: np.ndarray
    error: np.ndarray
    """All the excess that rounding may have lost, and the most that it may have lost of any stored flow."""

    @staticmethod
    def empty(graph: Graph, labels: np.ndarray, keeps_flows: bool) -> "Network":
        size, num_edges = len(labels), len(graph.weights)
        duals = np.zeros((num_edges * keeps_flows, len(graph.unary)), np.float32)
        excess, flows, built = (np.zeros(size, dtype) for dtype in (np.float64, np.float32, np.bool_))
        return Network(labels, duals, np.empty(2 * num_edges), excess, flows, built, np.zeros(2))


@inlined
def lesser(a: float, b: float) -> float:
    """One instruction, where `min` takes several to look for NaN."""
    return a if a < b else b


@inlined
def greater(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def saved(old: float, new: float) -> Any:
    """Nothing is saved between two forbidden labels."""
    return old - new if old != new else np.float32(0)


@inlined
def entries(graph: Graph, site: int) -> range:
    return range(graph.starts[site], graph.starts[site + 1]) if len(graph.starts) else range(0, len(graph.heads))


@inlined
def arc_from(graph: Graph, site: int, entry: int) -> tuple[int, int]:
    """The neighbour, which may lie past the grid's end, and the arc to it."""
    origin = 0 if len(graph.starts) else np.int64(site)
    return index(graph.heads[index(entry)] + origin), index(graph.arcs[index(entry)] + 2 * origin)


@inlined
def edge_cost(graph: Graph, entry: int, edge: int, first: int, second: int) -> float:
    value = graph.tables[index(graph.table_of[index(entry)]), index(first), index(second)]
    cost = np.float64(graph.weights[edge]) * value
    # Zero times infinity is zero.
    return greater(lesser(cost, FORBIDDEN), -FORBIDDEN) if cost == cost else 0.0


@inlined
def diffused(difference: float, limit: float) -> Any:
    """A first flow between equal labels. Most noise cancels in it, so that few sites are left with an excess."""
    return lesser(greater(difference, -limit), limit) if abs(difference) < np.inf else np.float32(0)


@inlined
def split(graph: Graph, network: Network, label: int, entry: int, edge: int, p: int, q: int) -> tuple[float, ...]:
    """As in `expansion.py`: what taking the label costs the first site, half its cost to both, and the bounds on the
    former. Then the flow that was asked for, and the part of it that earlier cuts stored."""
    a, b, duals = index(network.labels[p]), index(network.labels[q]), network.duals
    least, most = -edge_cost(graph, entry, edge, a, label), edge_cost(graph, entry, edge, label, b)
    flow = stored = duals[edge, label] - 0.5 * (np.float64(duals[edge, a]) + duals[edge, b]) if len(duals) else 0.0
    if a == b and graph.least_penalty:
        difference = (graph.unary[a, p] - graph.unary[label, p]) - (graph.unary[a, q] - graph.unary[label, q])
        flow += diffused(graph.diffusion * difference, graph.least_penalty * graph.weights[edge])
        return lesser(greater(flow, least), most), 0.0, least, most, flow, stored
    neither, both = edge_cost(graph, entry, edge, a, b), edge_cost(graph, entry, edge, label, label)
    half, least, most = (both - neither) / 2, least + both, most - neither
    return lesser(greater(half + flow, lesser(least, most)), greater(least, most)), half, least, most, flow, stored


@inlined
def build(graph: Graph, network: Network, label: int, site: int) -> float:
    """Set the capacities of the site's edges, and return its excess."""
    excess, flows, shares = network.excess[site], network.flows[site], 0.0
    for entry in entries(graph, site):
        other, arc = arc_from(graph, site, entry)
        if other >= len(network.labels) or network.built[other]:
            continue
        edge, back = index(arc >> 1), arc & 1
        share, half, least, most, _, stored = split(
            graph, network, label, entry, edge, other if back else site, site if back else other
        )
        network.residual[index(2 * edge)] = greater(most - share, 0.0)
        network.residual[index(2 * edge + 1)] = greater(share - least, 0.0)
        excess -= 2 * half - share if back else share
        network.excess[other] -= share if back else 2 * half - share
        flow = lesser(abs(stored), abs(share - half))
        network.flows[other] += flow
        flows, shares = flows + flow, shares + abs(share) + abs(half)
    excess += saved(np.float64(graph.unary[index(network.labels[site]), site]), graph.unary[label, site])
    # Flows that were stored in float32 leave specks of excess all along their paths, each of which would need a search.
    speck = excess if abs(excess) < SINGLE_ROUNDING * flows else 0.0
    network.error[0] += DOUBLE_ROUNDING * shares + abs(speck)
    network.excess[site], network.built[site] = excess - speck, True
    return excess - speck


@inlined
def clear(graph: Graph, network: Network, site: int) -> None:
    """Undo `build`."""
    network.excess[site], network.flows[site], network.built[site] = 0, 0, False
    for entry in entries(graph, site):
        other = arc_from(graph, site, entry)[0]
        if other < len(network.labels):
            network.excess[other] = network.flows[other] = 0


@inlined
def keep_flows(graph: Graph, network: Network, label: int, site: int) -> None:
    """Add to the label's duals what the search has sent along the edges that start at this site."""
    for entry in entries(graph, site):
        other, arc = arc_from(graph, site, entry)
        if not arc & 1 and other < len(network.labels) and network.built[other]:
            edge = index(arc >> 1)
            share, half, least, most, flow, _ = split(graph, network, label, entry, edge, site, other)
            forward, backward = network.residual[arc], network.residual[index(arc + 1)]
            # The smaller capacity has lost fewer digits.
            sent = most - share - forward if forward < backward else backward - (share - least)
            if least < most and sent != 0:
                network.duals[edge, label] += share + sent - half - flow
            lost = greater(
                DOUBLE_ROUNDING * lesser(forward, backward), SINGLE_ROUNDING * abs(network.duals[edge, label])
            )
            network.error[1] = greater(network.error[1], lost)
