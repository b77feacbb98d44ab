"""The tests trace and compile many programs for tiny inputs, so everything here makes that cheaper."""

import gc
import os
import time
from importlib.metadata import version
from pathlib import Path

# `.ci/wheel` runs without these.
if not os.environ.get("MRFJAX_OPTIMISED_TESTS"):
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
    os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1"
    if version("jax").startswith("0.10."):
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
# Tracing makes millions of lasting objects, and searching them for garbage would take a tenth of the time.
gc.set_threshold(1_000_000)

MEMORY_MAPS = Path("/proc/self/maps")
# Each compiled kernel takes some of the 65,530 that Linux allows a process.
MOST_MEMORY_MAPS = 45_000
# Counting them takes longer than most tests do.
SECONDS_PER_COUNT = 3


def pytest_addoption(parser):
    parser.addoption("--redraw", action="store_true", help="Renew the tutorials' pictures and printed results.")


@pytest.fixture(scope="module", autouse=True)
def optimisation(request):
    quick = "JAX_DISABLE_MOST_OPTIMIZATIONS" in os.environ and not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)


@pytest.fixture(autouse=True)
def room_for_programs():
    """All modules share their traced and compiled programs, for as long as there is room."""
    period = time.process_time() // SECONDS_PER_COUNT
    yield
    due = time.process_time() // SECONDS_PER_COUNT > period
    if due and MEMORY_MAPS.exists() and MEMORY_MAPS.read_bytes().count(b"\n") > MOST_MEMORY_MAPS:
        jax.clear_caches()
        gc.collect()
