"""`predict(..., mesh=...)` on four CPU devices, and lowered for accelerators."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from mrfjax import icpc
from mrfjax.core import devices
from tests.icpc import plain
from tests.programs import compiled, largest_exchange, rounded_products

KEY = jax.random.key(0)
MESH = Mesh(jax.devices(), ("devices",))
IMAGES, LABELS = plain.scenes(3, (24, 20))
WIDE = icpc.default(classifier=icpc.MLP(hidden=[4], max_steps=64, batch_size=64, learning_rate=0.1)).replace(
    features=[icpc.Position(relative=True), icpc.Rings([1])],
    context=icpc.WideContext([1], strides=[2, 1], min_doubt=0.01),
    augmentation=None,
)


@pytest.fixture(scope="module", params=[icpc.paper(position=False), WIDE], ids=["paper", "wide"])
def model(request):
    return dataclasses.replace(icpc.fit(IMAGES, LABELS, request.param, key=KEY), connected=(1,))


def test_a_grid_that_divides_unevenly_is_split_and_gives_the_same_result(model):
    image = np.tile(plain.scenes(1, (67, 20), seed=1)[0][0], (45, 2))

    def run(image, mesh):
        result = icpc.predict(model, image, key=KEY, spacing=(0.9, 1), max_steps=3, mesh=mesh)
        # Padded, because an array leaves `jit` in equal parts or whole.
        return devices.split(jax.numpy.pad(result.probabilities, [(0, 1), (0, 0), (0, 0)]), mesh), result.num_steps

    (one, expected), (four, found) = (compiled(lambda image, m=mesh: run(image, m), image) for mesh in (None, MESH))
    assert (np.abs(np.subtract(found[0], expected[0])) > 1e-3).mean() < 1e-4 and found[1] == expected[1]
    assert largest_exchange(four) < image.size / 20
    assert four.memory_analysis().temp_size_in_bytes < 0.6 * one.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("recipe", [icpc.paper(classifier=icpc.Fisher()), WIDE], ids=["labels", "wide"])
def test_the_result_stays_split_also_with_progress(recipe):
    model = dataclasses.replace(icpc.fit(IMAGES, LABELS, recipe, key=KEY), connected=(1,))
    result = icpc.predict(model, IMAGES[0], key=KEY, mesh=MESH, progress=lambda *_: None)
    assert {shard.data.shape for shard in result.labels.addressable_shards} == {(6, 20)}
    np.testing.assert_array_equal(result.labels, icpc.predict(model, IMAGES[0], key=KEY).labels)


def test_it_lowers_for_accelerators_without_the_host_float64_or_rounded_products(model):
    run = jax.jit(lambda model, image: icpc.predict(model, image, key=KEY).labels)
    text = jax.export.export(run, platforms=["cuda", "tpu"])(model, IMAGES[0]).mlir_module()
    assert "callback" not in text and "f64" not in text
    assert not rounded_products(text)


def test_a_canvas_and_a_mesh_together_change_no_result():
    recipe = WIDE.replace(context=icpc.WideContext([0], strides=[8, 1]), classifier=icpc.Fisher())
    model, image = icpc.fit(IMAGES, LABELS, recipe, key=KEY), plain.scenes(1, (33, 32), seed=2)[0][0]
    found = icpc.predict(model, image, canvas=(64, 32), mesh=MESH)
    np.testing.assert_allclose(found.probabilities, icpc.predict(model, image).probabilities, atol=1e-3)
