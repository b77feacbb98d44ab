"""Loops over the true entries of a mask, in batches of a fixed size.

Shapes are static under `jit`, but the number of batches is not, so the work follows the number of entries.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

Carry = TypeVar("Carry")


def for_each(
    mask: Bool[Array, " entries"],
    size: int,
    work: Callable[[Carry, Int[Array, " size"], Bool[Array, " size"]], Carry],
    carry: Carry,
) -> Carry:
    """Fold `work(carry, indices, valid)` over the indices at which `mask` is true, in ascending order.

    The last batch is filled up with repeats of the last index, for which `valid` is false.
    """
    # Only the words are counted through, which is many times cheaper than `jnp.nonzero` on a sparse mask.
    places = jnp.arange(32, dtype=jnp.uint32)
    bits = jnp.pad(mask, (0, -len(mask) % 32)).reshape(-1, 32)
    words = jnp.sum(bits.astype(jnp.uint32) << places, axis=1, dtype=jnp.uint32)
    ends = jnp.cumsum(lax.population_count(words), dtype=jnp.int32)

    def batch(number: Array, carry: Carry) -> Carry:
        wanted = number * size + jnp.arange(size, dtype=jnp.int32)
        rank = jnp.minimum(wanted, ends[-1] - 1)
        word = jnp.searchsorted(ends, rank, side="right")
        from_here_on = lax.population_count(words[word][:, None] >> places[None, 1:]).astype(jnp.int32)
        place = jnp.sum(from_here_on >= (ends[word] - rank)[:, None], axis=1, dtype=jnp.int32)
        return work(carry, 32 * word + place, wanted < ends[-1])

    return lax.fori_loop(0, (ends[-1] + size - 1) // size, batch, carry)
