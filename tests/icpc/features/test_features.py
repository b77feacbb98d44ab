import hydra
import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import distance

from mrfjax import icpc
from mrfjax.conf import schema
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.context import simplex
from mrfjax.icpc.features.filters import Span, resample, smooth


def dense(feature, image, spacing=(1, 1)):
    view = View(np.float32(image)[None], np.float32(spacing), np.zeros(2, np.float32), np.float32(image.shape))
    values = jax.jit(lambda view: feature(view)(jax.numpy.arange(image.size, dtype=np.int32)))(view)
    return np.asarray(values).reshape(-1, *image.shape)


def test_smoothing_is_scipys_over_the_pixels_that_are_there():
    image = np.random.default_rng(0).normal(size=(9, 14, 5)).astype(np.float32)
    image[4, 4, 2] = np.nan

    def blur(values):
        return ndimage.gaussian_filter(values, (1, 2, 0), mode="constant", truncate=3)

    expected = np.where(np.isnan(image), np.nan, blur(np.nan_to_num(image)) / blur(1.0 * np.isfinite(image)))
    np.testing.assert_allclose(jax.jit(smooth)(image[None], np.float32([1, 2, 0]))[0], expected, atol=1e-5)


def test_a_long_axis_is_smoothed_by_shifts_with_the_same_result():
    maps = np.random.default_rng(0).normal(size=(2, 3, 200)).astype(np.float32)
    maps[:, 1, 50] = np.nan
    np.testing.assert_allclose(jax.jit(smooth, static_argnums=1)(maps, 1.5), jax.jit(smooth)(maps, 1.5), atol=1e-5)


def test_resampling_averages_down_and_interpolates_up():
    found = jax.jit(resample, static_argnums=2)(
        np.float32([[[0, 4], [2, 6], [8, 8]]]), Span((0, 0), (3, 2)), (2, 4), Span((0, 0), (2, 4)), np.float32([0.5, 2])
    )
    np.testing.assert_allclose(found[0], [[1, 2, 4, 5], [8, 8, 8, 8]])


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 2)])
def test_derivatives_are_in_physical_units(spacing):
    y, x = (np.indices((41, 41)) - 20) * np.reshape(spacing, (2, 1, 1))
    found = dense(icpc.GaussianDerivatives([2]), 3 * x - y + x * y / 2 + x**2 / 4, spacing)[:, 20, 20]
    np.testing.assert_allclose(found, [1, 3 * 2, 0.5 * 4, -1 * 2, 0.5 * 4, 0], atol=0.03)


def test_rings_hold_the_centre_and_the_changes_around_it():
    ramp = np.indices((21, 21))[1] * 1.0
    found = dense(icpc.Rings([0, 1], diagonals=False), ramp)
    np.testing.assert_allclose(found[:, 10, 10], [0, -1, 10, 1, 0, 0, -2, 10, 2, 0], atol=1e-5)
    assert found[3, 10, 20] == 0


def test_a_config_adds_a_feature_to_the_study():
    schema.register()
    with hydra.initialize_config_module("mrfjax.conf", version_base="1.3"):
        config = hydra.compose("config", ["experiment=icpc", "+feature=rings", "experiment.feature.scales=[3]"])
    assert hydra.utils.instantiate(config.experiment).keywords["feature"] == icpc.Rings([3])


def test_a_function_gives_one_map_or_several_and_no_other_shape():
    image = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(dense(icpc.Function(lambda x: -x), image), [-image])
    np.testing.assert_array_equal(
        dense(icpc.Function(lambda x: x[..., None] ** np.ones((1, 1, 2))), image), [image] * 2
    )
    with pytest.raises(ValueError, match=r"shape \(3, 2\); expected \(2, 3\)"):
        dense(icpc.Function(lambda x: x.T), image)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_the_vertices_of_the_simplex_are_equally_far_apart(count):
    vertices = simplex(count)
    np.testing.assert_allclose(((vertices[:, None] - vertices) ** 2).sum(axis=2), 2 - 2 * np.eye(count), atol=1e-12)


@pytest.mark.parametrize("count", [6, 15, 40])
def test_many_classes_are_seen_through_a_few_mixtures_that_tell_them_apart(count):
    view = View(np.zeros((1, 1, count), np.float32), *np.ones((3, 2), np.float32))
    read = jax.jit(lambda maps: icpc.WideContext([0], max_maps=4)(view, maps)(jax.numpy.arange(count)))
    values = np.asarray(read(np.eye(count, dtype=np.float32)[:, None]))
    assert len(values) == 5 * (count - 1) + 9 * 4 and distance.pdist(values[-36:][4::9].T).min() > 0.7


def test_augmentation_moves_labels_with_their_pixels():
    classes = np.random.default_rng(0).integers(0, 5, (20, 30, 1))
    image, moved = icpc.Augmentation()(np.float32(classes[None]), classes, (1, 2, 3), 0, np.random.default_rng(1))
    np.testing.assert_array_equal(np.nan_to_num(image[0], nan=-1), moved)
    assert (moved != classes).mean() > 0.3 and (moved >= 0).mean() > 0.6
