"""Hands expansions from a compiled CPU program to the sequential kernel."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mrfjax.core import host
from mrfjax.energies.graph import FORBIDDEN, FactorGraph
from mrfjax.energies.labelwise import lesser
from mrfjax.solvers.graph_cut.expansion import Outcome

MOST_EDGES = 2**30
"""The kernel numbers its arcs in 31 bits."""


def expand(graph: FactorGraph, labels: Int[Array, "*grid"], first: Array, count: Array) -> Outcome:
    """`expansion.expand`, on the host."""
    size, strides = labels.size, [math.prod(graph.shape[axis + 1 :]) for axis in range(labels.ndim)]
    steps = np.array([np.dot(edges.offset, strides) for edges in graph.edges], np.int64).clip(-size, size)
    weights = jnp.concatenate([edges.incidence.to_site(edges.weight, 0).ravel() for edges in graph.edges])
    tables = jnp.stack([edges.potential.values for edges in graph.edges])
    shapes = jax.ShapeDtypeStruct((size,), np.int32), jax.ShapeDtypeStruct((2,), np.float32)
    found, (spent, error) = jax.ffi.ffi_call("mrfjax_expand", shapes, input_output_aliases={0: 0})(
        labels.ravel().astype(jnp.int32),
        graph.unary.reshape(-1, size),
        graph.inside.ravel().astype(jnp.int8),
        lesser(weights, FORBIDDEN),
        lesser(tables, FORBIDDEN),
        steps.astype(np.int32),
        jnp.stack([first, first + count]).astype(jnp.int32),
    )
    return Outcome(found.reshape(graph.shape).astype(labels.dtype), spent.astype(jnp.int32), error)


def _kernel(*arrays: np.ndarray) -> None:
    # numba takes a third of a second to import, which a program that makes no cut is spared.
    from mrfjax.solvers.graph_cut.sequential import moves, network

    _, unary, inside, weights, tables, steps, cuts, labels, results = arrays
    numbers = np.arange(len(steps), dtype=np.int32)
    heads = np.stack([steps, -steps], 1).ravel()
    arcs = (2 * len(labels) * numbers[:, None] + np.stack([0 * steps, 1 - 2 * steps], 1)).ravel()
    parted = tables[:, ~np.eye(len(unary), dtype=bool)].min(initial=FORBIDDEN)
    plain = not tables.diagonal(0, 1, 2).any() and weights.min() >= 0
    graph = network.Graph(
        unary,
        weights,
        tables,
        steps[:0],
        heads,
        arcs,
        numbers.repeat(2),
        np.float32(1 / (len(heads) + 1)),
        np.float32(parted * plain),
    )
    results[:] = moves.expand(graph, inside, labels, range(*cuts), host.stop_if_interrupted)


host.register("mrfjax_expand", _kernel)
