"""Spreading arrays over a mesh. XLA's partitioner turns shifts of such arrays into exchanges of borders.

Everything here does nothing when the mesh is None.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

_AXIS = "devices"


def in_a_row(mesh: Mesh | None) -> Mesh | None:
    """The same devices along one automatic axis. Explicit axes would refuse to slice and pad."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, but got {type(mesh).__name__}")
    return None if mesh is None else Mesh(mesh.devices.ravel(), (_AXIS,))


def count(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def even(rows: int, mesh: Mesh | None) -> int:
    """A number of rows that the devices can share equally. With any other, they gather a grid to flatten it."""
    return rows + -rows % count(mesh)


def along(mesh: Mesh, axis: int) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, _AXIS))


def split(array: Array, mesh: Mesh | None, axis: int = 0) -> Array:
    """`array`, with a part of one axis on each device. Call it under `jit`, where the parts may be unequal."""
    return array if mesh is None else lax.with_sharding_constraint(array, along(mesh, axis))


def slabwise(function: Callable[[Any, Array], Array], arrays: Any, halo: int, mesh: Mesh | None) -> Array:
    """`function(arrays, first row)` on each device's own rows, with `halo` more rows on either side.

    The rows are axis 1 of the arrays and of the result. Those past either end hold zeros.
    """
    if mesh is None:
        return function(arrays, jnp.int32(0))
    size = jax.tree.leaves(arrays)[0].shape[1]
    length = max(-(-size // mesh.size), halo)
    onwards = [(device, device + 1) for device in range(mesh.size - 1)]

    def padded(array: Array) -> Array:
        return jnp.pad(array, [(0, 0), (0, mesh.size * length - size)] + [(0, 0)] * (array.ndim - 2))

    def with_halo(slab: Array) -> Array:
        before = lax.ppermute(slab[:, -halo:], _AXIS, onwards)
        after = lax.ppermute(slab[:, :halo], _AXIS, [pair[::-1] for pair in onwards])
        return jnp.concatenate([before, slab, after], axis=1)

    def local(slabs: Any) -> Array:
        return function(jax.tree.map(with_halo, slabs), lax.axis_index(_AXIS) * length - halo)[:, halo:-halo]

    rows = along(mesh, 1).spec
    mapped = jax.shard_map(local, mesh=mesh, in_specs=(rows,), out_specs=rows, check_vma=False)
    return mapped(jax.tree.map(padded, arrays))[:, :size]
