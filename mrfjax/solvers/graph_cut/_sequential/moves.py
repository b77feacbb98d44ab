"""One expansion after another, each from the flows of its label's last, as in Fast-PD (Komodakis et al., 2008).

After a cut, no site that keeps its label has any excess. So the label's next cut starts only from the sites near those
that have changed since, and later rounds cost little. A large cut of a grid is searched in slabs at once, whose forests
then grow on together (Liu and Sun, CVPR 2010).
"""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from mrfjax.solvers.graph_cut._sequential import max_flow
from mrfjax.solvers.graph_cut._sequential.doubt import Doubt
from mrfjax.solvers.graph_cut._sequential.max_flow import FREE, NUM_REACHED, SINK, SOURCE, Forests
from mrfjax.solvers.graph_cut._sequential.network import (
    DOUBLE_ROUNDING,
    Graph,
    Network,
    arc_from,
    clear,
    compiled,
    edge_cost,
    entries,
    index,
    keep_flows,
    saved,
)

# Steps of the search between returns to Python, which hears Ctrl-C: about a tenth of a second.
_SLICE = 2**21
# Handing work to a thread takes as long as building this many sites.
_SITES_PER_THREAD = 1000
# Seams are built by one thread, and flow that must cross them waits for the joint search.
_LEAST_SLAB_TO_SEAM, _MOST_SLABS = 16, 8

_threads = ThreadPoolExecutor(_MOST_SLABS, "mrfjax-cut")


def expand(
    graph: Graph, inside: np.ndarray, labels: np.ndarray, cuts: range, pause: Callable[[], None]
) -> tuple[int, float]:
    """Expand the label `cut % K` in `labels` for each of `cuts`, until all K in a row gain nothing.

    Returns how many in a row gained nothing, and the excess that rounding may have hidden from them.
    """
    num_labels = len(graph.unary)
    cutter, doubt = _Cutter(graph, labels, len(cuts) > 1, pause), Doubt(graph, inside, labels)
    spent = 0
    for number, cut in enumerate(cuts, 1):
        label = cut % num_labels
        searches = cutter.cut(label, *doubt.sites(label, number))
        if len(cuts) == 1:
            np.putmask(labels, cutter.whole.side == SOURCE, label)
            break
        gain, size = np.sum(_at_once(_assess, [(graph, *search, label) for search in searches]), axis=0)
        gained = bool(gain > DOUBLE_ROUNDING * size or gain == np.inf)
        for search in searches:
            _move(graph, *search, label, gained, doubt.unary, doubt.changed_at, number)
        spent = 0 if gained else spent + 1
        if spent == num_labels:
            break
    return spent, sum(network.error.sum() for network, _ in cutter.searches)


