"""Expansion moves in exact arithmetic, by shortest augmenting paths. Written from Kolmogorov and Zabih, 2004."""

import collections
import itertools
from fractions import Fraction

import numpy as np

HARD = Fraction(10) ** 40


def number(value):
    return HARD if value == np.inf else Fraction(float(value))


class Energy:
    """`unary` is (N, K), and `edges` lists (first site, second site, weight, table)."""

    def __init__(self, unary, edges):
        self.unary = [list(map(number, costs)) for costs in unary]
        self.edges = [
            (p, q, [[min(number(w) * number(t), HARD) for t in row] for row in table]) for p, q, w, table in edges
        ]
        self.floor = sum(map(min, self.unary)) + sum(min(map(min, table)) for *_, table in self.edges)

    def __call__(self, labels):
        pairs = sum(table[labels[p]][labels[q]] for p, q, table in self.edges)
        return pairs + sum(costs[label] for costs, label in zip(self.unary, labels, strict=True))

    def expanded(self, labels, label):
        capacity = collections.defaultdict(lambda: collections.defaultdict(Fraction))
        slopes = [costs[label] - costs[old] for costs, old in zip(self.unary, labels, strict=True)]
        for p, q, table in self.edges:
            (neither, second), (first, both) = ((table[a][labels[q]], table[a][label]) for a in (labels[p], label))
            slopes[p] += first - neither
            slopes[q] += both - first
            capacity[p][q] += max(first + second - neither - both, 0)
        for site, slope in enumerate(slopes):
            capacity["source" if slope > 0 else site][site if slope > 0 else "sink"] += abs(slope)
        while "sink" in (parents := _reachable(capacity)):
            path = ["sink"]
            while path[-1] != "source":
                path.append(parents[path[-1]])
            amount = min(capacity[tail][head] for head, tail in itertools.pairwise(path))
            for head, tail in itertools.pairwise(path):
                capacity[tail][head] -= amount
                capacity[head][tail] += amount
        return [old if site in parents else label for site, old in enumerate(labels)]

    def best_gain(self, labels):
        """What the best expansion takes off the energy, as a share of its part above the least costs."""
        now = self(labels)
        best = min(self(self.expanded(labels, label)) for label in range(len(self.unary[0])))
        return float((now - best) / (now - self.floor)) if best < now else 0.0


def _reachable(capacity):
    parents, queue = {"source": None}, collections.deque(["source"])
    while queue:
        tail = queue.popleft()
        for head, left in capacity[tail].items():
            if left > 0 and head not in parents:
                parents[head] = tail
                queue.append(head)
    return parents


def of_grid(unary, weights, table, mask):
    """The energy of a grid with a weight array for each axis. Sites outside the mask cost nothing."""
    sites, edges = np.arange(mask.size).reshape(mask.shape), []
    for step, weight in zip(np.eye(mask.ndim, dtype=int), weights, strict=True):
        for first in np.ndindex(weight.shape):
            if mask[first] and mask[second := tuple(first + step)]:
                edges.append((sites[first], sites[second], weight[first], table))
    return Energy(np.where(mask[..., None], unary, 0).reshape(mask.size, -1), edges)
