import dataclasses

import jax
import numpy as np
import pytest

from mrfjax import Status, icpc
from mrfjax.icpc.grey_range import GreyRange
from tests.icpc import plain

KEY = jax.random.key(0)
IMAGES, LABELS = plain.scenes(4)
BYTES = np.rint(100 + 30 * IMAGES).clip(0, 255).astype(np.uint8)
SCALES = {"8 bits": lambda x: x, "16 bits": lambda x: x * np.uint16(257), "fractions": lambda x: np.float32(x / 255)}


def trained(images):
    return icpc.fit(images, LABELS, icpc.paper(classifier=icpc.Fisher()), key=KEY)


def labels(model, image, **options):
    return icpc.predict(model, image, key=KEY, **options).labels


def gain(training, image):
    return GreyRange.of(training.reshape(1, -1).astype(float), training.dtype).gain(image[None])


@pytest.mark.parametrize("name", SCALES)
def test_a_picture_gets_the_same_labels_on_each_usual_scale(name):
    model = trained(SCALES[name](BYTES))
    for convert in SCALES.values():
        np.testing.assert_array_equal(labels(model, convert(BYTES[0])), labels(model, SCALES[name](BYTES[0])))


@pytest.mark.parametrize(
    "image",
    [BYTES[0] * np.uint16(16), BYTES[0] * 4.0, BYTES[0] / 50, BYTES[0] - 1000.0],
    ids=["12-bit", "10-bit", "dim", "CT"],
)
def test_any_other_scale_is_an_error_with_both_ranges(image):
    with pytest.raises(
        ValueError, match=f"from {image.min():g} to {image.max():g}, .* {BYTES.min()} to {BYTES.max()};"
    ):
        labels(trained(BYTES), image)


def test_a_given_gain_is_trusted_and_under_jit_a_wrong_scale_is_a_status():
    model = trained(BYTES)
    np.testing.assert_array_equal(labels(model, BYTES[0] * 16.0, gain=1 / 16), labels(model, BYTES[0]))
    run = jax.jit(lambda image: icpc.predict(model, image, key=KEY))
    assert run(BYTES[0] * np.float32(16)).status == Status.INVALID
    np.testing.assert_array_equal(run(np.float32(BYTES[0] / 255)).labels, labels(model, BYTES[0]))


def test_empty_tiles_hot_pixels_and_other_exposures_are_left_alone():
    camera = np.random.default_rng(0).poisson(100 + 3000 * (np.arange(40_000) % 10 == 0)).astype(np.uint16)
    hot = np.append(camera, np.uint16(65535))
    for image in (camera[camera < 200], hot, 2 * camera, camera // 4, 0 * camera, camera * np.nan, np.float32(camera)):
        assert gain(camera, image) == 1
    assert gain(BYTES // 20, BYTES) == gain(BYTES, BYTES // 200) == gain(BYTES, np.uint16(BYTES)) == 1
    with pytest.raises(ValueError, match="trained on"):
        gain(camera, np.uint8(camera // 16))


def test_a_few_objects_on_black_tell_their_scale_too():
    sparse = np.uint8(200) * (np.arange(1000) < 3)
    assert gain(sparse, sparse * np.uint16(256)) == 1 / 257 and gain(np.float32(sparse / 255), sparse) == 1 / 255


def test_a_model_that_was_saved_without_its_range_guesses_it():
    model = trained(BYTES)
    old = dataclasses.replace(model, grey_range=GreyRange.around(model.origin, model.unit))
    for convert in (*SCALES.values(), np.float32):
        np.testing.assert_array_equal(labels(old, convert(BYTES[0])), labels(model, BYTES[0]))
