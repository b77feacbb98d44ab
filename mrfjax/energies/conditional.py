"""What each label would cost at a site, given the labels or the distributions around it."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax import grid
from mrfjax.energies.graph import Edges, Factor, FactorGraph, Table, trailing, weighted
from mrfjax.fusion import fold

FORBIDDEN = 1e30
"""Stands in for a clique's infinite cost, so that a site can still prefer to break fewer constraints."""


def colouring(graph: FactorGraph) -> tuple[Int[Array, "*grid"], int]:
    """A colour for each site, such that sites of one colour share no clique, and the number of colours."""
    return grid.colouring(graph.shape, [factor.sites for factor in graph.factors])


def conditional_costs(
    graph: FactorGraph, labels: Int[Array, "*grid"], chosen: Bool[Array, "*grid"] | None = None
) -> Float[Array, "K *grid"]:
    """The sum of the terms that hold each site, for each label that it might take.

    `chosen` marks sites that share no clique. The result then holds only at those, and may come much sooner.
    """
    each_label = trailing(jnp.arange(graph.num_labels, dtype=labels.dtype), labels.ndim + 1)

    def add(costs: Array, end: tuple[grid.Offset, Array, Table]) -> Array:
        offset, weight, table = end
        cost = weighted(weight[None], table(each_label, grid.shift(labels, offset)[None]))
        return costs + jnp.minimum(cost, FORBIDDEN)

    costs = fold(add, [end for edges in graph.edges for end in edges.ends()], graph.unary)
    cliques = [factor for factor in graph.factors if not isinstance(factor, Edges)]
    if not cliques:
        return costs

    def of_cliques(chosen: Array) -> Array:
        def of_label(label: Array) -> Array:
            return _clique_costs(graph, cliques, jnp.where(chosen, label, labels))

        return jnp.where(chosen[None], lax.map(of_label, each_label.ravel()), 0)

    if chosen is not None:
        return costs + of_cliques(chosen)
    colours, count = colouring(graph)
    return lax.fori_loop(0, count, lambda colour, costs: costs + of_cliques(colours == colour), costs)


def _clique_costs(graph: FactorGraph, cliques: list[Factor], labels: Array) -> Float[Array, "*grid"]:
    """For each site, the cost of all the cliques that hold it."""
    padded = grid.pad(labels, [0] * labels.ndim, graph.reach)
    total = jnp.zeros(graph.shape, jnp.float32)
    for factor in cliques:
        costs = jnp.minimum(factor.costs(padded), FORBIDDEN)
        total += sum(grid.shift(costs, [-step for step in site]) for site in factor.sites)
    return total


def expected_costs(graph: FactorGraph, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    """`conditional_costs`, averaged over neighbours that draw their labels independently. Pairs only."""

    def add(costs: Array, end: tuple[grid.Offset, Array, Table]) -> Array:
        offset, weight, table = end
        theirs = grid.shift(probabilities, (0, *offset))
        if table.band == 0:
            mean = jnp.minimum(table.values[0, -1], FORBIDDEN) * (1 - theirs)
        else:
            mean = jnp.tensordot(jnp.minimum(table.values, FORBIDDEN), theirs, 1, precision="highest")
        return costs + jnp.minimum(jnp.minimum(weight, FORBIDDEN)[None] * mean, FORBIDDEN)

    return fold(add, [end for edges in graph.edges for end in edges.ends()], graph.unary)
