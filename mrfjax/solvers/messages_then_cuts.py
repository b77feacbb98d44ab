"""The default solver for pairwise energies.

Messages settle most labels cheaply where sites have evidence of their own, but they prove nothing, and they crawl where
evidence has to travel. Cuts are the other way round. So messages run while they pay, and cuts finish and check.
"""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from mrfjax.core import loop
from mrfjax.core.loop import Iterate, Status
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import greater, least
from mrfjax.solvers import icm
from mrfjax.solvers.base import Step
from mrfjax.solvers.crossover import crossover
from mrfjax.solvers.graph_cut.expansion import is_exact
from mrfjax.solvers.graph_cut.graph_cut import GraphCut, State
from mrfjax.solvers.icm import Labels
from mrfjax.solvers.message_passing import tree_reweighted
from mrfjax.solvers.message_passing.bipartite import unsuited
from mrfjax.solvers.message_passing.tree_reweighted import TreeReweighted

# `TreeReweighted.patience`. With a metric it sets only the time at which exact cuts take over, and this is about the
# quickest on noisy images. With another table cuts can do less, and the Middlebury energies gain up to this.
_PATIENCE_WITH_A_METRIC, _PATIENCE = 5.0, 80.0


class MessagesThenCuts(GraphCut):
    """Tree-reweighted messages until few labels move, and then expansions until none gains. It takes pairwise energies.

    Where one cut is exact, or most sites have no evidence to send, it needs no messages. They belong to `init`, so
    the steps are those of `GraphCut`.
    """

    name: ClassVar = "trw-cut"

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        return unsuited(graph)

    def init(self, graph: FactorGraph, key: Array) -> State:
        if _has_metric_form(graph) and graph.num_labels <= 2:
            return super().init(graph, key)
        indifferent = least(graph.unary.__getitem__, graph.num_labels, greater) == 0
        cuts_suffice = (graph.num_labels <= 2) | (2 * jnp.sum(indifferent & graph.inside) > graph.num_sites)
        return _after_messages(graph, super().init(graph, key).labels, cuts_suffice)

    def init_from(self, graph: FactorGraph, key: Array, labels: Labels) -> State:
        if _has_metric_form(graph):
            return super().init_from(graph, key, labels)
        return _after_messages(graph, labels, jnp.bool_(True))._replace(energy=graph(labels))

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        cut = super().step(graph, state, key, index)
        if _has_metric_form(graph):
            return cut
        # An expansion that overstates some costs can miss the gain of a single site.
        labels = lax.cond(state.exact, lambda: cut.labels, lambda: icm.sweep(graph, cut.labels, icm.mode, times=2))
        energy = graph(labels)
        gained = jnp.any(labels != cut.labels) & (energy < cut.energy)
        polished = Step(cut.state._replace(labels=labels, energy=energy), labels, energy, jnp.bool_(False))
        return jax.tree.map(functools.partial(jnp.where, gained), polished, cut)


def _has_metric_form(graph: FactorGraph) -> bool:
    """Whether that is known before the values are."""
    return all(edges.potential.band == 0 or edges.potential.linear for edges in graph.edges)


def _after_messages(graph: FactorGraph, labels: Labels, cuts_suffice: Array) -> State:
    exact = is_exact(graph)
    needless = exact & cuts_suffice
    solver = TreeReweighted(bound=False, patience=jnp.where(exact, _PATIENCE_WITH_A_METRIC, _PATIENCE))

    def step(state: tree_reweighted.State, index: Array) -> tuple[tree_reweighted.State, float, Array]:
        new = solver.propose(graph, state, index)
        if not _has_metric_form(graph):
            new = new._replace(
                labels=lax.cond(exact, lambda: new.labels, lambda: crossover(graph, state.labels, new.labels))
            )
        return new, jnp.nan, loop.converged_if(solver.settled(graph, state.labels, new.labels, index))

    def pass_messages() -> Labels:
        first = solver.init(graph, None)._replace(labels=labels)
        start = Iterate.first(first, jnp.where(needless, Status.CONVERGED, Status.RUNNING))
        return loop.advance(step, start, solver.max_steps, solver.max_steps).state.labels

    found = lax.cond(needless, lambda: labels, pass_messages)
    return State(found, jnp.float32(jnp.inf), exact)
