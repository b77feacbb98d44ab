import os
from importlib.metadata import version

# The tests compile many programs for tiny inputs, so these settings halve their time. `.ci/wheel` runs without them.
if not os.environ.get("MRFJAX_OPTIMISED_TESTS"):
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
    if version("jax").startswith("0.10."):
        os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"

import jax

jax.config.update("jax_num_cpu_devices", 4)
