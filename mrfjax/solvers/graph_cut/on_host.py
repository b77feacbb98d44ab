"""Hands expansions from a compiled CPU program to the sequential kernel."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mrfjax.core import host
from mrfjax.energies.graph import FactorGraph
from mrfjax.solvers.graph_cut.expansion import Outcome

MOST_EDGES = 2**30
"""The kernel numbers its arcs in 31 bits."""


def expand(graph: FactorGraph, labels: Int[Array, "*grid"], first: Array, count: Array) -> Outcome:
    """`expansion.expand`, on the host."""
    size = labels.size
    tables = jnp.concatenate([jnp.moveaxis(jnp.atleast_3d(edges.potential.values), 2, 0) for edges in graph.edges])
    ends, weights = _listed(graph) if graph.listed else _on_grid(graph)
    shapes = jax.ShapeDtypeStruct((size,), np.int32), jax.ShapeDtypeStruct((2,), np.float32)
    found, (spent, error) = host.call(
        "mrfjax_expand",
        shapes,
        labels.ravel().astype(jnp.int32),
        graph.unary.reshape(-1, size),
        graph.inside.ravel().astype(jnp.int8),
        jnp.concatenate(weights),
        tables,
        ends.astype(np.int32),
        jnp.stack([first, first + count]).astype(jnp.int32),
    )
    return Outcome(found.reshape(graph.shape).astype(labels.dtype), spent.astype(jnp.int32), error)


def _on_grid(graph: FactorGraph) -> tuple[np.ndarray, list[Array]]:
    """The distance between the ends of each set of edges in a flat array, and the weights at their first sites."""
    size, strides = math.prod(graph.shape), [math.prod(graph.shape[axis + 1 :]) for axis in range(len(graph.shape))]
    steps = np.array([np.dot(edges.offset, strides) for edges in graph.edges]).clip(-size, size)
    return steps, [edges.incidence.to_site(edges.weight, 0).ravel() for edges in graph.edges]


def _listed(graph: FactorGraph) -> tuple[Array, list[Array]]:
    """A column for each edge, with its sites and the number of its table, and the weights."""
    # Read through the incidence, which clips them, the sites are in range even in a member of a batch that is invalid.
    sites, columns, first = jnp.arange(graph.inside.size, dtype=jnp.int32), [], 0
    for edges in graph.edges:
        count = math.prod(edges.potential.values.shape[2:])
        numbers = jnp.broadcast_to(first + jnp.arange(count, dtype=jnp.int32), edges.weight.shape)
        columns.append(jnp.stack([*edges.incidence.at_sites(sites), numbers]))
        first += count
    return jnp.concatenate(columns, axis=1), [edges.weight for edges in graph.edges]


def _kernel(*arrays: np.ndarray) -> None:
    # numba takes a third of a second to import, which a program that makes no cut is spared.
    from mrfjax.solvers.graph_cut._sequential import moves, network

    _, unary, inside, weights, tables, ends, cuts, labels, results = arrays
    graph = network.Graph.of(unary, weights, tables, ends)
    results[:] = moves.expand(graph, inside, labels, range(*cuts), host.stop_if_interrupted)


host.register("mrfjax_expand", _kernel)
