"""The best of two labellings, region by region.

The sites where two labellings differ fall into regions that share no clique, so each region can take
whichever of the two costs it less.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from mrfjax import devices, grid
from mrfjax.energies.conditional import FORBIDDEN
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import pick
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
    return jnp.where(differs & (region_totals(change, differs, sorted(steps), graph.mesh) < 0), new, old)


def region_totals(
    values: Float[Array, "*grid"], mask: Bool[Array, "*grid"], steps: list[Offset], mesh: Mesh | None = None
) -> Float[Array, "*grid"]:
    """For each site in the mask, the sum of `values` over the sites that `steps` connect it to.

    A region takes the least name among its sites. Each device names its own slab's sites, but for those near its
    first row, which a neighbour can see: they have the lowest names, and only these are shared.
    """
    size, slabs = len(mask), devices.count(mesh)
    mask, values = (grid.pad(array, [0], [devices.even(size, mesh) - size]) for array in (mask, values))
    sites = mask.size // slabs
    reach = max((step[0] for step in steps), default=0)
    border = min(reach * mask.size // len(mask), sites) if slabs > 1 else 0
    shared, nameless = slabs * border, slabs * border + sites

    def by_slab(array: Array) -> Array:
        return devices.split(array.reshape(slabs, sites), mesh)

    def table(start: Array, names: Array, entries: Array, enter: Callable, across: Callable) -> Array:
        """Each slab's entries, gathered under their names. All slabs agree on the shared names."""
        own = jax.vmap(lambda names, entries: enter(start.at[names])(entries))(by_slab(names), by_slab(entries))
        return own.at[:, :shared].set(across(own[:, :shared], axis=0, keepdims=True)) if shared else own

    def look_up(table: Array, names: Array) -> Array:
        return jax.vmap(lambda table, names: table[names])(table, names)

    def least_nearby(names: Array) -> Array:
        nearby = functools.reduce(jnp.minimum, (grid.shift(names, step, nameless) for step in steps), names)
        return jnp.where(mask, nearby, nameless)

    def join(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Hang each name under the least one beside it, and follow the paths that result."""
        parents = table(jnp.arange(nameless + 1, dtype=jnp.int32), *carry, lambda at: at.min, jnp.min)
        parents = lax.fori_loop(0, 3, lambda _, parents: look_up(parents, parents), parents)
        names = look_up(parents, by_slab(carry[1])).reshape(mask.shape)
        return names, apart(least_nearby, names)

    slab, place = jnp.indices((slabs, sites), jnp.int32)
    names = jnp.where(mask, (place + jnp.where(place < border, slab * border, shared)).reshape(mask.shape), nameless)
    names, _ = lax.while_loop(lambda carry: jnp.any(carry[0] != carry[1]), join, (names, apart(least_nearby, names)))
    totals = table(jnp.zeros(nameless + 1, values.dtype), names, values, lambda at: at.add, jnp.sum)
    return look_up(totals, by_slab(names)).reshape(mask.shape)[:size]
