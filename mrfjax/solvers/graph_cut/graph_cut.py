"""Graph cuts: exact for two labels, and alpha-expansion (Boykov, Veksler and Zabih, 2001) for more."""

import math
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import devices, grid
from mrfjax.core.xla import round_up, unfused
from mrfjax.energies.conditional import FORBIDDEN
from mrfjax.energies.graph import Edges, FactorGraph, Table, weighted
from mrfjax.energies.labelwise import pick
from mrfjax.solvers.base import Findings, Scope, Solver, Step, static
from mrfjax.solvers.graph_cut.push_relabel import Network, sink_side


class State(NamedTuple):
    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    spent: Int[Array, ""]
    """How many labels in a row have nothing more to gain."""


class GraphCut(Solver):
    """Let one label after another take over whichever sites lower the energy most. A step is one cut.

    With two labels and a submodular table, one cut finds the minimum, which is then also the `lower_bound`.
    With more, each table must be a metric.
    """

    max_steps: int = static(5000)

    name: ClassVar = "graph-cut"
    scope: ClassVar = Scope.PAIRWISE

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        kind = "submodular" if graph.num_labels == 2 else "a metric"
        message = f"GraphCut needs each edge's weighted table to be {kind}; TreeReweighted takes any table"
        return {message: jnp.any(jnp.array([_resists_cuts(edges) for edges in graph.edges], bool))}

    def init(self, graph: FactorGraph, key: Array) -> State:
        labels = graph.favourites()
        return State(labels * (graph.num_labels > 2), jnp.float32(jnp.inf), jnp.int32(0))

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        label = ((index + (graph.num_labels == 2)) % graph.num_labels).astype(state.labels.dtype)
        labels = jnp.where(_expansion(graph, state.labels, label), label, state.labels)
        energy = graph(labels)
        # A move that seems to gain only through rounding must not keep the loop alive.
        gained = jnp.any(labels != state.labels) & (energy <= state.energy)
        spent = jnp.where(gained & ((energy < state.energy) | jnp.isinf(energy)), 1, state.spent + 1)
        return Step(State(labels, energy, spent), labels, energy, (spent >= graph.num_labels) | (graph.num_labels <= 2))

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        return Findings(lower_bound=state.energy) if graph.num_labels <= 2 else Findings()


def _resists_cuts(edges: Edges) -> Bool[Array, ""]:
    """Whether some expansion would need a negative capacity on these edges."""
    table = jnp.minimum(edges.potential.values, FORBIDDEN)
    if edges.potential.band == 0:
        return (edges.weight.min() < 0) & (table.max() > 0)

    def signs(label: Array) -> Array:
        apart, together = table[:, label, None] + table[None, label], table + table[label, label]
        rounding = 1e-6 * (jnp.abs(apart) + jnp.abs(together))
        return jnp.array([jnp.any(apart - together < -rounding), jnp.any(apart - together > rounding)])

    negative, positive = lax.map(signs, jnp.arange(len(table))).any(0)
    return (negative & (edges.weight.max() > 0)) | (positive & (edges.weight.min() < 0))


def _expansion(graph: FactorGraph, labels: Array, label: Array) -> Bool[Array, "*grid"]:
    """The sites that take `label` in the best move: the sink side of a cut."""
    rows = devices.even(len(labels), graph.mesh)
    size = rows * math.prod(graph.shape[1:])

    def flat(array: Array) -> Array:
        return grid.pad(grid.pad(array, [0], [rows - len(labels)]).ravel(), [0], [round_up(size) - size])

    excess = jnp.minimum(graph.unary[label], FORBIDDEN) - jnp.minimum(pick(graph.unary, labels), FORBIDDEN)
    steps, forward, backward = [], [], []
    for edges in graph.edges:
        offset, weight, table = edges.ends()[0]

        def terms(offset: grid.Offset = offset, weight: Array = weight, table: Table = table) -> tuple[Array, ...]:
            neither, second, first, both = (
                jnp.minimum(weighted(weight, table(mine, theirs)), FORBIDDEN)
                for mine in (labels, label)
                for theirs in (grid.shift(labels, offset), label)
            )
            # Of the ways to split the edge's costs, this one leaves the least to flow along it.
            mine = jnp.clip((both - neither) / 2, both - second, first - neither)
            return mine, both - neither - mine, second - both + mine, first - neither - mine

        mine, theirs, ahead, back = unfused(terms)
        excess += mine + grid.shift(theirs, [-step for step in offset])
        steps.append(sum(step * math.prod(graph.shape[axis + 1 :]) for axis, step in enumerate(offset)))
        forward.append(flat(jnp.maximum(ahead, 0)))
        backward.append(flat(jnp.maximum(back, 0)))
    network = Network(flat(excess), tuple(forward), tuple(backward))
    return sink_side(network, tuple(steps))[:size].reshape(rows, *graph.shape[1:])[: len(labels)]
