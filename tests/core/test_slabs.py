import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

from mrfjax.core import devices
from mrfjax.core.slabs import Slabs


@pytest.mark.parametrize(("rows", "halo"), [(1, 0), (2, 1), (5, 1), (9, 7), (16, 0), (23, 2), (23, 9), (23, 99)])
def test_each_device_sees_its_halo_and_each_row_has_one_owner(rows, halo):
    slabs = Slabs(devices.in_a_row(Mesh(jax.devices(), ("x",))), (rows, 2), halo)
    values = np.random.default_rng(0).integers(1, 99, (3, rows, 2), np.int32)

    def nearby(window):
        near = np.abs(np.subtract.outer(*[np.arange(window.shape[1])] * 2)) <= halo
        return jnp.einsum("ab,kbc->kac", near.astype(np.int32), window)

    def work(state):
        places = jnp.indices(slabs.window)[0] + slabs.corner[0]
        return nearby(state[0]) + 1000 * places[None], slabs.num_true(jnp.ones(slabs.window, bool))

    found, count = jax.jit(lambda values: slabs.update(work, (values, jnp.int32(0))))(values)
    np.testing.assert_array_equal(found, nearby(values) + 1000 * np.arange(rows)[:, None])
    assert count == 2 * rows
