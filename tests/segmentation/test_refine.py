import numpy as np
import pytest
from scipy import ndimage
from scipy.special import logit

import mrfjax as mj

ROWS, COLUMNS = np.indices((40, 48))
TRUTH = ((abs(ROWS - 20) < 11) & (abs(COLUMNS - 18) < 10)).astype(int)
TRUTH[4:36, 40] = 1
IMAGE = TRUTH + np.random.default_rng(0).normal(0, 0.1, TRUTH.shape)
COARSE = ndimage.gaussian_filter(np.roll(TRUTH, 2, axis=0).astype(float), 2)


def both(foreground):
    return np.stack([1 - foreground, foreground], axis=-1)


def errors(labels):
    return np.count_nonzero(labels != TRUTH)


def test_a_displaced_border_is_drawn_to_the_edge():
    result = mj.refine(both(COARSE), IMAGE)
    assert errors(result.labels) < errors(COARSE > 0.5) / 3
    assert result.num_changed == np.count_nonzero(result.labels != (COARSE > 0.5))
    np.testing.assert_allclose(result.probabilities.sum(-1), 1, atol=1e-5)
    np.testing.assert_array_equal(result.probabilities.argmax(-1), result.labels)


@pytest.mark.parametrize(
    "image", [IMAGE, 0 * IMAGE, IMAGE - TRUTH, np.nan * IMAGE], ids=["clear", "flat", "noise", "NaN"]
)
def test_specks_go_and_a_sure_prediction_stays_whatever_the_image(image):
    noisy = 4 * TRUTH - 2 + np.random.default_rng(1).normal(0, 1.5, TRUTH.shape)
    assert errors(mj.refine(noisy, image, logits=True).labels) < errors(noisy > 0) / 4
    for doubt in (0, 0.03):
        assert errors(mj.refine(np.clip(TRUTH, doubt, 1 - doubt), image).labels) == 0


@pytest.mark.parametrize("confidence", [0.55, 0.7, 0.9])
def test_a_timid_but_correct_prediction_is_not_overturned(confidence):
    labels = mj.refine(np.where(TRUTH, confidence, 1 - confidence), IMAGE).labels
    np.testing.assert_array_equal(labels[:, :40], TRUTH[:, :40])


def test_the_form_of_the_inputs_changes_nothing():
    wanted = mj.refine(both(COARSE), IMAGE).labels
    hot = IMAGE.copy()
    hot[20, 8] = 1e9
    for found in (
        mj.refine(np.moveaxis(both(COARSE), -1, 0), IMAGE * 1e-6),
        mj.refine(COARSE, IMAGE + 1e9, spacing=(0.01, 0.01)),
        mj.refine(logit(COARSE.clip(1e-7, 1 - 1e-7)), IMAGE[None], channel_axis=0, logits=True),
        mj.refine(COARSE, hot),
    ):
        assert np.count_nonzero(found.labels != wanted) <= 2


def test_sites_without_a_prediction_are_left_out():
    inside = COLUMNS > 12
    result = mj.refine(both(COARSE) * inside[..., None], IMAGE)
    assert not result.labels[~inside].any()
    assert not result.probabilities[~inside].any()
    assert errors(np.where(inside, result.labels, TRUTH)) < errors(COARSE > 0.5) / 3


def test_far_slices_of_many_channels_do_not_sway_each_other():
    truth = np.stack([TRUTH[8:24, :16], np.full((16, 16), 2), TRUTH[8:24, :16]])
    image = np.random.default_rng(0).normal(size=(*truth.shape, 6))
    unsure = 0.3 + 0.1 * np.eye(3)[truth]
    assert (mj.refine(unsure, image, (30, 1, 1), channel_axis=-1).labels == truth).mean() > 0.97


@pytest.mark.parametrize(
    ("probabilities", "options", "message"),
    [
        (both(COARSE) * 5 - 2, {}, "logits=True"),
        (np.log(both(COARSE).clip(0.01)), {}, "logits=True"),
        (both(COARSE) / 2, {}, "sum to 0.5"),
        (both(COARSE) * 0, {}, "sum to 0"),
        (both(np.where(TRUTH, np.nan, 0)), {}, "NaN"),
        (both(np.where(TRUTH, np.inf, 0)), {"logits": True}, "NaN or inf"),
        (both(COARSE)[1:], {}, r"\(39, 48, 2\).*\(40, 48\)"),
        (np.zeros((40, 40, 48)), {}, "ambiguous"),
        (COARSE, {"scale": 0}, "scale must lie"),
        (COARSE, {"weight": -1}, "weight must lie"),
    ],
)
def test_what_is_not_a_probability_is_refused(probabilities, options, message):
    with pytest.raises(ValueError, match=message):
        mj.refine(probabilities, IMAGE, **options)
