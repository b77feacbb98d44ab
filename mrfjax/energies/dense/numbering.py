"""Finding equal keys with a hash table made of scatters, which takes a tenth of the time of XLA's sort."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, UInt32

from mrfjax.core.hashing import mix

Keys = UInt32[Array, "2 N"]


def first_equal(keys: Keys) -> Int[Array, " N"]:
    """For each key of two words, the first place where it occurs.

    In each round the keys that are still open bid for a slot, and the earliest wins it, for all that equal it. The
    table starts empty each time, so even keys that all differ are settled in about six rounds.
    """
    count = keys.shape[1]
    places = jnp.arange(count, dtype=jnp.int32)

    def bid(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, salt = state
        slots = (mix(mix(keys[0] + salt) ^ keys[1]) % np.uint32(count)).astype(jnp.int32)
        bids = jnp.where(first < 0, places, count - 1)
        winners = rows(jnp.full(count, count - 1, jnp.int32).at[slots].min(bids, **IN_BOUNDS), slots)
        equal = (rows(keys[0], winners) == keys[0]) & (rows(keys[1], winners) == keys[1])
        return jnp.where((first < 0) & equal, winners, first), salt + 1

    return lax.while_loop(lambda state: state[0].min() < 0, bid, (jnp.full(count, -1, jnp.int32), jnp.uint32(0)))[0]


IN_BOUNDS: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def rows(table: Array, index: Array) -> Array:
    """`table[index]`, without the checks of the index."""
    return table.at[index].get(**IN_BOUNDS)
