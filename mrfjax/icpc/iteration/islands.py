"""The one piece of context that no neighbourhood can give: whether a region belongs to its class's main body."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int

from mrfjax.core.grid import ball
from mrfjax.core.regions import region_totals
from mrfjax.energies.labelwise import likeliest, normalised
from mrfjax.icpc.features.filters import Maps

_TINY = 1e-30  # Where no other class has any probability, they share it equally.


@functools.partial(jax.jit, static_argnames=("num_classes", "mesh"))
def islands(classes: Int[Array, "*grid"], num_classes: int, mesh: Mesh | None = None) -> Bool[Array, "*grid"]:
    """The pixels in a connected region smaller than their class's largest. Negative classes have none."""
    sizes = region_totals(jnp.ones(classes.shape, jnp.int32), classes + 1, ball(1.5, classes.ndim, centre=False), mesh)
    largest = lax.map(lambda own: jnp.where(classes == own, sizes, 0).max(), jnp.arange(num_classes))
    return (classes >= 0) & (sizes < largest[classes])


@functools.partial(jax.jit, static_argnames=("connected", "mesh"))
def without_islands(probabilities: Maps, connected: tuple[int, ...], mesh: Mesh | None = None) -> Maps:
    """In the islands of the connected classes, share that class's probability among the others."""
    classes = likeliest(probabilities).astype(jnp.int32)
    pruned = functools.reduce(jnp.logical_or, (classes == own for own in connected))
    classes = jnp.where(pruned & ~jnp.isnan(probabilities[0]), classes, -1)
    others = jnp.where(jax.nn.one_hot(classes, len(probabilities), dtype=bool, axis=0), 0, probabilities + _TINY)
    return jnp.where(islands(classes, len(probabilities), mesh)[None], normalised(others), probabilities)
