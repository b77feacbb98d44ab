"""What each label would cost at a site, given the labels or the distributions around it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, trailing
from mrfjax.core.xla import fold, unfused
from mrfjax.energies.colouring import colouring
from mrfjax.energies.factors import FORBIDDEN, Edges, Factor, Table, weighted
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import for_each_label, lesser


def _bounded(costs: Array) -> Array:
    """In this order, `lesser` keeps a NaN, which a loss has to show."""
    return lesser(jnp.float32(FORBIDDEN), costs)


def conditional_costs(
    graph: FactorGraph, labels: Int[Array, "*grid"], chosen: Bool[Array, "*grid"] | None = None
) -> Float[Array, "K *grid"]:
    """The sum of the terms that hold each site, for each label that it might take.

    `chosen` marks sites that share no clique. The result then holds only at those, and may come much sooner.
    """
    each_label = trailing(jnp.arange(graph.num_labels, dtype=labels.dtype), labels.ndim + 1)
    costs = graph.unary + graph.dense_costs(graph.one_hot(labels)) if graph.dense else graph.unary
    if graph.listed:
        return sum((_listed_costs(factor, labels, each_label.ravel()) for factor in graph.factors), costs)

    reach = graph.reach
    # Slices of padded arrays vectorise, and shifts do not.
    padded, *weights = unfused(lambda: [grid.pad(a, reach, reach) for a in (labels, *(e.weight for e in graph.edges))])

    def add(costs: Array, end: tuple[Array, Offset, tuple[Offset, Array, Table]]) -> Array:
        weights, site, (offset, _, table) = end
        weight = for_each_label(grid.box(weights, np.subtract(reach, site), graph.shape), len(costs))
        theirs = grid.box(padded, np.add(reach, offset), graph.shape)
        return costs + _bounded(weighted(weight, table(each_label, theirs[None])))

    ends = [
        (weight, *end)
        for edges, weight in zip(graph.edges, weights, strict=True)
        for end in zip(edges.sites, edges.ends(), strict=True)
    ]
    costs = fold(add, ends, costs)
    cliques = [factor for factor in graph.factors if not isinstance(factor, Edges)]
    if not cliques:
        return costs

    def of_cliques(chosen: Array) -> Array:
        trials = jax.vmap(lambda label: jnp.where(chosen, label, labels))(each_label.ravel())
        return jnp.where(chosen[None], jax.vmap(lambda trial: _clique_costs(graph, cliques, trial))(trials), 0)

    if chosen is not None:
        return costs + of_cliques(chosen)
    colours, count = colouring(graph)
    return lax.fori_loop(0, count, lambda colour, costs: costs + of_cliques(colours == colour), costs)


def _listed_costs(factor: Factor, labels: Int[Array, " N"], each_label: Int[Array, " K"]) -> Float[Array, "K N"]:
    held = [jnp.broadcast_to(own[:, None], (len(own), len(each_label))) for own in factor.incidence.at_sites(labels)]
    trial = jnp.broadcast_to(each_label, held[0].shape)
    parts = (
        factor.incidence.to_site(_bounded(factor.costs_of([*held[:place], trial, *held[place + 1 :]])), place)
        for place in range(len(held))
    )
    return functools.reduce(jnp.add, parts).T


def _clique_costs(graph: FactorGraph, cliques: list[Factor], labels: Array) -> Float[Array, "*grid"]:
    """For each site, the cost of all the cliques that hold it."""
    padded = unfused(lambda: grid.pad(labels, [0] * labels.ndim, graph.reach))
    total = jnp.zeros(graph.shape, jnp.float32)
    for factor in cliques:
        costs = unfused(lambda factor: _bounded(factor.costs(padded)), factor)
        total = fold(functools.partial(_add_from, costs), factor.sites, total)
    return total


def _add_from(costs: Array, total: Array, site: Offset) -> Array:
    return total + grid.shift(costs, [-step for step in site])


def expected_costs(graph: FactorGraph, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    """`conditional_costs`, averaged over neighbours that draw their labels independently. Pairs only.

    A Potts factor's weight may be one number, which saves reading an array of them. Where the probabilities are 0
    outside the mask, that is right up to a constant at each site.
    """

    def of_edges(theirs: Array, weight: Array, table: Table) -> Array:
        weight, values = _bounded(weight), _bounded(table.values)
        if table.band == 0:
            return trailing(for_each_label(_bounded(weight * values[0, -1]), len(theirs)), theirs.ndim) * (1 - theirs)
        return _bounded(for_each_label(weight, len(theirs)) * mean_entry(values, theirs))

    costs = graph.unary + graph.dense_costs(probabilities) if graph.dense else graph.unary
    return add_from_neighbours(graph, probabilities, of_edges, costs)


def mean_entry(table: Float[Array, "K K *edges"], theirs: Float[Array, "K *edges"]) -> Float[Array, "K *edges"]:
    """Each row of a table, averaged over the other end's distribution."""
    return (table * theirs[None]).sum(1) if table.ndim > 2 else jnp.tensordot(table, theirs, 1, precision="highest")


def add_from_neighbours(
    graph: FactorGraph, probabilities: Array, of_edges: Callable[[Array, Array, Table], Array], costs: Array
) -> Float[Array, "K *grid"]:
    """Add to each site's costs, for each of its edges, `of_edges(the other end's probabilities, weight, table)`."""

    def add_shifted(costs: Array, end: tuple[Offset, Array, Table]) -> Array:
        return costs + of_edges(grid.shift(probabilities, (0, *end[0])), *end[1:])

    def add_listed(costs: Array, edges: Edges) -> Array:
        for place, table in enumerate((edges.potential, edges.potential.transposed())):
            theirs = edges.incidence.at_site(probabilities, 1 - place, lead=1)
            costs += edges.incidence.to_site(of_edges(theirs, edges.weight, table), place, lead=1)
        return costs

    if graph.listed:
        return functools.reduce(add_listed, graph.edges, costs)
    return fold(add_shifted, [end for edges in graph.edges for end in edges.ends()], costs)
