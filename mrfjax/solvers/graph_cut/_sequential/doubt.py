"""Which sites may have an excess in a label's expansion. These loops vectorise, and building a site does not."""

import numpy as np

from mrfjax.solvers.graph_cut._sequential.network import SINGLE_ROUNDING, Graph, compiled, diffused, index, saved


class Doubt:
    """Follows `labels`, whose changes must be entered in `unary` and `changed_at`."""

    def __init__(self, graph: Graph, inside: np.ndarray, labels: np.ndarray):
        self.graph, self.inside, self.labels = graph, inside.view(bool), labels
        self.unary, self.saving, self.ceiling = np.empty((3, len(labels)), np.float32)
        _pick(graph.unary, labels, self.unary)
        self.changed_at = np.zeros(len(labels), np.int32)
        """The number of the last cut that changed each site or a neighbour."""

    def sites(self, label: int, number: int) -> tuple[np.ndarray, bool]:
        """The sites to start a cut from, and whether deficits are so scarce that a search from them too is quicker."""
        graph, since = self.graph, number - len(self.graph.unary)
        scarce, wanted = False, self.changed_at >= max(since, 1)
        if since <= 0:
            scarce = _savings(self.unary, graph.unary[label], self.inside, self.labels, label, self.saving)
            wanted |= self.inside if scarce or len(graph.starts) or not graph.least_penalty else self._may_gain(label)
        return np.flatnonzero(wanted & (self.labels != label)), scarce

    def _may_gain(self, label: int) -> np.ndarray:
        size, self.ceiling[:] = len(self.labels), self.saving
        for number, step in enumerate(self.graph.heads[::2].tolist()):
            first, second = slice(max(-step, 0), size - max(step, 0)), slice(max(step, 0), size + min(step, 0))
            weights = self.graph.weights[number * size :][first]
            for own, other in ((first, second), (second, first)):
                ends = self.labels[own], self.labels[other], self.saving[own], self.saving[other]
                _add_edges(self.graph, label, *ends, weights, self.graph.tables[number], self.ceiling[own])
        return ~(self.ceiling <= 0)


@compiled
def _pick(costs: np.ndarray, labels: np.ndarray, picked: np.ndarray) -> None:
    for site in range(len(labels)):
        picked[site] = costs[index(labels[site]), site]


@compiled
def _savings(
    old: np.ndarray, new: np.ndarray, inside: np.ndarray, labels: np.ndarray, label: int, saving: np.ndarray
) -> bool:
    balance = 0
    for site in range(len(saving)):
        saving[site] = saved(old[site], new[site]) if inside[site] else 0
        balance += inside[site] * (labels[site] != label) * ((saving[site] == 0) - (saving[site] < 0))
    return balance > 0


@compiled
def _add_edges(
    graph: Graph,
    label: int,
    own_labels: np.ndarray,
    other_labels: np.ndarray,
    own_saving: np.ndarray,
    other_saving: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    ceiling: np.ndarray,
) -> None:
    """The most that one edge each can add to the sites' excess."""
    dearest, rounding = np.float32(0), np.float32(SINGLE_ROUNDING)
    for cost in table.flat:
        dearest = max(dearest, cost * (1 + rounding))
    # Unless the neighbour has the label, the two sites share the edge's cost, or part of it remains.
    shared = max(dearest / np.float32(2), dearest - graph.least_penalty)
    for site in range(len(ceiling)):
        flow = diffused(graph.diffusion * (own_saving[site] - other_saving[site]), graph.least_penalty * weights[site])
        same = own_labels[site] == other_labels[site]
        most = np.float32(dearest) if other_labels[site] == np.int32(label) else np.float32(shared)
        ceiling[site] += rounding * abs(flow) - flow if same else weights[site] * most
