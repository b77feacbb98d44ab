"""Ordinary departures from a clean scan. The images are 64x64 or 48x48x48 when padded, as in the other files."""

import numpy as np
import pytest
from scipy import ndimage

import mrfjax as mj
from mrfjax.experiments.benchmarks import segment_scenes
from mrfjax.segmentation.foreground import Foreground
from tests.segmentation.scenes import IMAGE, NOISE, error

pytestmark = pytest.mark.optimised

RADIUS = np.hypot(*np.ogrid[-31.5:32, -31.5:32])
WHITE = np.random.default_rng(0).normal(size=(8, 64, 64))


@pytest.mark.parametrize("value", [400, 1e5, -200])
@pytest.mark.parametrize("kind", ["lesion", "specks"])
def test_outliers_move_nothing_take_the_nearest_class_and_are_shown(kind, value):
    odd = np.hypot(*np.ogrid[-20:20, -10:34]) < 3 if kind == "lesion" else NOISE[1] > 2.2
    plain, result = mj.segment(IMAGE), mj.segment(np.where(odd, value + 15 * NOISE[2], IMAGE))
    assert (result.labels != plain.labels)[~odd].mean() < 0.01
    np.testing.assert_allclose([result.means, result.sigma], [plain.means, plain.sigma], atol=1)
    np.testing.assert_array_equal(result.outliers, odd)
    assert (result.labels[odd] == (3 if value > 0 else 1)).all() and result.num_outliers == odd.sum()


@pytest.mark.parametrize("noise", WHITE[:4], ids=lambda _: "")
def test_a_small_class_goes_before_a_split_of_the_noise(noise):
    truth = 1 + (RADIUS < 25) + (np.hypot(*np.ogrid[-25:39, -25:39]) < 2)
    result = mj.segment(truth + 0.1 * noise)
    assert error(result, truth) == 0 and not result.outliers[truth == 3].any()


@pytest.mark.parametrize("radius", [2, 3, 4])
def test_a_rare_class_goes_before_a_few_sites_in_the_tail_of_a_large_one(radius):
    truth = 1 + (RADIUS < 25) + (np.hypot(*np.ogrid[-25:39, -30:34]) < radius)
    assert all(error(mj.segment(np.array([-1000, 40, 900])[truth - 1] + 15 * noise), truth) == 0 for noise in WHITE)


def test_a_rare_class_does_not_drift_onto_the_blurred_border_of_two_others():
    truth = 1 + (RADIUS < 25) + (np.hypot(*np.ogrid[-25:39, -30:34]) < 3)
    result = mj.segment(ndimage.gaussian_filter(np.array([0.0, 1, 3])[truth - 1], 1) + 0.1 * WHITE[0])
    assert error(result, truth) < 0.01


@pytest.mark.parametrize("noise", WHITE, ids=lambda _: "")
def test_correlated_noise_is_not_taken_for_a_field(noise):
    truth, noise = 1 + (RADIUS < 18), ndimage.gaussian_filter(noise, 1.5)
    image = truth + 0.3 * noise / noise.std()
    assert error(mj.segment(image, 2), truth) < 1.5 * np.mean(1 + (image > 1.5) != truth)


def test_close_classes_are_parted_before_the_blurred_edge_of_a_distant_one():
    depth = ndimage.gaussian_filter(WHITE[0], 3)
    truth = 1 + np.digitize(depth, np.quantile(depth, [0.4, 0.85]))
    image = ndimage.gaussian_filter(np.array([112.0, 100, 170])[truth - 1], 0.6) + 4 * WHITE[1]
    np.testing.assert_allclose(mj.segment(image).means, [100, 112, 170], atol=3)


def test_a_thin_class_goes_before_a_lesion_that_is_far_from_all():
    truth = 1 + (RADIUS > 6) + (RADIUS > 20)
    odd = np.hypot(*np.ogrid[-8:56, -8:56]) < 4.5
    image = np.where(odd, 300, ndimage.gaussian_filter(np.array([30.0, 90, 140])[truth - 1], 1)) + 5 * WHITE[0]
    result = mj.segment(image)
    assert (result.labels != truth)[~odd].mean() < 0.01 and result.outliers[odd].all()


