import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrfjax.core.worklist import for_each

LENGTH = 700


@functools.partial(jax.jit, static_argnames="size")
def visits(mask, size):
    def note(carry, indices, valid):
        return carry[0].at[carry[1] + jnp.arange(size)].set(jnp.where(valid, indices, ~indices)), carry[1] + size

    return for_each(mask, size, note, (jnp.zeros(LENGTH + size, jnp.int32), jnp.int32(0)))


@pytest.mark.parametrize("size", [3, 64, LENGTH])
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), density=st.sampled_from([0, 0.003, 0.05, 0.5, 1]))
def test_each_true_entry_is_visited_once_in_order_and_the_last_fills_up(size, seed, density):
    mask = np.random.default_rng(seed).random(LENGTH) < density
    seen, count = jax.device_get(visits(mask, size))
    wanted = np.flatnonzero(mask).tolist()
    assert seen[:count].tolist() == wanted + [~last for last in wanted[-1:]] * (-len(wanted) % size)


def test_under_vmap_a_member_with_no_entry_gets_no_batch():
    counts = jax.vmap(functools.partial(visits, size=LENGTH))(np.arange(LENGTH) < np.array([[0], [5]]))[1]
    assert counts.tolist() == [0, LENGTH]
