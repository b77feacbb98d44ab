import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mrfjax import metrics


def test_scores_match_their_definitions_under_vmap():
    predicted, true = np.random.default_rng(0).integers(0, 3, (2, 4, 9, 7)).astype(np.uint8)
    dice, jaccard = (jax.vmap(lambda p, t, f=f: f(p, t, 3))(predicted, true) for f in (metrics.dice, metrics.jaccard))
    for index, label in np.ndindex(4, 3):
        ours, theirs = predicted[index] == label, true[index] == label
        assert dice[index, label] == pytest.approx(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
        assert jaccard[index, label] == pytest.approx((ours & theirs).sum() / (ours | theirs).sum())


def test_the_error_can_be_confined_to_a_mask():
    predicted, true = np.array([0, 1, 2, 2]), np.array([0, 1, 1, 2])
    assert metrics.error_rate(predicted, true) == 0.25
    assert metrics.error_rate(predicted, true, np.array([0, 0, 255, 255])) == 0.5


def test_absent_labels_are_nan_and_negative_labels_count_for_none():
    np.testing.assert_allclose(metrics.dice(np.array([0, -1, 1]), np.array([0, -1, 0]), 3), [2 / 3, 0, np.nan])


ON, SHIFTED = np.array([0, 1, 1, 1, 0]), np.array([0, 0, 1, 1, 0])
SCORES = [metrics.error_rate, lambda a, b: metrics.dice(a, b, 2), lambda a, b: metrics.surface_distances(a, b).mean]


@pytest.mark.parametrize("score", SCORES)
def test_nearly_whole_labels_are_rounded_and_fractions_refused(score):
    for near in (ON * 0.99995, np.where(ON, 0.98, 0.02), ON.astype(">i2")):
        np.testing.assert_array_equal(score(near, SHIFTED), score(ON, SHIFTED))
    with pytest.raises(ValueError, match="threshold probabilities"):
        score(ON * 0.7, SHIFTED)
    assert np.isnan(jax.jit(score)(ON * 0.7, SHIFTED)).all()


def test_masks_of_0_and_255_give_the_right_figure_or_an_error():
    assert metrics.error_rate(ON * 255, SHIFTED * 255) == pytest.approx(0.2)
    assert metrics.surface_distances(ON, SHIFTED * 255) == metrics.surface_distances(ON, SHIFTED)
    with pytest.raises(ValueError, match="0 and 255"):
        metrics.error_rate(ON, SHIFTED * 255)
    with pytest.raises(ValueError, match="0 to 1, but one is 255"):
        metrics.jaccard(ON * 255, SHIFTED * 255, 2)


@pytest.mark.parametrize("outside", [np.nan, 1e-7])
def test_nan_and_dust_are_outside_a_mask(outside):
    mask = np.where(ON, 1, outside)
    for error_rate in (metrics.error_rate, jax.jit(metrics.error_rate)):
        assert error_rate(ON, SHIFTED, mask * [1, 0.01, 1, 9, 1]) == pytest.approx(1 / 3)
    assert metrics.surface_distances(mask, SHIFTED) == metrics.surface_distances(ON, SHIFTED)


def test_shapes_never_broadcast():
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        metrics.error_rate(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize(("shape", "spacing"), [((13, 17), (1, 1)), ((6, 9, 7), (2.5, 0.7, 1))])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), shares=st.tuples(*[st.sampled_from([0.001, 0.1, 0.6, 1])] * 2))
def test_surface_distances_match_scipys_distance_transform(shape, spacing, seed, shares):
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).random((2, *shape)), 1, axes=range(1, len(shape) + 1))
    masks = [field <= np.quantile(field, share) for field, share in zip(fields, shares, strict=True)]
    surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in masks]
    distances = np.concatenate([ndimage.distance_transform_edt(~a, spacing)[b] for a, b in (surfaces, surfaces[::-1])])
    expected = np.percentile(distances, 95), distances.mean()
    np.testing.assert_allclose(metrics.surface_distances(*masks, spacing), expected, rtol=1e-4, atol=1e-6)


def test_a_slice_has_the_same_surface_in_a_volume_and_an_empty_mask_has_none():
    masks = np.zeros((2, 13, 17), bool)
    masks[0, 2:9, 3:12], masks[1, 4:9, 3:15] = True, True
    assert metrics.surface_distances(*masks[:, :, None], (1, 5, 1)) == metrics.surface_distances(*masks)
    assert np.isnan(metrics.surface_distances(masks[0], 0 * masks[1])).all()
    with pytest.raises(ValueError, match="each of 2 axes"):
        metrics.surface_distances(*masks, (1, 1, 1))
