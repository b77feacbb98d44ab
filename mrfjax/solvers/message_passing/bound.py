"""A lower bound on a pairwise energy, from any messages at all (Wainwright, Jaakkola and Willsky, 2005).

The edges of one offset form chains. Messages say how to share each site's unary cost between the chains
through it, and the chains' exact minima add up to no more than the minimum of the whole. Listed edges are each a
chain of their own.
"""

import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from mrfjax.core import devices, grid
from mrfjax.energies.factors import Edges, Table
from mrfjax.energies.graph import FactorGraph
from mrfjax.solvers.message_passing.bipartite import LEFT, RIGHT, Bipartite, Messages
from mrfjax.solvers.message_passing.cover import Cover
from mrfjax.solvers.message_passing.lattice import Lattice
from mrfjax.solvers.message_passing.messages import min_sum

# Finite, even when a weight and a table entry of this size are multiplied.
_HARD = 1e18
# The bound gives up this share of each term, which is more than float32 loses in it and in an energy's sum.
_ROUNDING = 2e-6


def lower_bound(graph: FactorGraph, sides: Bipartite, to_left: Messages, to_right: Messages) -> Float[Array, ""]:
    if not graph.edges:
        return jnp.float32(0)
    if isinstance(sides, Cover):
        return _edge_minima(graph, sides, to_left)
    assert isinstance(sides, Lattice)
    left, right = sides.arrivals(to_left, LEFT), sides.arrivals(to_right, RIGHT)
    along = [
        sides.unit * sides.merge(left[link] + left[link + 1], right[link] + right[link + 1])
        for link in range(0, len(left), 2)
    ]
    share = (graph.unary + sum(along)) / len(along)
    return jnp.sum(
        jnp.array(
            [_chain_minima(share - own, edges, graph.mesh) for own, edges in zip(along, graph.edges, strict=True)]
        )
    )


def _edge_minima(graph: FactorGraph, cover: Cover, messages: Messages) -> Float[Array, ""]:
    """Each edge takes an equal share of its sites' beliefs, less what it sent them. A lone site adds nothing."""
    arrived = sum(cover.deliver(message, link, LEFT) for message, link in zip(messages, cover.links, strict=True))
    share, bound = (graph.unary + cover.unit * arrived) / jnp.maximum(cover.degrees, 1), jnp.float32(0)
    for number, edges in enumerate(graph.edges):
        first, second = (
            edges.incidence.at_site(share, place, lead=1) - cover.unit * messages[2 * number + place]
            for place in (0, 1)
        )
        floor = first.min(0, keepdims=True)
        sent = min_sum((first - floor).__getitem__, *_finite(edges.weight, edges.potential))
        bound += _lowered_sum(floor) + _lowered_sum((sent + second).min(0))
    return bound


def _finite(weight: Array, table: Table) -> tuple[Array, Table]:
    """Lowering a cost keeps the bound valid, and finite ones never make zero times infinity."""
    return jnp.minimum(weight, _HARD), table.with_values(jnp.minimum(table.values, _HARD))


def _lowered_sum(terms: Array) -> Float[Array, ""]:
    return terms.sum() - _ROUNDING * jnp.abs(terms).sum()


def _chain_minima(costs: Float[Array, "K *grid"], edges: Edges, mesh: Mesh | None) -> Float[Array, ""]:
    """Dynamic programming along all the chains at once."""
    offset, weight, table = max(edges.ends(), key=lambda end: end[0])
    weight, table = _finite(weight, table)
    axis = next(axis for axis, step in enumerate(offset) if step)
    back = (0, 0, *(-step for step in offset[:axis] + offset[axis + 1 :]))

    def in_slabs(array: Array) -> Array:
        """Slabs one step thick, as (slabs, K, step, *other axes)."""
        array = jnp.moveaxis(array, axis + 1, 0)
        array = devices.split(array, mesh, 2) if array.ndim > 2 else array
        array = grid.pad(array, [0], [-len(array) % offset[axis]])
        return array.reshape(-1, offset[axis], *array.shape[1:]).swapaxes(1, 2)

    def advance(message: Array, slab: tuple[Array, Array]) -> tuple[Array, Array]:
        costs = slab[0] + message
        floor = costs.min(0, keepdims=True)
        sent = min_sum(lambda labels: costs[labels] - floor, slab[1][0], table)
        return grid.shift(sent, back), _lowered_sum(floor)

    slabs = in_slabs(costs), in_slabs(weight[None])
    return lax.scan(advance, jnp.zeros_like(slabs[0][0]), slabs)[1].sum()
