"""Colours for the sites, such that those of one colour share no clique and can be updated at once."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from mrfjax.core import grid
from mrfjax.core.hashing import mix
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.incidence import Incidence

_LAST = np.uint32(2**32 - 1)


def colouring(graph: FactorGraph) -> tuple[Int[Array, "*grid"], Any]:
    """Each site's colour, and the number of colours. For listed cliques that is traced, unless the graph fixes it."""
    if graph.colours is None:
        return grid.colouring(graph.shape, [factor.sites for factor in graph.factors])
    if graph.num_colours is None:
        return graph.colours, graph.colours.max() + 1
    return graph.colours % graph.num_colours, graph.num_colours


def independent_sets(cliques: Sequence[Incidence], num_sites: int) -> Int[Array, " N"]:
    """Colour one maximal independent set after another, each by Luby's method with fixed random priorities."""
    priorities = mix(jnp.arange(num_sites, dtype=jnp.uint32))

    def least_around(values: Array) -> Array:
        return functools.reduce(jnp.minimum, (each.least_around(values, _LAST) for each in cliques), values)

    def claim(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        colours, candidates, colour = carry
        chosen = candidates & (least_around(jnp.where(candidates, priorities, _LAST)) == priorities)
        colours = jnp.where(chosen, colour, colours)
        candidates &= least_around(jnp.where(chosen, np.uint32(0), _LAST)) > 0
        return colours, jnp.where(candidates.any(), candidates, colours < 0), colour + ~candidates.any()

    first = jnp.full(num_sites, -1, jnp.int32), jnp.ones(num_sites, bool), jnp.int32(0)
    return lax.while_loop(lambda carry: carry[1].any(), claim, first)[0]
