import dataclasses
import weakref

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import ndimage

from mrfjax import icpc
from tests.icpc import plain

KEY = jax.random.key(0)
IMAGES, LABELS = plain.scenes(4)
WHOLE = np.rint(100 + 30 * IMAGES).clip(0, 255)
# It compiles much sooner than the search, and goes through the same code before and after.
QUICK = icpc.paper(classifier=icpc.Fisher())


def labels_from(images, labels=LABELS, recipe=QUICK, **options):
    model = icpc.fit(images[:-1], labels[:-1], recipe, key=KEY, **options)
    return np.asarray(icpc.predict(model, images[-1], key=KEY).labels)


def samples_of(images, labels, recipe=QUICK, **options):
    """What each stage's classifier is given."""
    seen = []

    class Spy(icpc.Classifier):
        def fit(self, samples, key):
            seen.append(samples)
            return icpc.Fisher().fit(samples, key)

    icpc.fit(images, labels, recipe.replace(classifier=Spy(), reduction=None), key=KEY, **options)
    return seen


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">i2"),
        np.asfortranarray,
        lambda x: x[:, ::-1].copy()[:, ::-1],
        lambda x: x.tolist(),
        jax.numpy.asarray,
        lambda x: x * 1e-6,
        lambda x: x * 1e6,
        lambda x: x + 1e4,
        lambda x: x.astype(np.float64) + 1e12,
    ],
)
def test_storage_scale_and_offset_do_not_change_the_labels(change):
    np.testing.assert_array_equal(labels_from(change(WHOLE)), labels_from(WHOLE))