def test_crisp_borders_are_told_under_correlated_noise():
    truth, noise = 1 + (ndimage.gaussian_filter(WHITE[0], 4) > 0), ndimage.gaussian_filter(WHITE[1], 1)
    for blur in (0, 1):
        image = ndimage.gaussian_filter(1.0 * truth, blur) + 0.2 * noise / noise.std()
        assert mj.segment(image, 2).partial_volume == bool(blur)


@pytest.mark.parametrize("air", [-1e4, -1040], ids=["blank", "clipped"])
def test_a_background_without_noise_takes_one_class(air):
    truth = 1 + (RADIUS < 16) + (RADIUS < 11)
    image = np.maximum(np.array([air, -100, 40])[truth - 1] + 12 * WHITE[0], -1024)
    assert error(mj.segment(image, 3, "none"), truth) < 0.002


def test_fractions_are_those_of_a_finer_grid():
    depth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 8)
    fine = np.eye(3)[np.digitize(depth, np.quantile(depth, [0.25, 0.65]))]
    truth = fine.reshape(64, 4, 64, 4, 3).mean((1, 3))
    result = mj.segment(truth @ [45, 110, 150] + 4.5 * WHITE[0], spacing=(2, 2))
    misses, of_probabilities = (
        np.sqrt(np.mean((each - truth) ** 2)) for each in (result.fractions, result.probabilities)
    )
    assert misses < 0.07 and misses < of_probabilities / 2 and result.outliers.mean() < 0.002
    np.testing.assert_allclose(result.fractions.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(result.fraction_volumes, 4 * truth.sum((0, 1)), rtol=0.03)


def test_crisp_borders_have_the_probabilities_for_fractions():
    result = mj.segment(np.pad(IMAGE, 2))
    np.testing.assert_array_equal(result.fractions, result.probabilities)
    assert not result.outliers[result.labels == 0].any()


def classified(image):
    foreground = Foreground.find(image[..., None], None, 3)
    return foreground.window.uncrop(foreground.mask)


@pytest.mark.parametrize(
    "inside", [RADIUS < 25, RADIUS < 36, np.indices((64, 64))[0] > 10], ids=["all", "corners", "side"]
)
@pytest.mark.parametrize("padding", [0, -3024, 1e-6 * WHITE[1]], ids=["zero", "CT", "dust"])
def test_padding_is_outside(inside, padding):
    np.testing.assert_array_equal(classified(np.where(inside, 100 + 10 * WHITE[0], padding)), inside)


@pytest.mark.parametrize("rounded", [False, True])
def test_a_resampled_surround_is_outside_with_its_ringing(rounded):
    image = ndimage.shift(np.where(RADIUS < 22, 100 + 10 * WHITE[0], 0), (0.3, 0.4))
    found = classified(np.rint(image) if rounded else image)
    assert found[RADIUS < 21].all() and not found[RADIUS > 23.5].any()


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3, 1])
def test_zeros_that_are_counts_are_classified(rate):
    counts = np.random.default_rng(0).poisson(np.where(RADIUS < 12, 5, rate).repeat(4, 0).repeat(4, 1))
    assert classified(counts).all()


def test_a_ramp_or_quiet_air_is_no_surround():
    assert classified(np.indices((64, 64))[0]).all()
    assert classified(1000 * (RADIUS < 20) + 0.1 * WHITE[0]).all()


def test_generated_scenes_do_nearly_as_well_as_with_the_true_parameters():
    scenes = [segment_scenes.scene(seed, (64, 64), 2 + seed % 2) for seed in range(500, 520)]
    missed = [scene.settings for scene in scenes if not segment_scenes.passes(*segment_scenes.errors(scene))]
    assert len(missed) <= 1, missed


def test_one_step_of_em_ends():
    fit = mj.estimate(np.pad(IMAGE, ((0, 24), (0, 20)), "reflect"), 3, max_steps=1)
    assert fit.num_steps == 1 and fit.status != mj.Status.RUNNING
