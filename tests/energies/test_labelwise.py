import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mrfjax.energies.labelwise import boltzmann, for_each_label, soft_least

TWINS = {
    "boltzmann": (boltzmann, lambda costs: jax.nn.softmax(-costs, axis=0)),
    "soft_least": (soft_least, lambda costs: -jax.nn.logsumexp(-costs, axis=0)),
    "for_each_label": (lambda costs: for_each_label(costs[1], 3), lambda costs: jnp.stack([costs[1]] * 3)),
}


@pytest.mark.parametrize("num_labels", [3, 70])
@pytest.mark.parametrize("twins", TWINS.values(), ids=TWINS)
def test_values_and_gradients_are_those_of_jax(twins, num_labels):
    costs = np.random.default_rng(0).normal(200, 3, (num_labels, 5)).astype(np.float32)
    costs[0, 0] = np.inf

    def outcome(function):
        value, pull_back = jax.vjp(function, costs)
        return value, *pull_back(jnp.arange(value.size, dtype=jnp.float32).reshape(value.shape) % 4)

    for found, expected in zip(*(jax.jit(outcome, static_argnums=0)(twin) for twin in twins), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
