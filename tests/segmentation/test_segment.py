import jax
import numpy as np
import pytest
from scipy import ndimage

from mrfjax import ICM, CrossEntropy, GraphCut, TiledCrossEntropy, phantoms
from mrfjax.core.loop import Status
from mrfjax.io import Image
from mrfjax.segmentation.pipeline import segment
from tests.segmentation.scenes import IMAGE, TRUTH, error


@pytest.fixture(scope="module")
def plain():
    return segment(IMAGE)


def test_classes_are_estimated_and_smoothing_helps(plain):
    np.testing.assert_allclose(plain.means, [70, 120, 170], atol=3)
    assert plain.sigma == pytest.approx([15] * 3, rel=0.1) and not plain.partial_volume
    assert (plain.surround, plain.num_not_finite, plain.status) == (None, 0, Status.CONVERGED)
    assert error(plain) < 0.015 < 0.04 < error(segment(IMAGE, weight=0, partial_volume=False))


@pytest.mark.parametrize("solver", [None, ICM()])
def test_the_energy_is_that_of_the_given_model(solver):
    result = segment(IMAGE, means=[170, 70, 120], sigma=15, weight=2, solver=solver)
    labels = result.labels.astype(int)
    edges = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))
    assert result.energy == pytest.approx(np.sum((IMAGE - 20 - 50 * labels) ** 2) / 450 + 2 * edges, rel=1e-5)


def test_means_or_sigma_can_be_given_alone(plain):
    assert segment(IMAGE, means=[70, 120, 170]).sigma == pytest.approx([15] * 3, rel=0.1)
    result = segment(IMAGE, sigma=[20, 18, 16])
    assert result.sigma == pytest.approx([20, 18, 16]) and result.means == pytest.approx(plain.means, abs=1)


def test_a_class_that_nothing_belongs_to_gives_no_nan():
    result = segment(IMAGE, means=[70, 150, 5000])
    assert result.counts[2] == 0 and np.isfinite([*result.sigma, result.energy, result.probabilities.sum()]).all()


@pytest.mark.parametrize(
    "same",
    [
        IMAGE.astype(np.uint8),
        IMAGE.astype(">i2"),
        np.asfortranarray(IMAGE),
        IMAGE[::-1].copy()[::-1],
        IMAGE[:, None],
        IMAGE.tolist(),
        jax.numpy.asarray(IMAGE),
        IMAGE * 1e-6,
        IMAGE * 1e6,
        IMAGE + 1e4,
        IMAGE.astype(np.float64) * 1e100,
    ],
    ids=lambda _: "",
)
def test_storage_scale_and_offset_change_nothing(same, plain):
    np.testing.assert_array_equal(segment(same).labels.squeeze(), plain.labels)


@pytest.mark.parametrize("padding", [1, ((30, 0), (5, 200))])
def test_padding_changes_nothing_whether_masked_or_found(padding, plain):
    padded, expected = np.pad(IMAGE, padding, constant_values=-1000), np.pad(plain.labels, padding)
    np.testing.assert_array_equal(segment(padded, mask=255 * (expected > 0)).labels, expected)
    np.testing.assert_array_equal(segment(np.pad(padded, 1, constant_values=-1000)).labels, np.pad(expected, 1))


def test_jaxs_64_bit_mode_changes_nothing(plain):
    with jax.enable_x64(True):
        result = segment(IMAGE)
        np.testing.assert_array_equal(result.probabilities, plain.probabilities)


def test_a_surround_is_outside_unless_the_mask_is_none():
    truth = np.pad(TRUTH, 4)
    result = segment(np.pad(IMAGE, 4))
    assert result.surround == 0 and ((result.labels == 0) == (truth == 0)).all()
    everything = segment(IMAGE * (TRUTH < 3), 3, "none")
    assert everything.surround is None and error(everything, TRUTH % 3 + 1) < 0.02


def test_the_surround_is_only_what_the_border_reaches():
    kept = np.random.default_rng(0).random(IMAGE.shape) < 0.55
    labels = segment(np.pad(IMAGE * kept, 1)).labels[1:-1, 1:-1]
    np.testing.assert_array_equal(labels > 0, ndimage.binary_fill_holes(kept))


def test_noise_clipped_at_zero_is_no_surround():
    result = segment(np.maximum(170 - IMAGE, 0))
    assert result.surround is None and result.labels.min() == 1


@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_two_values_are_two_classes_even_with_one_on_the_border(dtype):
    truth = TRUTH == 2
    np.testing.assert_array_equal(segment((255 * truth).astype(dtype), 2).labels, truth + 1)


def test_rare_vessels_among_zeros_are_found():
    image = np.zeros_like(IMAGE)
    image[20, 10:26] = np.linspace(150, 250, 16)
    np.testing.assert_array_equal(segment(image, 2, "none").labels, 1 + (image > 0))


