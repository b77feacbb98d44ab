import jax
import numpy as np
import pytest

import mrfjax as mj

UNARY = np.random.default_rng(0).random((8, 8, 3), np.float32)


def solve(unary, mesh=None):
    return mj.solve(mj.MRF(unary, mj.Potts(0.2)), mj.ICM(), mesh=mesh).labels


def test_inside_set_mesh_a_call_gives_the_same_labels_or_says_what_to_do():
    mesh = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))
    expected = solve(UNARY)
    with jax.set_mesh(mesh):
        split = jax.device_put(UNARY, jax.P("rows"))
        found = solve(split, mesh)
        with pytest.raises(ValueError, match="call it outside one of the two"):
            jax.jit(solve)(split)
    np.testing.assert_array_equal(found, expected)
