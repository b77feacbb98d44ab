import jax
import numpy as np

from mrfjax import icpc


def test_icpc_lowers_for_accelerators_without_the_host_or_float64():
    key, images = jax.random.key(0), np.random.default_rng(0).random((3, 12, 12), np.float32)
    model = icpc.fit(images, images > 0.5, icpc.paper(), key=key)
    run = jax.jit(lambda model, image: icpc.predict(model, image, key=key).labels)
    text = jax.export.export(run, platforms=["cuda", "tpu"])(model, images[0]).mlir_module()
    assert "callback" not in text and "f64" not in text