def test_values_that_are_not_finite_stay_outside_and_hot_pixels_take_no_class(plain):
    image = IMAGE.copy()
    image[[3, 20, 30, 35], [3, 20, 30, 5]] = [np.nan, np.inf, -np.inf, 1e30]
    result = segment(image)
    assert result.num_not_finite == 3 and np.isfinite(result.energy)
    np.testing.assert_array_equal(result.labels == 0, ~np.isfinite(image))
    assert (result.labels != plain.labels).mean() < 0.01


@pytest.mark.parametrize(
    ("image", "num_classes", "expected"),
    [
        (np.array([[0, 255]], np.uint8), 2, [[1, 2]]),
        ([[7.0]], 1, [[1]]),
        (np.arange(130)[None], 130, 1 + np.arange(130)[None]),
    ],
)
def test_tiny_grids_and_extreme_class_counts(image, num_classes, expected):
    np.testing.assert_array_equal(segment(image, num_classes).labels, expected)


def test_three_slices_are_a_volume_and_spacing_uncouples_them():
    truth = np.asarray(phantoms.bars((8, 9, 3), 1))
    image = truth + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    options = {"means": [0, 1], "sigma": 0.5, "weight": 3}
    np.testing.assert_array_equal(segment(image, 2, spacing=(1, 1, 20), **options).labels, truth + 1)
    # Mean field moves a site at a time, so it leaves a whole slice only where the evidence for that is faint.
    for merging in ({"sigma": 2}, {"solver": GraphCut()}):
        assert len(np.unique(segment(image, 2, **options | merging).labels)) == 1


def test_a_key_decides_the_samples_but_not_the_class_order(plain):
    first, again, other = (segment(IMAGE, solver=TiledCrossEntropy(), key=jax.random.key(n)) for n in (1, 1, 2))
    np.testing.assert_array_equal(first.labels, again.labels)
    assert first.energy <= plain.energy + 1 and first.num_steps != plain.num_steps
    assert (first.labels != other.labels).mean() < 0.01 and (other.labels != TRUTH).mean() < 0.015


def test_the_papers_ce_on_a_volume_warns_before_it_starts():
    volume = np.random.default_rng(0).random((60, 50, 40))
    with pytest.raises(UserWarning, match=r"120,000 sites takes roughly \d+ (minutes|hours).*tiled CE"):
        segment(volume, solver=CrossEntropy())


@pytest.mark.parametrize(
    ("image", "options", "words"),
    [
        (np.full((4, 4), 5), {}, r"constant \(5\)"),
        (np.eye(4), {}, "2 distinct values, too few for 3 classes"),
        (np.full((4, 4), np.nan), {}, "no finite values"),
        (np.ones((4, 4), complex), {}, "real numbers"),
        (IMAGE, {"mask": np.ones((44, 40))}, r"\(44, 40\).*\(40, 44\)"),
        (IMAGE, {"mask": np.zeros((40, 44))}, "mask is empty"),
        (IMAGE, {"mask": "mask.png"}, "must be an array"),
        (IMAGE, {"num_classes": 256}, "1 to 255, but got 256"),
        (IMAGE, {"spacing": (1, 0)}, "2 positive numbers"),
        (IMAGE, {"spacing": (1, 1, 1)}, "2 positive numbers"),
        (IMAGE, {"means": [1, 2]}, "3 different means"),
        (IMAGE, {"means": [1, 2, np.inf]}, "finite"),
        (IMAGE, {"sigma": 0}, "positive"),
        (IMAGE, {"weight": np.nan}, "weight must lie in"),
        (IMAGE, {"num_classes": 2.5}, "but got 2.5"),
        (IMAGE, {"bias_degree": 9}, "0 to 8, but got 9"),
        (IMAGE, {"gain": -IMAGE}, "gain must be positive"),
        (IMAGE, {"seeds": 2 * TRUTH}, "from 1 to 3, or 0 for none, but one is 6"),
        (IMAGE, {"atlas": np.ones((40, 44, 2))}, r"\(40, 44, 2\).*\(40, 44, 3\)"),
        (IMAGE, {"channel_axis": 1}, "44 channels, over the limit"),
        (IMAGE, {"channel_axis": 2}, "axis 2"),
        (IMAGE, {"means": np.eye(3)}, "3 channels, but the image has 1"),
        (IMAGE, {"covariances": [[-1]]}, "positive definite"),
        (IMAGE, {"covariances": [[1]], "sigma": 1}, "not both"),
        (np.zeros((2100, 2100), np.uint8), {"num_classes": 255, "mask": "none"}, "over the limit"),
    ],
)
def test_bad_input_is_named(image, options, words):
    with pytest.raises(ValueError, match=words):
        segment(image, **options)


def test_a_solvers_name_and_a_whole_image_are_named_as_such():
    with pytest.raises(TypeError, match="a solver such as"):
        segment(IMAGE, solver="icm")
    with pytest.raises(TypeError, match=r"pass its \.values"):
        segment(Image(IMAGE))
