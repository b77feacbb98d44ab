"""Splitting the pixels to be classified between devices. Each device holds the model and the image."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool

Results = TypeVar("Results")

_RUN = 64


def on_each_device(mesh: Mesh | None, function: Callable[..., Results], *args: Any) -> Results:
    """`function(*args)`, run alike by every device of the mesh, apart from its calls to `shared`."""
    if mesh is None:
        return function(*args)
    whole = PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(*args)


def shared(
    classify: Callable[[Bool[Array, " pixels"], Results], Results],
    chosen: Bool[Array, " pixels"],
    results: Results,
    mesh: Mesh | None,
) -> Results:
    """`classify(chosen, results)`, which renews the chosen entries along the last axis of each of `results`."""
    if mesh is None:
        return classify(chosen, results)
    # Short runs in turn give every device its share of the hard regions.
    mine = jnp.arange(len(chosen)) // _RUN % mesh.size == lax.axis_index(mesh.axis_names)
    return jax.tree.map(
        lambda values: lax.psum(jnp.where(jnp.broadcast_to(mine, values.shape), values, 0), mesh.axis_names),
        classify(chosen & mine, results),
    )
