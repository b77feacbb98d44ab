import jax
import numpy as np
import pytest

from mrfjax import metrics


def test_scores_match_their_definitions_under_vmap():
    predicted, true = np.random.default_rng(0).integers(0, 3, (2, 4, 9, 7)).astype(np.uint8)
    dice, jaccard = (
        jax.vmap(lambda p, t, f=f: f(p, t, 3))(predicted, true) for f in (metrics.dice, metrics.jaccard)
    )
    for index, label in np.ndindex(4, 3):
        ours, theirs = predicted[index] == label, true[index] == label
        assert dice[index, label] == pytest.approx(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
        assert jaccard[index, label] == pytest.approx((ours & theirs).sum() / (ours | theirs).sum())


def test_the_error_can_be_confined_to_a_mask():
    predicted, true = np.array([0, 1, 2, 2]), np.array([0, 1, 1, 2])
    assert metrics.error_rate(predicted, true) == 0.25
    assert metrics.error_rate(predicted, true, np.array([0, 0, 255, 255])) == 0.5


def test_absent_labels_are_nan_and_labels_out_of_range_count_for_none():
    dice = metrics.dice(np.array([0, -1, 7, 1]), np.array([0, -1, 7, 0]), 3)
    np.testing.assert_allclose(dice, [2 / 3, 0, np.nan])


def test_shapes_never_broadcast():
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        metrics.error_rate(np.zeros((3, 1)), np.zeros(3))
