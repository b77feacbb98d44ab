"""Spreading arrays over a mesh. XLA's partitioner turns shifts of such arrays into exchanges of borders.

Everything here does nothing when the mesh is None.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike

AXIS = "devices"


def in_a_row(mesh: Mesh | None) -> Mesh | None:
    """The same devices along one automatic axis. Explicit axes would refuse to slice and pad."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, but got {type(mesh).__name__}")
    return None if mesh is None else Mesh(mesh.devices.ravel(), (AXIS,))


def count(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def even(rows: int, mesh: Mesh | None) -> int:
    """A number of rows that the devices can share equally. With any other, they gather a grid to flatten it."""
    return rows + -rows % count(mesh)


def along(mesh: Mesh, axis: int) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))


def split(array: Array, mesh: Mesh | None, axis: int = 0) -> Array:
    """`array`, with a part of one axis on each device. Call it under `jit`, where the parts may be unequal."""
    return array if mesh is None else lax.with_sharding_constraint(array, along(mesh, axis))


def handed_out(array: ArrayLike, mesh: Mesh | None, axis: int = 0) -> Array:
    """`split` for use outside `jit`, where an array that does not divide evenly has to stay whole."""
    if mesh is None or isinstance(array, jax.core.Tracer) or jnp.shape(array)[axis] % mesh.size:
        return jnp.asarray(array)
    return jax.device_put(array, along(mesh, axis))
