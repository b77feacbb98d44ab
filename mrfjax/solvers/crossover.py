"""The best of two labellings, region by region.

The sites where two labellings differ fall into regions that share no clique, so each region can take
whichever of the two costs it less.
"""

import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.core import grid
from mrfjax.core.regions import listed_totals, region_totals
from mrfjax.energies.factors import FORBIDDEN
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import pick
from mrfjax.solvers.icm import Labels


def crossover(graph: FactorGraph, old: Labels, new: Labels) -> Labels:
    """`old`, with each region of `new` that lowers the energy."""
    differs = old != new
    padded = [grid.pad(labels, [0] * old.ndim, graph.reach) for labels in (old, new)]
    change = jnp.where(differs, pick(graph.unary, new) - pick(graph.unary, old), 0)
    for factor in graph.factors:
        before, after = (jnp.minimum(factor.costs(labels), FORBIDDEN) for labels in padded)
        unclaimed = after - before
        # A clique's change goes to the first of its sites that differs.
        for place, claims in enumerate(factor.incidence.at_sites(differs)):
            change += factor.incidence.to_site(jnp.where(claims, unclaimed, 0), place)
            unclaimed = jnp.where(claims, 0, unclaimed)
    return jnp.where(differs & (_region_totals(graph, change, differs) < 0), new, old)


def _region_totals(graph: FactorGraph, change: Array, differs: Array) -> Array:
    if graph.listed:
        numbers = jnp.arange(len(differs), dtype=jnp.int32)
        pairs = (pair for f in graph.factors for pair in itertools.combinations(f.incidence.at_sites(numbers), 2))
        return listed_totals(change, differs, jnp.concatenate([jnp.stack(pair) for pair in pairs], axis=1))
    offsets = (pair for factor in graph.factors for pair in itertools.permutations(factor.sites, 2))
    return region_totals(change, differs, sorted({tuple(np.subtract(*pair).tolist()) for pair in offsets}), graph.mesh)
