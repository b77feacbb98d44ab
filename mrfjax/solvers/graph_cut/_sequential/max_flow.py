"""The maximum flow of Boykov and Kolmogorov (IEEE PAMI 26(9), 2004).

A forest grows from the sites with an excess, and another from those with a deficit. Where they touch, flow runs from
root to root. Sites that a saturated arc cuts off are orphans, and look for a new parent. When the source's forest can
grow no more, it is the smallest source side of a minimum cut.

The paper lets an orphan walk to the root from each candidate, to be sure that it is no descendant. Here each site has a
rank that is never below its parent's, so the walk ends at the first rank below the orphan's. That halves the time on
seeded images, whose trees are deep.
"""

from typing import NamedTuple

import numpy as np

from mrfjax.solvers.graph_cut._sequential.network import (
    Graph,
    Network,
    arc_from,
    build,
    entries,
    index,
    inlined,
    lesser,
)

SOURCE, FREE, SINK = 1, 0, -1
_ROOT, _ORPHAN = -1, -2
# A site with more neighbours is a hub. Looking at them all for each path would take the square of their number.
_HUB = 32
# Places in `Forests.counts`. The active sites and the orphans wait in rings.
FIRST_ACTIVE, END_ACTIVE, FIRST_ORPHAN, END_ORPHAN, NUM_REACHED = range(5)


class Forests(NamedTuple):
    """The search among the `size` sites from `first` on. Searches of other sites can share its arrays over sites."""

    side: np.ndarray
    parent: np.ndarray
    parent_arc: np.ndarray
    """It points the way that flow runs."""
    rank: np.ndarray
    queued: np.ndarray
    bookmark: np.ndarray
    """For a hub, the entry that it last looked at."""
    first: int
    size: int
    active: np.ndarray
    orphans: np.ndarray
    path: np.ndarray
    reached: np.ndarray
    """The sites that this search has built."""
    counts: np.ndarray

    @staticmethod
    def empty(num_sites: int) -> "Forests":
        side, rank, queued = np.zeros(num_sites, np.int8), np.empty(num_sites, np.float32), np.zeros(num_sites, bool)
        parent, parent_arc = np.empty((2, num_sites), np.int32)
        return Forests(
            side, parent, parent_arc, rank, queued, np.zeros(num_sites, np.int32), 0, num_sites, *_lists(num_sites)
        )

    def part(self, first: int, end: int) -> "Forests":
        return Forests(*self[:6], first, end - first, *_lists(end - first))


def _lists(size: int) -> tuple[np.ndarray, ...]:
    # The counts of two threads must not share a line of the cache.
    return *np.empty((4, size + 1), np.int32), np.zeros(32, np.int64)


@inlined
def _holds(forests: Forests, site: int) -> bool:
    return index(site - forests.first) < forests.size


@inlined
def _advance(forests: Forests, counter: int) -> int:
    """A ring's place, which then moves on."""
    place = forests.counts[counter]
    forests.counts[counter] = place + 1 if place < forests.size else 0
    return index(place)


@inlined
def _turn(forests: Forests, site: int, own: range, step: int) -> int:
    """One of the site's `own` entries. A hub goes round them from its bookmark, which follows."""
    if own.stop - own.start <= _HUB:
        return step
    if step > own.start:
        forests.bookmark[site] = (forests.bookmark[site] + 1) % (own.stop - own.start)
    return own.start + forests.bookmark[site]


@inlined
def activate(forests: Forests, site: int) -> None:
    if not forests.queued[site]:
        forests.queued[site], forests.active[_advance(forests, END_ACTIVE)] = True, site


@inlined
def _orphan(forests: Forests, site: int) -> None:
    forests.parent[site], forests.orphans[_advance(forests, END_ORPHAN)] = _ORPHAN, site


@inlined
def reach(graph: Graph, network: Network, forests: Forests, label: int, site: int) -> None:
    """Build a site. With an excess or a deficit it is a root."""
    excess = build(graph, network, label, site)
    forests.side[site], forests.parent[site], forests.rank[site] = (excess > 0) - (excess < 0), _ROOT, 0
    forests.reached[_advance(forests, NUM_REACHED)] = site
    if excess > 0:
        activate(forests, site)