@pytest.mark.parametrize("values", [(0, 10, 20), (-5, 255, 70000)])
def test_label_values_are_the_users_own(values):
    np.testing.assert_array_equal(labels_from(IMAGES, np.take(values, LABELS)), np.take(values, labels_from(IMAGES)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_anti_aliased_mask_is_two_classes(dtype):
    soft = np.rint(ndimage.gaussian_filter(255.0 * (LABELS == 2), (0, 0.6, 0.6))).astype(dtype)
    assert len(np.unique(soft)) > 8
    np.testing.assert_array_equal(labels_from(IMAGES, soft), labels_from(IMAGES, 255 * (soft > 127)))


def test_images_may_differ_in_size_and_lack_a_class():
    crops = [np.s_[:, :], np.s_[:5, :5], np.s_[:9, 1:], np.s_[:, :]]
    images, labels = ([one[crop] for one, crop in zip(part, crops, strict=True)] for part in (IMAGES, LABELS))
    assert 2 not in labels[1]
    assert (labels_from(images, labels) != LABELS[-1]).mean() < 0.1
    # Padding an image to share a compiled program leaves its vectors as they were.
    together, alone = (samples_of(images[start:3], labels[start:3])[1].vectors for start in (0, 2))
    assert len(together) == 156 + 25 + 108 and {tuple(row[:10]) for row in alone} <= {
        tuple(row[:10]) for row in together
    }


def test_pixels_that_are_not_finite_are_left_out_and_counted():
    images = IMAGES.copy()
    images[:, 5, 5], images[:, 11, 12] = np.nan, np.inf
    result = icpc.predict(icpc.fit(images, LABELS + 1, QUICK, key=KEY), images[0], key=KEY)
    assert result.num_outside == 2 and result.labels[11, 12] == 1
    np.testing.assert_allclose(result.probabilities.sum(axis=-1), 1, atol=1e-5)
    assert (result.labels != LABELS[0] + 1).mean() < 0.1


@pytest.mark.parametrize(
    ("image", "truth"),
    [
        ([[3.0]], [[7]]),
        (np.ones((1, 5)), np.zeros((1, 5))),
        (np.arange(130.0)[None], np.arange(130)[None]),
    ],
    ids=["one pixel", "constant, one class", "130 classes"],
)
def test_degenerate_sets_are_learned(image, truth):
    model = icpc.fit([image], [truth], QUICK, key=KEY)
    np.testing.assert_array_equal(icpc.predict(model, image, key=KEY).labels, truth)


def test_scribbles_train_on_the_labelled_pixels_only():
    scribbles = np.where(np.arange(13) % 3 == 1, LABELS, 9)
    assert [len(samples.classes) for samples in samples_of(IMAGES, scribbles, unlabelled=9)] == [4 * 12 * 4] * 2
    assert (labels_from(IMAGES, scribbles, unlabelled=9) != LABELS[-1]).mean() < 0.1


def test_a_budget_keeps_a_rare_class_and_one_image_in_memory():
    alive, most = weakref.WeakValueDictionary(), []

    class OnDemand:
        def __len__(self):
            return 20

        def __getitem__(self, index):
            most.append(len(alive))
            alive[len(most)] = image = IMAGES[index % 4].copy()
            return image

    labels = np.tile(LABELS, (5, 1, 1))
    labels[7, 3, 3] = 3
    for samples in samples_of(OnDemand(), labels, QUICK.replace(max_samples=200)):
        assert len(samples.classes) == 200 and set(samples.classes) == {0, 1, 2, 3}
    assert max(most) <= 2


def test_channels_may_lie_on_any_axis():
    random = np.random.default_rng(0)
    channels = np.stack([LABELS == 1, LABELS == 2], axis=-1) + random.normal(0, 0.2, (*LABELS.shape, 2))
    last = labels_from(channels, channel_axis=-1)
    assert (last != LABELS[-1]).mean() < 0.03
    np.testing.assert_array_equal(labels_from(np.moveaxis(channels, -1, 1), channel_axis=0), last)
    with pytest.raises(ValueError, match=r"\(12, 13, 1\).*2 channels"):
        labels_from([*channels[:3], channels[3, ..., :1]], channel_axis=-1)


def test_grey_and_colour_pictures_may_be_mixed():
    colours = [np.stack([image, image + (truth == 1), image], -1) for image, truth in zip(IMAGES, LABELS, strict=True)]
    model = icpc.fit([IMAGES[0], *colours[1:]], LABELS, QUICK.replace(normalise=True), key=KEY, channel_axis=-1)
    grey, repeated, colour = (
        icpc.predict(model, one, key=KEY) for one in (IMAGES[0], np.dstack([IMAGES[0]] * 3), colours[1])
    )
    assert eqx.tree_equal(grey, repeated) and (colour.labels != LABELS[1]).mean() < 0.1
    with pytest.raises(ValueError, match="with 3 channels"):
        icpc.predict(icpc.fit(colours, LABELS, QUICK, key=KEY, channel_axis=-1), IMAGES[0], key=KEY)


def test_the_key_decides_the_model():
    recipe = QUICK.replace(augmentation=icpc.Augmentation(copies=4))
    first, again, other = (icpc.fit(IMAGES, LABELS, recipe, key=jax.random.key(seed)) for seed in (1, 1, 2))
    assert eqx.tree_equal(first, again) and not eqx.tree_equal(first, other)


def test_images_are_normalised_only_if_that_makes_them_more_alike():
    recipe, gains = QUICK.replace(normalise=None), np.array([1, 30, 0.2, 500])[:, None, None]
    assert not icpc.fit(LABELS, LABELS, recipe, key=KEY).normalised
    assert (labels_from(IMAGES * gains + gains, recipe=recipe) != LABELS[-1]).mean() < 0.1


def test_progress_runs_to_its_end():
    calls = []
    icpc.fit(IMAGES, LABELS, QUICK, key=KEY, progress=lambda *call: calls.append(call))
    assert [call[:2] for call in calls] == [(step, 10) for step in range(1, 11)]


@pytest.mark.parametrize(
    ("images", "labels", "options", "message"),
    [
        ([], [], {}, "0 images and 0 label maps"),
        (IMAGES, LABELS[:3], {}, "4 images and 3 label maps"),
        (IMAGES, LABELS[:, 1:], {}, r"\(12, 13\).*\(11, 13\)"),
        (IMAGES, LABELS + 0.5, {}, "holds 0.5"),
        ([IMAGES[0], IMAGES], [LABELS[0], LABELS], {}, "image 1 is 3-D, but image 0 is 2-D"),
        (IMAGES * 1j, LABELS, {}, "complex"),
        (IMAGES * np.nan, LABELS, {}, "NaN"),
        (IMAGES[0], LABELS[0], {}, r"fit\(\[image\]"),
        (IMAGES * 1e32, LABELS, {}, "at most 1e30"),
        (IMAGES, 0 * LABELS, {"unlabelled": 0}, "unlabelled"),
        (IMAGES, LABELS, {"spacing": [(1, 1)] * 3}, "3 spacings for 4 images"),
        (IMAGES, LABELS, {"spacing": 2.0}, "2 positive numbers"),
        (IMAGES, LABELS, {"channel_axis": 3}, "channels on axis 3"),
        ([np.zeros(2000)], [np.arange(2000)], {}, "2,000 different values"),
    ],
)
def test_bad_training_sets_are_named(images, labels, options, message):
    with pytest.raises(ValueError, match=message):
        icpc.fit(images, labels, key=KEY, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: icpc.paper(radius=-1), "radius must .* got -1"),
        (lambda: icpc.paper(context_radius=0.5), "context_radius must .* got 0.5"),
        (lambda: icpc.paper(classifier=icpc.MLP), "classifier is <class"),
        (lambda: icpc.Recipe(features=[]), "number of features must .* got 0"),
        (lambda: icpc.Recipe(features=["rings"]), "a feature is 'rings'"),
        (lambda: icpc.NearestNeighbours(k=1.5), "whole number from 1 to 64"),
        (lambda: icpc.WideContext(strides=[1]), "number of strides must .* got 1"),
        (lambda: icpc.GaussianDerivatives(scales=[np.nan]), "a scale must .* got nan"),
        (lambda: icpc.ScikitLearn("forest"), "fit and predict"),
        (lambda: dataclasses.replace(QUICK, max_samples=0), "max_samples must .* got 0"),
        (lambda: icpc.fit(IMAGES, LABELS, "paper", key=KEY), "expected a Recipe"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
