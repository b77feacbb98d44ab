"""Loops over the true entries of a mask, in batches of a fixed size.

Shapes are static under `jit`, but the number of batches is not, so the work follows the number of entries.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from mrfjax.core.xla import any_in_batch, if_running

Carry = TypeVar("Carry")

# Up to this many words for each place in a batch, counting through them all beats a binary search.
_WORDS_TO_COUNT = 4


class Worklist(NamedTuple):
    """The indices at which a mask is true, in ascending order, and how many of them have been taken."""

    words: UInt32[Array, " words"]
    ends: Int[Array, " words"]
    """The true entries up to the end of each word."""
    taken: Int[Array, ""]

    @staticmethod
    def of(mask: Bool[Array, " entries"]) -> "Worklist":
        # Only the words are counted through, which is many times cheaper than `jnp.nonzero` on a sparse mask.
        places = jnp.arange(32, dtype=jnp.uint32)
        bits = jnp.pad(mask, (0, -len(mask) % 32)).reshape(-1, 32)
        words = jnp.sum(bits.astype(jnp.uint32) << places[None], axis=1, dtype=jnp.uint32)
        return Worklist(words, jnp.cumsum(lax.population_count(words), dtype=jnp.int32), jnp.int32(0))

    @property
    def pending(self) -> Bool[Array, ""]:
        return self.taken < self.ends[-1]

    def peek(self, size: int) -> tuple[Int[Array, " size"], Bool[Array, " size"]]:
        """The next indices, and which of them are valid. Repeats of the last one fill up the batch."""
        words, ends, taken = self
        wanted = taken + jnp.arange(size, dtype=jnp.int32)
        rank = jnp.minimum(wanted, ends[-1] - 1)
        if len(ends) > _WORDS_TO_COUNT * size:
            word = jnp.searchsorted(ends, rank, side="right")
        else:
            passed = jnp.zeros(size, jnp.int32).at[jnp.maximum(ends - taken, 0)].add(1, mode="drop")
            word = jnp.minimum(jnp.cumsum(passed, dtype=jnp.int32), jnp.sum(ends < ends[-1], dtype=jnp.int32))
        bits, later = words[word], ends[word] - rank
        place = jnp.zeros_like(word)
        for step in (16, 8, 4, 2, 1):
            from_there_on = lax.population_count(bits >> (place + step).astype(jnp.uint32))
            place += jnp.where(from_there_on.astype(jnp.int32) >= later, step, 0)
        return 32 * word + place, wanted < ends[-1]


def for_each(
    mask: Bool[Array, " entries"],
    size: int,
    work: Callable[[Carry, Int[Array, " size"], Bool[Array, " size"]], Carry],
    carry: Carry,
) -> Carry:
    """Fold `work(carry, indices, valid)` over the batches of a `Worklist`."""
    entries = Worklist.of(mask)

    def batch(number: Array, carry: Carry) -> Carry:
        return work(carry, *entries._replace(taken=number * size).peek(size))

    def only_batch(carry: Carry) -> Carry:
        return if_running(entries.pending, batch(jnp.int32(0), carry), carry)

    if len(mask) <= size:
        return lax.cond(any_in_batch(entries.pending), only_batch, lambda carry: carry, carry)
    return lax.fori_loop(0, (entries.ends[-1] + size - 1) // size, batch, carry)