@inlined
def search(graph: Graph, network: Network, forests: Forests, label: int, work: int) -> bool:
    """Go on for about `work` steps, and say whether the flow is at its maximum."""
    counts = forests.counts
    while counts[FIRST_ACTIVE] != counts[END_ACTIVE] and work > 0:
        site = index(forests.active[index(counts[FIRST_ACTIVE])])
        other, arc = _grow(graph, network, forests, label, site)
        work -= 1
        if other == site:
            forests.queued[site] = False
            _advance(forests, FIRST_ACTIVE)
            continue
        counts[FIRST_ORPHAN] = counts[END_ORPHAN] = 0
        work -= _augment(network, forests, site, other, arc)
        while counts[FIRST_ORPHAN] != counts[END_ORPHAN]:
            _adopt(graph, network, forests, index(forests.orphans[_advance(forests, FIRST_ORPHAN)]))
            work -= 1
    return counts[FIRST_ACTIVE] == counts[END_ACTIVE]


@inlined
def _grow(graph: Graph, network: Network, forests: Forests, label: int, site: int) -> tuple[int, int]:
    """Take in free neighbours. Returns one from the other forest and the arc between them, or else the site itself."""
    side = forests.side[site]
    if side != FREE:
        around = entries(graph, site)
        for step in around:
            other, arc = arc_from(graph, site, _turn(forests, site, around, step))
            arc = index(arc ^ (side == SINK))
            if not _holds(forests, other) or forests.side[other] == side or network.residual[arc] <= 0:
                continue
            if not network.built[other]:
                reach(graph, network, forests, label, other)
            if forests.side[other] == -side:
                return other, arc
            if forests.side[other] == FREE:
                forests.side[other], forests.parent[other], forests.parent_arc[other] = side, site, arc
                forests.rank[other] = forests.rank[site] + 1
                activate(forests, other)
    return site, index(0)


@inlined
def _augment(network: Network, forests: Forests, site: int, other: int, arc: int) -> int:
    """Send all that fits along the path through an arc, and return the path's length."""
    residual, parent, parent_arc, path = network.residual, forests.parent, forests.parent_arc, forests.path
    amount, length = residual[arc], 0
    # Walking both halves of the path at once hides the wait for each parent.
    while parent[site] >= 0 and parent[other] >= 0:
        path[index(length)], path[index(length + 1)] = site, other
        amount = lesser(amount, lesser(residual[index(parent_arc[site])], residual[index(parent_arc[other])]))
        site, other, length = index(parent[site]), index(parent[other]), length + 2
    if parent[other] >= 0:
        site, other = other, site
    while parent[site] >= 0:
        path[index(length)] = site
        amount = lesser(amount, residual[index(parent_arc[site])])
        site, length = index(parent[site]), length + 1
    amount = lesser(amount, lesser(abs(network.excess[site]), abs(network.excess[other])))

    residual[arc] -= amount
    residual[index(arc ^ 1)] += amount
    for root in (site, other):
        network.excess[root] -= amount * forests.side[root]
        if network.excess[root] == 0:
            _orphan(forests, root)
    for place in range(length - 1, -1, -1):
        site = index(path[index(place)])
        arc = index(parent_arc[site])
        residual[index(arc ^ 1)] += amount
        residual[arc] -= amount
        if residual[arc] <= 0:
            _orphan(forests, site)
    return length


@inlined
def _adopt(graph: Graph, network: Network, forests: Forests, site: int) -> None:
    """Hang an orphan from the neighbour of least rank that does not hang from it, or else set it free."""
    parent, rank, side = forests.parent, forests.rank, forests.side[site]
    own, least, chosen, climb, above = rank[site], np.float32(np.inf), site, 0, np.float32(0)
    around = entries(graph, site)
    for step in around:
        if step >= around.start + _HUB and chosen != site:
            break
        other, arc = arc_from(graph, site, _turn(forests, site, around, step))
        arc = index(arc ^ (side == SOURCE))
        if _holds(forests, other) and forests.side[other] == side and network.residual[arc] > 0 and rank[other] < least:
            ancestor, length = other, 0
            while rank[ancestor] >= own and parent[ancestor] >= 0:
                ancestor, length = index(parent[ancestor]), length + 1
            if parent[ancestor] != _ORPHAN:
                chosen, forests.parent_arc[site], least, climb, above = other, arc, rank[other], length, rank[ancestor]
    if chosen != site:
        # The ancestors that outrank the orphan move down, evenly, to lie between it and the rest.
        parent[site], drop = chosen, (own - above) / np.float32(climb + 1)
        for _ in range(climb):
            own -= drop
            rank[chosen], chosen = max(own, above), index(parent[chosen])
        return
    forests.side[site] = FREE
    for entry in entries(graph, site):
        other, arc = arc_from(graph, site, entry)
        if _holds(forests, other) and forests.side[other] == side:
            if network.residual[index(arc ^ (side == SOURCE))] > 0:
                activate(forests, other)
            if parent[other] == site:
                _orphan(forests, other)
