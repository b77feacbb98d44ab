import os
from importlib.metadata import version

# The tests compile many programs for tiny inputs, so these settings halve their time. `.ci/wheel` runs without them.
if not os.environ.get("MRFJAX_OPTIMISED_TESTS"):
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
    if version("jax").startswith("0.10."):
        os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="module", autouse=True)
def programs(request):
    quick = "JAX_DISABLE_MOST_OPTIMIZATIONS" in os.environ and not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)
    yield
    # Each compiled kernel takes several of the 65,530 memory maps that Linux allows a process.
    jax.clear_caches()
