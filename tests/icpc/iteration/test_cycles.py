import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrfjax import Status, icpc, phantoms
from tests.icpc import plain

KEY = jax.random.key(0)
IMAGES, LABELS = plain.scenes(4)
IMAGE = plain.scenes(1, seed=1, noise=0.7)[0][0]


@pytest.fixture(scope="module")
def model():
    return icpc.fit(IMAGES, LABELS, icpc.paper(), key=KEY)


@pytest.fixture(scope="module")
def twin():
    return plain.Icpc(IMAGES, LABELS, 1, 1, True)


def assert_same_run(result, history):
    np.testing.assert_array_equal(result.initial_labels, history[0])
    np.testing.assert_array_equal(result.labels, history[-1])
    np.testing.assert_array_equal(result.probabilities.argmax(axis=-1), history[-1])
    assert (result.status == Status.CONVERGED) == np.array_equal(*history[-2:])


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**31 - 1), max_steps=st.sampled_from([1, 2, 100]))
def test_a_random_order_gives_the_labels_of_visiting_pixel_by_pixel(model, twin, seed, max_steps):
    image, key = plain.scenes(1, seed=seed, noise=0.7)[0][0], jax.random.key(seed)
    result = icpc.predict(model, image, key=key, max_steps=max_steps)
    orders = [icpc.visiting_order(key, image.shape, step) for step in range(result.num_steps)]
    assert_same_run(result, twin.predict(image, orders))


@pytest.mark.parametrize("name", ["raster", "colouring", None])
def test_so_do_the_other_orders(model, twin, name):
    chessboard = np.argsort(np.indices(IMAGE.shape).sum(axis=0).ravel() % 2, kind="stable")
    order = {"raster": np.arange(IMAGE.size), "colouring": chessboard}.get(name, np.arange(IMAGE.size)[::-1])
    result = icpc.predict(model, IMAGE, order=name or order)
    assert_same_run(result, twin.predict(IMAGE, [order] * int(result.num_steps)))


def test_so_does_a_volume_with_other_radii():
    images, labels = plain.scenes(4, (5, 4, 6))
    model = icpc.fit(images[:3], labels[:3], icpc.paper(0, 1.5, False, order="raster"), key=KEY)
    result = icpc.predict(model, images[3], max_steps=3)
    twin = plain.Icpc(images[:3], labels[:3], 0, 1.5, False)
    assert_same_run(result, twin.predict(images[3], [np.arange(120)] * int(result.num_steps)))


def test_progress_counts_the_cycles_and_changes_nothing(model):
    calls = []
    result = icpc.predict(model, IMAGE, key=KEY, progress=lambda *call: calls.append(call))
    assert calls[-1][:2] == (result.num_steps, 100)
    np.testing.assert_array_equal(result.labels, icpc.predict(model, IMAGE, key=KEY).labels)


def test_context_lowers_the_error():
    labels = jax.vmap(lambda key: phantoms.shapes((64, 64), key=key))(jax.random.split(KEY, 5))
    images = phantoms.noisy(labels, 1.5, key=KEY)
    model = icpc.fit(images[:4], labels[:4], icpc.paper(position=False), key=KEY)
    result = icpc.predict(model, images[4], key=KEY)
    assert (result.labels != labels[4]).sum() < 0.8 * (result.initial_labels != labels[4]).sum()


def test_pixels_that_flip_forever_end_the_run():
    class Contrary(icpc.Rule):
        """Copies the left neighbour, but at the left border contradicts the right one."""

        def __call__(self, vectors, wanted):
            left, right = (vectors[:, 0], vectors[:, 1]) if vectors.shape[1] > 1 else (vectors[:, 0],) * 2
            return jax.nn.one_hot(jax.numpy.where(left == 0, right > 0, left < 0).astype(int), 2)

    class Teacher(icpc.Classifier):
        def fit(self, samples, key):
            return Contrary()

    recipe = icpc.Recipe(features=[icpc.Neighbourhood(0)], classifier=Teacher(), reduction=None)
    model = icpc.fit([[0, 1]], [[0, 1]], recipe, key=KEY)
    result = icpc.predict(model, [0, 1], order="raster")
    assert result.status == Status.OSCILLATING and result.num_steps < 12
    assert icpc.predict(model, [0, 1], order="raster", max_steps=3).status == Status.MAX_STEPS


def test_prediction_works_under_jit_and_vmap(model):
    images, keys = plain.scenes(2, seed=3)[0], jax.random.split(KEY)
    batch = jax.jit(jax.vmap(lambda model, image, key: icpc.predict(model, image, key=key), (None, 0, 0)))
    for labels, image, key in zip(batch(model, images, keys).labels, images, keys, strict=True):
        np.testing.assert_array_equal(labels, icpc.predict(model, image, key=key).labels)


@pytest.mark.parametrize(
    "order", ["random", "colouring", np.arange(IMAGE.size)[::-1]], ids=["random", "colours", "list"]
)
def test_a_canvas_changes_no_result(model, order):
    alone, padded = (icpc.predict(model, IMAGE, key=KEY, order=order, canvas=canvas) for canvas in (None, (15, 16)))
    assert eqx.tree_equal(padded, alone)


def test_a_random_order_favours_no_neighbour():
    times = np.argsort([icpc.visiting_order(KEY, (200, 200), step) for step in (0, 1)]).reshape(2, 200, 200)
    for axis in range(3):
        assert abs((np.diff(times, axis=axis) > 0).mean() - 0.5) < 0.01
    for axis in (1, 2):
        assert abs((np.diff(np.sign(np.diff(times, axis=axis)), axis=axis) == 0).mean() - 1 / 3) < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass a key"),
        ({"order": "spiral"}, "one of random, raster, colouring"),
        ({"order": np.arange(5)}, r"shape \(5,\).*\(156,\)"),
        ({"order": np.zeros(156, int)}, "no permutation"),
        ({"key": KEY, "max_steps": -1}, "max_steps must .* got -1"),
        ({"key": KEY, "spacing": (1, 0)}, "2 positive numbers"),
        ({"key": KEY, "canvas": (5, 500)}, "holds the image"),
        ({"key": KEY, "block_size": 0}, "block_size must .* got 0"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        icpc.predict(model, IMAGE, **options)
