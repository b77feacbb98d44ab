"""Mean field for an energy that forbids some pairs of labels.

The expected cost of such a pair is infinite wherever it has any probability, which leaves nothing to differentiate.
So only the finite costs are averaged. A constraint costs `-log` of the chance that the neighbour meets it, which is
the form of its message in belief propagation.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from mrfjax.core.xla import any_in_batch
from mrfjax.energies.conditional import add_from_neighbours, mean_entry
from mrfjax.energies.factors import Edges, Table
from mrfjax.energies.graph import DenseTerm, FactorGraph

# About the square root of the least float32: its inverse, which the gradient holds, cannot overflow.
_LEAST_CHANCE = 1e-19


def constraints_apart(graph: FactorGraph) -> FactorGraph:
    """The graph with finite edges, and a term for the pairs that they forbade."""
    if not graph.edges:
        return graph
    arrays = [array for edges in graph.edges for array in (edges.weight, edges.potential.values)]
    present = any_in_batch(jnp.array([(array == jnp.inf).any() for array in arrays]).any())
    term = _Constraints(lax.stop_gradient(graph), present)
    return dataclasses.replace(graph, factors=tuple(map(_finite, graph.edges)), dense=(*graph.dense, term))


def _finite(edges: Edges) -> Edges:
    """Edges on which a forbidden pair costs as much as the dearest other."""
    values = edges.potential.values
    dearest = jnp.max(values, (0, 1), keepdims=True, where=values != jnp.inf, initial=0)
    table = edges.potential.with_values(jnp.where(values == jnp.inf, dearest, values))
    return Edges(edges.incidence, jnp.where(edges.weight == jnp.inf, 0, edges.weight), table)


class _Constraints(DenseTerm):
    graph: FactorGraph
    present: Bool[Array, ""]

    def expected_costs(self, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        def of_edges(theirs: Array, weight: Array, table: Table) -> Array:
            # Each table's least entry is 0, and an infinite weight allows no other.
            free, finite = (mean_entry(jnp.float32(ok), theirs) for ok in (table.values == 0, table.values < jnp.inf))
            chance = jnp.where(weight[None] == jnp.inf, free, jnp.where(weight[None] > 0, finite, 1))
            return -jnp.log(chance + _LEAST_CHANCE)

        # If this kept anything for the gradient, the usual branch would have to fill its place with zeros.
        @jax.checkpoint
        def costs(probabilities: Array) -> Array:
            return add_from_neighbours(self.graph, probabilities, of_edges, jnp.zeros_like(probabilities))

        return lax.cond(self.present, costs, jnp.zeros_like, probabilities)
