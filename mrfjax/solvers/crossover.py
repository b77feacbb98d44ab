"""The best of two labellings, region by region.

The sites where two labellings differ fall into regions that share no clique, so each region can take
whichever of the two costs it less.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from mrfjax import grid
from mrfjax.energies.conditional import FORBIDDEN
from mrfjax.energies.graph import FactorGraph, pick
from mrfjax.fusion import apart
from mrfjax.grid import Offset

Labels = Int[Array, "*grid"]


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
    region = regions(differs, sorted(steps))
    totals = jax.ops.segment_sum(change.ravel(), region.ravel(), old.size + 1)
    return jnp.where(totals[region] < 0, new, old)


def regions(mask: Bool[Array, "*grid"], steps: list[Offset]) -> Labels:
    """For each site in the mask, the least flat index that `steps` connect it to. Elsewhere, the grid's size."""
    size = mask.size

    def least_nearby(region: Array) -> Array:
        nearby = region
        for step in steps:
            nearby = jnp.minimum(nearby, grid.shift(region, step, size))
        return jnp.where(mask, nearby, size)

    def join(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Hang each site's parent under the least name beside the site, then shorten the paths."""
        region, nearby = carry
        parents = jnp.append(nearby, size).at[region].min(nearby)
        region = lax.fori_loop(0, 3, lambda _, parents: parents[parents], parents)[:-1].reshape(mask.shape)
        return region, apart(least_nearby, region)

    own = jnp.where(mask, jnp.arange(size, dtype=jnp.int32).reshape(mask.shape), size)
    return lax.while_loop(lambda carry: jnp.any(carry[0] != carry[1]), join, (own, apart(least_nearby, own)))[0]
