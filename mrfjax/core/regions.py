"""Connected regions of a grid or a graph, by hooking and pointer jumping."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int, Shaped

from mrfjax.core import devices, grid
from mrfjax.core.grid import Offset
from mrfjax.core.xla import unfused


def region_totals(
    values: Shaped[Array, "*grid"], groups: Shaped[Array, "*grid"], steps: Sequence[Offset], mesh: Mesh | None = None
) -> Shaped[Array, "*grid"]:
    """For each site, the sum of `values` over the sites of its group that `steps` connect it to. Group 0 is no group.

    A region takes the least name among its sites. Each device names its own slab's sites, but for those near its
    first row, which a neighbour can see: they have the lowest names, and only these are shared.
    """
    size, slabs = len(groups), devices.count(mesh)
    groups, values = (grid.pad(array, [0], [devices.even(size, mesh) - size]) for array in (groups, values))
    mask = groups.astype(bool)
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
        def beside(step: Offset) -> Array:
            theirs = grid.shift(names, step, nameless)
            return theirs if groups.dtype == bool else jnp.where(grid.shift(groups, step) == groups, theirs, nameless)

        return jnp.where(mask, functools.reduce(jnp.minimum, map(beside, steps), names), nameless)

    def join(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Hang each name under the least one beside it, and follow the paths that result."""
        parents = table(jnp.arange(nameless + 1, dtype=jnp.int32), *carry, lambda at: at.min, jnp.min)
        parents = lax.fori_loop(0, 3, lambda _, parents: look_up(parents, parents), parents)
        names = look_up(parents, by_slab(carry[1])).reshape(mask.shape)
        return names, unfused(least_nearby, names)

    slab, place = jnp.indices((slabs, sites), jnp.int32)
    names = jnp.where(mask, (place + jnp.where(place < border, slab * border, shared)).reshape(mask.shape), nameless)
    names, _ = lax.while_loop(lambda carry: jnp.any(carry[0] != carry[1]), join, (names, unfused(least_nearby, names)))
    totals = table(jnp.zeros(nameless + 1, values.dtype), names, values, lambda at: at.add, jnp.sum)
    return look_up(totals, by_slab(names)).reshape(mask.shape)[:size]


def listed_totals(values: Shaped[Array, " N"], members: Bool[Array, " N"], pairs: Int[Array, "2 E"]) -> Array:
    """`region_totals` on a graph: for each of the `members`, the sum over those that `pairs` connect it to."""
    joined = members[pairs[0]] & members[pairs[1]]

    def join(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        names = carry[0][pairs]
        parents = carry[0].at[names.max(0)].min(jnp.where(joined, names.min(0), len(members)))
        parents = lax.while_loop(lambda parents: jnp.any(parents[parents] != parents), lambda p: p[p], parents)
        return parents, jnp.any(parents != carry[0])

    names, _ = lax.while_loop(
        lambda carry: carry[1], join, (jnp.arange(len(members), dtype=jnp.int32), jnp.bool_(True))
    )
    return jnp.zeros_like(values).at[names].add(values)[names]
