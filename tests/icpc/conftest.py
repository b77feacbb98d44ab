import jax
import pytest
from jax._src import compiler


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These tests compile many programs for tiny images, so optimising them would take most of the time."""
    usual = compiler.get_compile_options

    def with_older_emitters(*args, **kwargs):
        options = usual(*args, **kwargs)
        options.env_option_overrides = [*options.env_option_overrides, ("xla_cpu_use_fusion_emitters", False)]
        return options

    with pytest.MonkeyPatch.context() as patch:
        # They halve the time. JAX has no public way to choose them for a while, and later versions may lack them.
        if jax.__version_info__ < (0, 11):
            patch.setattr(compiler, "get_compile_options", with_older_emitters)
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)
