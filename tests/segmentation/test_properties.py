"""What holds for any image. The sizes vary within a few padded shapes, so that few programs compile."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mrfjax as mj

pytestmark = pytest.mark.optimised

SHAPES = st.one_of(
    st.tuples(st.tuples(st.integers(33, 48), st.integers(33, 48)), st.integers(2, 3)),
    st.tuples(st.tuples(st.integers(5, 8), st.integers(9, 16), st.just(3)), st.just(2)),
)
DTYPES = st.sampled_from(["u1", ">i2", "<u2", "i8", "f2", ">f4", "f8"])
seeded = settings(max_examples=40, deadline=None, phases=[Phase.generate], derandomize=True, database=None)


@st.composite
def scenes(draw):
    """Blocks of K labels, a mask whose box is the whole grid, and a generator for anything else."""
    shape, num_classes = draw(SHAPES)
    rng, block = np.random.default_rng(draw(st.integers(0, 2**16))), draw(st.integers(1, 4))
    truth = rng.integers(0, num_classes, shape)[np.ix_(*(np.arange(size) // block for size in shape))]
    mask = rng.random(shape) < draw(st.sampled_from([0.3, 0.9, 1.0]))
    mask.flat[[*range(num_classes), -1]], truth.flat[:num_classes] = True, range(num_classes)
    return truth, mask, num_classes, rng


@seeded
@given(scenes(), DTYPES, st.lists(st.integers(0, 255), min_size=3, max_size=3, unique=True), st.integers(0, 2))
def test_exact_values_are_their_own_classes(scene, dtype, values, new_axis):
    truth, mask, num_classes, _ = scene
    image = np.sort(values[:num_classes])[truth].astype(dtype)
    result = mj.segment(np.expand_dims(image, new_axis), num_classes, np.expand_dims(mask, new_axis))
    np.testing.assert_array_equal(result.labels.squeeze(new_axis), mask * (truth + 1))


@seeded
@given(scenes(), st.integers(-8, 8), st.sampled_from([0, -1e4, 1e6]), st.integers(1, 255), st.integers(0, 5))
def test_scale_offset_and_whatever_is_outside_change_nothing(scene, power, offset, mask_value, padding):
    truth, mask, num_classes, rng = scene
    image = truth + rng.normal(0, 0.3, truth.shape)
    other = np.pad(np.where(mask, (image + offset) * 10.0**power, rng.choice([np.nan, 1e300, 0])), padding)
    expected = np.pad(mj.segment(image, num_classes, mask).labels, padding)
    np.testing.assert_array_equal(mj.segment(other, num_classes, np.pad(mask_value * mask, padding)).labels, expected)


@seeded
@given(scenes(), st.sampled_from(["normal", "standard_cauchy", "exponential", "poisson"]), st.floats(0.1, 10))
def test_any_values_give_a_finite_and_ordered_result(scene, distribution, step):
    truth, mask, num_classes, rng = scene
    image = getattr(rng, distribution)(size=truth.shape) ** rng.choice([1, 5])
    result = mj.segment(image, num_classes, mask, (step, *[1] * (truth.ndim - 1)))
    np.testing.assert_array_equal(result.labels > 0, mask)
    np.testing.assert_allclose(result.probabilities.sum(-1), mask, atol=1e-5)
    assert (np.diff(result.means) >= 0).all() and result.labels.max() <= num_classes
    assert np.isfinite([*result.sigma, result.weight, result.energy, result.corrected.sum()]).all()


def test_an_offset_changes_no_label_even_where_no_classes_stand_out():
    for image in np.random.default_rng(0).normal(size=(20, 5, 13, 3)):
        np.testing.assert_array_equal(*(mj.segment(image + offset, 2, "none").labels for offset in (0, 1e6)))
