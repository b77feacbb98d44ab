import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These tests compile many programs for tiny images, so optimising them would take most of the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
