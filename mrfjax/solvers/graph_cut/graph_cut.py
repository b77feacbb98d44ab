"""Graph cuts: exact for two labels, and alpha-expansion (Boykov, Veksler and Zabih, 2001) for more."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import xla
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import label_dtype
from mrfjax.solvers.base import Findings, Scope, Solver, Step, static
from mrfjax.solvers.graph_cut import expansion, on_host

# Nearly every energy is finished in this many rounds. A further step starts again with no flows.
_ROUNDS_PER_STEP = 10
# The share of the energy that rounding may hide from a round which is to count as proof.
_TOLERANCE = 1e-5


class State(NamedTuple):
    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    exact: Bool[Array, ""]
    """`expansion.is_exact`, which is too costly to find again in each step."""

    def one_cut(self, graph: FactorGraph) -> Bool[Array, ""]:
        """Whether a single cut finds the minimum."""
        return self.exact & (graph.num_labels <= 2)


class GraphCut(Solver):
    """Let one label after another take over whichever sites lower the energy most, until none can.

    With two labels and a submodular table, one cut finds the minimum, which is then also the `lower_bound`.
    With more, each table must be a metric. A step is up to ten rounds of all the labels.
    """

    max_steps: int = static(100)

    name: ClassVar = "graph-cut"
    scope: ClassVar = Scope.PAIRWISE

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        kind = "submodular" if graph.num_labels == 2 else "a metric"
        message = f"GraphCut needs each edge's weighted table to be {kind}; TreeReweighted takes any table"
        return {message: ~expansion.is_exact(graph)}

    def init(self, graph: FactorGraph, key: Array) -> State:
        # Expansion has many minima. Its authors' code, gco, starts from zeros too, and so mostly ends in the same one.
        return State(jnp.zeros(graph.shape, label_dtype(graph.num_labels)), jnp.float32(jnp.inf), jnp.bool_(True))

    def init_from(self, graph: FactorGraph, key: Array, labels: Int[Array, "*grid"]) -> State:
        return State(labels, graph(labels), jnp.bool_(True))

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        # From all zeros, the expansion of label 1 reaches every labelling of two labels.
        one_cut = state.one_cut(graph)
        old = jnp.where(one_cut, 0, state.labels)
        count = jnp.where(one_cut, 1, _ROUNDS_PER_STEP * graph.num_labels)
        arguments = graph, old, one_cut.astype(jnp.int32), count
        if graph.mesh is None and 0 < sum(edges.weight.size for edges in graph.edges) < on_host.MOST_EDGES:
            labels, spent, error = xla.by_back_end(on_host.expand, expansion.expand, *arguments)
        else:
            labels, spent, error = expansion.expand(*arguments)

        costs = graph.bounded_costs(labels)
        # A gain that is too small for a float32 total must not look like a loss.
        energy = jnp.minimum(graph.total(costs), state.energy)
        # Rounding matters only after a move, as the first round uses no stored flows.
        settled, moved = spent >= graph.num_labels, jnp.any(labels != old) & ~one_cut
        precise = lax.cond(moved, lambda: error <= _TOLERANCE * graph.scale(costs), lambda: jnp.bool_(True))
        converged = one_cut | (settled & precise)
        return Step(State(labels, energy, state.exact), labels, energy, converged)

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        return Findings(lower_bound=jnp.where(state.one_cut(graph), state.energy, -jnp.inf))
