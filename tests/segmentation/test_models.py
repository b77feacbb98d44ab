"""What EM recovers, on images made from known parameters."""

import json

import jax
import numpy as np
import pytest
from scipy import ndimage

import mrfjax as mj
from tests.programs import rounded_products
from tests.segmentation.scenes import GAIN, IMAGE, NOISE, TRUTH, error

CLEAN = 20.0 + 50 * TRUTH


@pytest.mark.parametrize("shaded", [CLEAN * GAIN, CLEAN + 100 * GAIN], ids=["gain", "added"])
def test_a_bias_field_is_found_and_removed(shaded):
    result = mj.segment(shaded + 8 * NOISE[0])
    assert error(result) < 0.005 < 0.05 < error(mj.segment(shaded + 8 * NOISE[0], bias_degree=0))
    assert all(result.corrected[label == TRUTH].std() < 10 for label in (1, 2, 3))


def test_a_known_gain_is_divided_out_and_no_field_is_made_up():
    plain, result = mj.segment(IMAGE), mj.segment(IMAGE * GAIN, gain=GAIN)
    np.testing.assert_array_equal(result.labels, plain.labels)
    np.testing.assert_allclose([plain.corrected, result.corrected], [IMAGE, IMAGE], atol=1e-3)


def test_the_weight_is_that_of_the_prior_that_drew_the_labels():
    draw = jax.jit(lambda weight: mj.sample(mj.MRF(np.zeros((48, 48, 3)), mj.Potts(weight)), jax.random.key(0)))
    noise = np.random.default_rng(0).normal(0, 0.15, (48, 48))
    for weight in (0.0, 0.4, 0.9):
        assert mj.segment(draw(weight) + noise).weight == pytest.approx(weight, abs=0.1)


def test_classes_have_their_own_variances():
    truth = 1 + (TRUTH == 3)
    result = mj.segment(truth + np.where(truth == 1, 0.1, 0.6) * NOISE[0], 2)
    assert result.sigma == pytest.approx([0.1, 0.6], rel=0.15) and error(result, truth) < 0.01


def test_a_thin_vessel_in_noise_is_found():
    truth = np.ones((48, 48), int)
    truth[20:22, 10:22] = 2
    assert error(mj.segment(truth + np.random.default_rng(0).normal(0, 0.22, truth.shape), 2), truth) < 0.001


def test_channels_together_tell_apart_what_neither_can():
    means, mixing = np.array([[0, 0], [0.2, 3e3], [3, 3e3]]), np.array([[0.6, 0], [300, 400]])
    image = means[TRUTH - 1].transpose(2, 0, 1) + np.tensordot(mixing, NOISE[:2], 1)
    result = mj.segment(image, channel_axis=0)
    assert error(result) < 0.005 and result.corrected.shape == image.shape
    np.testing.assert_allclose(result.means / [1, 1e3], means / [1, 1e3], atol=0.1)
    np.testing.assert_allclose(result.covariances.mean(0), mixing @ mixing.T, rtol=0.2)
    again = mj.segment(image, channel_axis=0, means=result.means, covariances=result.covariances)
    assert error(again) < 0.005
    assert error(mj.segment([IMAGE, IMAGE], channel_axis=0)) < 0.015
    assert error(mj.segment([IMAGE, 0 * IMAGE], channel_axis=0)) < 0.015


def test_an_atlas_names_the_classes_and_parts_those_that_look_alike():
    atlas = ndimage.gaussian_filter(255.0 * np.eye(3)[3 - TRUTH], (2, 2, 0))
    assert error(mj.segment(50 * (TRUTH == 2) + 10 * NOISE[0], atlas=atlas), 4 - TRUTH) < 0.01


def test_seeds_are_kept_and_name_their_classes():
    seeds = np.zeros_like(TRUTH)
    seeds[:3, :3], seeds[-1, -1] = 1, 0
    assert error(mj.segment(IMAGE, seeds=seeds), TRUTH % 3 + 1) < 0.015
    seeds[20, 22] = 1
    assert mj.segment(IMAGE, seeds=seeds).labels[20, 22] == 1


@pytest.fixture(scope="module")
def tissue():
    """Folded layers with partial volume and bias, on enough sites that EM samples them."""
    rng = np.random.default_rng(0)
    depth = ndimage.gaussian_filter(rng.normal(size=(96, 96, 96)), 5)
    fine = np.digitize(depth / depth.std(), [-0.9, 0.3])
    values = ndimage.gaussian_filter(np.array([40.0, 100, 140])[fine], 1.2)[::2, ::2, ::2]
    gain = 1 + 0.15 * np.cos(np.linspace(0, 2, 48))[:, None, None] * np.linspace(-1, 1, 48)
    return values * gain + rng.normal(0, 10, values.shape), 1 + fine[::2, ::2, ::2]


def test_partial_volume_is_noticed_and_the_outputs_agree(tissue):
    image, truth = tissue
    result = mj.segment(image, spacing=(2, 2, 2))
    assert result.partial_volume and result.noise == pytest.approx(10, rel=0.05)
    assert error(result, truth) < 0.8 * error(mj.segment(image, partial_volume=False), truth)
    np.testing.assert_allclose(result.means, [40, 100, 140], atol=4)
    np.testing.assert_allclose(result.probabilities.sum(-1), 1, atol=1e-5)
    np.testing.assert_array_equal(result.probabilities.argmax(-1) + 1, result.labels)
    stored = json.loads(json.dumps(result.parameters(), allow_nan=False))
    assert stored["volumes"] == (8 * np.bincount(result.labels.ravel())[1:]).tolist()


def test_a_class_of_a_few_voxels_is_not_missed_by_the_sample():
    truth = np.ones((48, 48, 48), int)
    truth[:, 30:], truth[9:11, 9:11, 9:11] = 2, 3
    image = truth**3 + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    np.testing.assert_array_equal(mj.segment(image).labels, truth)


def test_the_estimation_is_pure_and_runs_on_a_stack():
    stack, masks = np.stack([IMAGE, 3 * IMAGE * GAIN]), np.stack([TRUTH > 0, NOISE[1] < 1.5])
    with jax.numpy_rank_promotion("raise"):
        fits = jax.jit(jax.vmap(lambda image, mask: mj.estimate(image, 3, mask)))(stack, masks)
    assert (np.mean(fits.labels + 1 != TRUTH, (1, 2), where=masks) < 0.025).all()
    np.testing.assert_allclose(fits.means[0, :, 0], mj.segment(IMAGE).means, atol=0.1)
    assert not fits.probabilities[~masks].any()


def test_the_estimation_lowers_for_accelerators_without_the_host_float64_or_rounded_products():
    run = jax.jit(lambda image: mj.estimate(image, 3).labels)
    text = jax.export.export(run, platforms=["cuda", "tpu"])(IMAGE).mlir_module()
    assert "callback" not in text and "f64" not in text and not rounded_products(text)
