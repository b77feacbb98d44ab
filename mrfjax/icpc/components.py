"""The one piece of context that no neighbourhood can give: whether a region belongs to its class's main body."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from mrfjax.grid import ball, shift
from mrfjax.icpc.filters import Maps


@functools.partial(jax.jit, static_argnames="num_classes")
def strays(classes: Int[Array, "*grid"], num_classes: int) -> Bool[Array, "*grid"]:
    """The pixels outside their class's largest connected region (the first, if tied). Negative classes have none."""

    def merge(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        roots, lowest = carry[0], carry[0]
        for offset in ball(1.5, classes.ndim, centre=False):
            lowest = jnp.where(shift(classes, offset, -1) == classes, jnp.minimum(lowest, shift(roots, offset)), lowest)
        # Moving a pixel's root along with it, and then jumping to the root's root, takes few rounds.
        parents = lowest.ravel().at[roots.ravel()].min(lowest.ravel())
        merged = jnp.where(classes < 0, roots, parents[parents[parents]].reshape(classes.shape))
        return merged, (merged != roots).any()

    own = jnp.arange(classes.size, dtype=jnp.int32).reshape(classes.shape)
    roots = lax.while_loop(lambda carry: carry[1], merge, (own, jnp.bool_(True)))[0]
    sizes = jnp.bincount(roots.ravel(), length=classes.size)[roots]
    largest = jax.ops.segment_max(sizes.ravel(), classes.ravel(), num_classes)
    candidates = jnp.where(sizes == largest[classes], roots, classes.size)
    return (classes >= 0) & (roots != jax.ops.segment_min(candidates.ravel(), classes.ravel(), num_classes)[classes])


@functools.partial(jax.jit, static_argnames="connected")
def without_strays(probabilities: Maps, connected: tuple[int, ...]) -> Maps:
    """In the stray regions of the connected classes, share that class's probability among the others."""
    classes = jnp.where(jnp.isnan(probabilities[0]), -1, probabilities.argmax(axis=0))
    classes = jnp.where(jnp.isin(classes, jnp.array(connected)), classes, -1)
    own = jax.nn.one_hot(classes, len(probabilities), dtype=bool, axis=0)
    others = jnp.where(own, 0, probabilities + 1e-30)
    return jnp.where(strays(classes, len(probabilities))[None], others / others.sum(0, keepdims=True), probabilities)
