"""The best of two labellings, region by region.

The sites where two labellings differ fall into regions that share no clique, so each region can take
whichever of the two costs it less.
"""

import itertools

import jax.numpy as jnp
import numpy as np

from mrfjax.core import grid
from mrfjax.core.grid import Offset
from mrfjax.core.regions import region_totals
from mrfjax.energies.graph import FORBIDDEN, FactorGraph
from mrfjax.energies.labelwise import pick
from mrfjax.solvers.icm import Labels


def crossover(graph: FactorGraph, old: Labels, new: Labels) -> Labels:
    """`old`, with each region of `new` that lowers the energy."""
    differs = old != new
    padded = [grid.pad(labels, [0] * old.ndim, graph.reach) for labels in (old, new)]
    change = jnp.where(differs, pick(graph.unary, new) - pick(graph.unary, old), 0)
    steps: set[Offset] = set()
    for factor in graph.factors:
        before, after = (jnp.minimum(factor.costs(labels), FORBIDDEN) for labels in padded)
        unclaimed = after - before
        # A clique's change goes to the first of its sites that differs.
        for site in factor.sites:
            claims = grid.shift(differs, site)
            change += grid.shift(jnp.where(claims, unclaimed, 0), [-step for step in site])
            unclaimed = jnp.where(claims, 0, unclaimed)
        steps |= {tuple(np.subtract(a, b).tolist()) for a, b in itertools.permutations(factor.sites, 2)}
    return jnp.where(differs & (region_totals(change, differs, sorted(steps), graph.mesh) < 0), new, old)
