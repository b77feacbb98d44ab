import types

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from mrfjax import io, plots

RNG = np.random.default_rng(0)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    return [np.asarray(image.get_array()) for image in ax.images]


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 3), (6, 8, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, bool])
def test_labels_tint_an_image_and_zero_stays_clear(ax, shape, dtype):
    labels = RNG.integers(0, 3, (6, 8))
    assert plots.overlay((200 * RNG.random(shape)).astype(dtype), labels, spacing=(2, 1), title="a", ax=ax) is ax
    picture, tints = drawn(ax)
    assert (picture.shape[:2], ax.get_aspect(), ax.get_title()) == ((6, 8), 2, "a")
    np.testing.assert_array_equal(tints[..., 3] > 0, labels > 0)
    np.testing.assert_array_equal(drawn(plots.label_map(labels, ax=ax))[-1], tints[..., :3])
    ax.figure.draw_without_rendering()


def test_views_pass_through_a_small_object_to_one_scale(ax):
    labels = np.zeros((10, 12, 5), int)
    labels[7, 2, 1] = 4
    volume = RNG.random(labels.shape)
    plots.views(volume, labels, spacing=(1, 1, 3), ax=ax)
    for found, expected in zip(drawn(ax)[::2], (volume[7], volume[:, 2], volume[..., 1]), strict=True):
        np.testing.assert_array_equal(found, expected)
    sizes = [np.diff(image.get_extent())[::2] for image in ax.images[::2]]
    np.testing.assert_allclose(sizes, [(15, 12), (15, 10), (12, 10)])


def test_a_scan_is_shown_the_same_way_however_it_is_stored():
    values, labels = RNG.random((4, 5, 6)), RNG.integers(1, 3, (4, 5, 6))
    affine = np.array([[0, 0, -1, 3], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]], float)
    one, other = Figure().subplots(2)
    plots.views(io.Image(values, located=True, order="xyz"), labels, at=(0, 1, 2), ax=one)
    plots.views(io.Image(values[::-1].T, affine, located=True, order="xyz"), labels[::-1].T, at=(2, 1, 3), ax=other)
    assert drawn(one)[4][0, -1] == values[-1, -1, 2]  # front right is at the top right of the axial view
    for a, b in zip(drawn(one), drawn(other), strict=True):
        np.testing.assert_array_equal(a, b)


def test_doubt_is_the_chance_of_the_other_labels_and_none_outside_a_mask(ax):
    plots.doubt([[[0.7, 0.2, 0.1], [0, 0, 0]], [[0, 1, 0], [0.5, 0, 0.5]]], ax=ax)
    np.testing.assert_allclose(drawn(ax)[0], [[0.3, 0], [0, 0.5]], atol=1e-6)
    assert ax.images[0].get_clim() == pytest.approx((0, 2 / 3))


def test_histories_share_the_current_axes():
    pyplot.switch_backend("agg")
    run = types.SimpleNamespace(history=[5, 3, np.nan], num_steps=2, energy=3, lower_bound=2.5)
    ax = plots.history(run, label="first")
    assert plots.history(types.SimpleNamespace(**vars(run) | {"lower_bound": -np.inf}), label="second") is ax
    pyplot.close()
    assert [list(line.get_ydata()) for line in ax.lines] == [[5, 3], [2.5, 2.5], [5, 3]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["first", "second"]


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_flat_image_is_drawn(ax, value):
    plots.overlay(np.full((3, 5), value), ax=ax).figure.draw_without_rendering()
    assert ax.images[0].norm.vmin < ax.images[0].norm.vmax


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: plots.overlay(np.zeros((4, 5)), np.zeros((5, 4))), r"\(5, 4\), but the image has \(4, 5\)"),
        (lambda: plots.overlay(np.zeros(4)), "an image or a volume"),
        (lambda: plots.label_map(np.full((4, 5), 0.5)), "whole numbers"),
        (lambda: plots.views(np.zeros((4, 5, 6)), at=(4, 0, 0)), "a voxel"),
        (lambda: plots.doubt(None), "probabilities of shape"),
        (lambda: plots.history(types.SimpleNamespace(history=np.zeros((2, 3)))), "one call"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
