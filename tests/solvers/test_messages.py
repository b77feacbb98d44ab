import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from mrfjax.energies.factors import Table
from mrfjax.solvers.message_passing.messages import min_sum, sum_product

RANDOM = np.random.default_rng(0)
DISTANCES = np.abs(np.subtract.outer(range(20), range(20))).astype(float)
TABLES = {
    "potts": (3 * (DISTANCES > 0), 0, False),
    "nearest": (np.minimum(DISTANCES, 2), 1, True),
    "short quadratic": (np.minimum(DISTANCES**2, 7), 2, False),
    "long quadratic": (np.minimum(DISTANCES**2, 50), 7, False),
    "long linear": (np.minimum(DISTANCES / 4, 3), 11, True),
    "whole linear": (DISTANCES / 4, 18, True),
    "skew band": (np.where(DISTANCES < 3, RANDOM.random((20, 20)), 2), 2, False),
    "wide skew band": (np.where(DISTANCES < 7, RANDOM.random((20, 20)), 2), 6, False),
    "dense": (np.where(DISTANCES < 19, 3 * RANDOM.random((20, 20)), 0), None, False),
}


@pytest.mark.parametrize(("values", "band", "linear"), TABLES.values(), ids=TABLES)
def test_each_short_cut_gives_the_plain_message(values, band, linear):
    table = Table.of(values.astype(np.float32))
    assert (table.band, table.linear) == (band, linear)
    random = np.random.default_rng(1)
    costs = np.where(random.random((20, 50)) < 0.2, np.inf, random.uniform(0, 30, (20, 50)))
    costs = (costs - costs.min(0)).astype(np.float32)
    weight = np.maximum(random.uniform(-0.2, 2, 50), 0).astype(np.float32)
    pairs = costs[:, None] + weight * values[..., None]
    rows = jnp.asarray(costs).__getitem__
    np.testing.assert_allclose(min_sum(rows, jnp.asarray(weight), table), pairs.min(0), atol=1e-4)
    np.testing.assert_allclose(sum_product(rows, jnp.asarray(weight), table), -logsumexp(-pairs, 0), atol=1e-4)