class _Cutter:
    """The memory of the searches: that of all the sites first, and then each slab's."""

    def __init__(self, graph: Graph, labels: np.ndarray, keeps_flows: bool, pause: Callable[[], None]):
        self.graph, self.pause, self.whole = graph, pause, Forests.empty(len(labels))
        self.network = Network.empty(graph, labels, keeps_flows)
        self.seam = len(labels) if len(graph.starts) else max(int(graph.heads.max()), 1)
        count = min(os.cpu_count() or 1, _MOST_SLABS, len(labels) // (_LEAST_SLAB_TO_SEAM * self.seam))
        self.bounds = [len(labels) * slab // count for slab in range(count + 1)] if count > 1 else []
        slabs = (self.whole.part(*ends) for ends in itertools.pairwise(self.bounds))
        self.searches = [(self.network._replace(error=np.zeros(32)), forests) for forests in (self.whole, *slabs)]

    def cut(self, label: int, sites: np.ndarray, from_sinks: bool) -> list[tuple[Network, Forests]]:
        """Find the maximum flow from the excess of `sites`. Returns the searches that have built any."""
        joint, *slabs = self.searches
        if not slabs or len(sites) < _SITES_PER_THREAD * len(slabs):
            self._search(*joint, label, sites, from_sinks)
            return [joint]
        # With one end of each edge between slabs built, no thread writes to another's sites.
        seams = [np.arange(bound - self.seam, bound + self.seam) for bound in self.bounds[1:-1]]
        for slab, seam in zip(slabs, seams, strict=False):
            _plant(self.graph, *slab, label, seam[: self.seam], from_sinks)
        shares = np.split(sites, np.searchsorted(sites, self.bounds[1:-1]))
        _at_once(self._search, [(*slab, label, share, from_sinks) for slab, share in zip(slabs, shares, strict=True)])
        self._search(*joint, label, np.concatenate(seams), from_sinks)
        return self.searches[::-1]

    def _search(self, network: Network, forests: Forests, label: int, sites: np.ndarray, from_sinks: bool) -> None:
        _plant(self.graph, network, forests, label, sites, from_sinks)
        while not _search(self.graph, network, forests, label):
            self.pause()
        self.pause()


def _at_once(function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
    # The pool takes no more work once the main thread has ended.
    kept = 1 if threading.main_thread().is_alive() else len(calls)
    others = [_threads.submit(function, *arguments) for arguments in calls[kept:]]
    try:
        return [*(function(*arguments) for arguments in calls[:kept]), *(other.result() for other in others)]
    finally:
        # They use XLA's memory, which is freed when this call returns.
        wait(others)


@compiled
def _plant(graph: Graph, network: Network, forests: Forests, label: int, sites: np.ndarray, from_sinks: bool) -> None:
    for member in sites:
        site = index(member)
        if not network.built[site]:
            max_flow.reach(graph, network, forests, index(label), site)
        if forests.side[site] == SOURCE or (from_sinks and forests.side[site] == SINK):
            max_flow.activate(forests, site)


@compiled
def _search(graph: Graph, network: Network, forests: Forests, label: int) -> bool:
    return max_flow.search(graph, network, forests, index(label), _SLICE)


@compiled
def _assess(graph: Graph, network: Network, forests: Forests, label: int) -> tuple[float, float]:
    """Keep the flows. Returns what the source side gains by the label, and the size of the terms of that sum."""
    labels, reached = network.labels, forests.reached[: forests.counts[NUM_REACHED]]
    gain = size = 0.0
    for member in reached:
        site = index(member)
        keep_flows(graph, network, index(label), site)
        if forests.side[site] != SOURCE:
            continue
        term = saved(np.float64(graph.unary[index(labels[site]), site]), graph.unary[label, site])
        gain, size = gain + term, size + abs(term)
        for entry in entries(graph, site):
            other, arc = arc_from(graph, site, entry)
            if other < len(labels) and not (arc & 1 and forests.side[other] == SOURCE):
                edge, theirs = index(arc >> 1), label if forests.side[other] == SOURCE else labels[other]
                old = (labels[other], labels[site]) if arc & 1 else (labels[site], labels[other])
                new = (theirs, label) if arc & 1 else (label, theirs)
                term = edge_cost(graph, entry, edge, old[0], old[1]) - edge_cost(graph, entry, edge, new[0], new[1])
                gain, size = gain + term, size + abs(term)
    return gain, size


@compiled
def _move(
    graph: Graph,
    network: Network,
    forests: Forests,
    label: int,
    gained: bool,
    unary: np.ndarray,
    changed_at: np.ndarray,
    number: int,
) -> None:
    """Give the label to the source side if that `gained`, and clear the search."""
    labels = network.labels
    for member in forests.reached[: forests.counts[NUM_REACHED]]:
        site = index(member)
        if gained and forests.side[site] == SOURCE:
            labels[site], unary[site], changed_at[site] = label, graph.unary[label, site], number
            for entry in entries(graph, site):
                other = arc_from(graph, site, entry)[0]
                if other < len(labels):
                    changed_at[other] = number
        forests.side[site] = FREE
        clear(graph, network, site)
    for counter in range(len(forests.counts)):
        forests.counts[counter] = 0
