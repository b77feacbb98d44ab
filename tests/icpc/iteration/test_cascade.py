import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mrfjax import Status, icpc
from mrfjax.icpc.iteration import islands
from mrfjax.icpc.training import fit
from mrfjax.icpc.training.dataset import Dataset
from tests.icpc import plain

KEY = jax.random.key(0)
IMAGES, LABELS = plain.scenes(8, (40, 44), noise=1.0)
SMALL = icpc.Recipe(
    features=[icpc.Position(relative=True), icpc.GaussianDerivatives([1], order=1)],
    context=icpc.WideContext(scales=[1], strides=[2, 1]),
    classifier=icpc.Fisher(),
)


@pytest.fixture(scope="module")
def model():
    return icpc.fit(IMAGES[:6], LABELS[:6], SMALL, key=KEY)


def test_the_default_recipe_learns_from_a_few_noisy_images():
    brief = icpc.default(classifier=icpc.MLP(hidden=[32], max_steps=256, batch_size=128, learning_rate=0.02))
    context = dataclasses.replace(brief.context, strides=[2, 1])
    model = icpc.fit(
        IMAGES[:6], LABELS[:6], brief.replace(context=context, augmentation=icpc.Augmentation(24)), key=KEY
    )
    assert model.connected == (1, 2)
    calls = []
    results = [icpc.predict(model, image, progress=lambda *call: calls.append(call)) for image in IMAGES[6:]]
    assert (LABELS[6:] != [result.labels for result in results]).mean() < 0.06
    assert results[0].status == Status.CONVERGED and results[0].num_steps == len(model.stages) - 1
    assert calls[-1][:2] == (len(model.stages),) * 2
    np.testing.assert_allclose(results[0].probabilities.sum(axis=-1), 1, atol=1e-5)


def test_a_round_of_context_lowers_the_error_and_max_steps_stops_before_it(model):
    full, cut = (icpc.predict(model, IMAGES[7], max_steps=steps) for steps in (1, 0))
    assert (full.labels != LABELS[7]).sum() < (full.initial_labels != LABELS[7]).sum()
    assert cut.status == Status.MAX_STEPS and (cut.labels == full.initial_labels).all()
    with pytest.raises(ValueError, match="all pixels at once"):
        icpc.predict(model, IMAGES[7], order="raster")


def test_blocks_give_the_probabilities_of_the_whole_also_under_jit_and_vmap(model):
    images = IMAGES[6:].copy()
    images[:, 18:21, 14] = np.nan
    blocked = jax.jit(jax.vmap(lambda image: icpc.predict(model, image, block_size=9).probabilities))(images)
    np.testing.assert_allclose(blocked, [icpc.predict(model, image).probabilities for image in images], atol=1e-4)


@pytest.mark.parametrize(("strides", "spacing"), [((2, 1, 1), (1, 1)), ((2, 1), (1.3, 0.9))])
def test_an_image_streamed_in_blocks_gets_the_result_of_the_whole(model, strides, spacing):
    stages = (*model.stages, model.stages[1])[: len(strides)]
    model, calls = dataclasses.replace(model, strides=strides, stages=stages, connected=(1,)), []
    image = IMAGES[7].copy()
    image[5, 6] = np.nan
    whole = icpc.predict(model, image, spacing=spacing)
    found = icpc.predict(model, image, spacing=spacing, block_size=4, progress=lambda *call: calls.append(call))
    np.testing.assert_allclose(found.probabilities, whole.probabilities, atol=1e-4)
    assert (found.labels == whole.labels).all() and (found.initial_labels == whole.initial_labels).all()
    assert isinstance(found.labels, np.ndarray) and found.num_outside == 1 and calls[-1][0] == calls[-1][1] > 100


def test_a_canvas_changes_no_result_at_another_spacing_either(model):
    image = IMAGES[7, :37, :41].copy()
    image[5, 6] = np.nan
    alone, padded = (icpc.predict(model, image, spacing=(1.3, 0.9), canvas=canvas) for canvas in (None, (48, 45)))
    np.testing.assert_allclose(padded.probabilities, alone.probabilities, atol=1e-4)
    assert padded.num_outside == 1


def test_finer_pixels_give_the_same_model_and_the_same_labels(model):
    def finer(values):
        return values.repeat(2, axis=0)

    mixed = ([finer(part[0]), *part[1:6]] for part in (IMAGES, LABELS))
    other = icpc.fit(*mixed, SMALL, key=KEY, spacing=[(0.5, 1), *[(1, 1)] * 5])
    expected = np.asarray(icpc.predict(model, IMAGES[7]).labels)
    assert other.spacing == (1, 1) and (icpc.predict(other, IMAGES[7]).labels != expected).mean() < 0.002
    assert (icpc.predict(model, finer(IMAGES[7]), spacing=(0.5, 1)).labels != finer(expected)).mean() < 0.03
    with pytest.raises(ValueError, match="the same units"):
        icpc.predict(model, IMAGES[7], spacing=(1000, 1000))


def test_a_volume_is_learned_from_scribbles_in_a_few_slices():
    images, labels = plain.scenes(1, (14, 15, 16))
    scribbles = np.full_like(labels, -1)
    scribbles[:, ::2, :, 2::3] = labels[:, ::2, :, 2::3]
    model = icpc.fit(images, scribbles, SMALL, key=KEY, unlabelled=-1, spacing=(1, 1, 2))
    assert (icpc.predict(model, images[0]).labels != labels[0]).mean() < 0.08


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), count=st.integers(1, 4))
def test_islands_are_all_but_the_largest_of_scipys_regions(seed, count):
    classes = np.random.default_rng(seed).integers(-1, count, (17, 23))
    expected = np.zeros(classes.shape, bool)
    for label in range(count):
        regions, _ = ndimage.label(classes == label, np.ones((3, 3)))
        sizes = np.bincount(regions[regions > 0], minlength=1)
        expected |= (regions > 0) & (sizes[regions] < sizes.max())
    np.testing.assert_array_equal(islands.islands(classes, 4), expected)


def test_pruning_hands_an_island_to_the_runner_up_and_spares_other_classes():
    row = np.float32([[0.1, 0.9, 0], [0, 1, 0], [0, 0, 1], [0.1, 0.6, 0.3], [np.nan] * 3, [0, 0, 1], [0, 0, 1]])
    pruned = islands.without_islands(row.T, (1,)).T
    row[3] = 0.25, 0, 0.75
    np.testing.assert_allclose(pruned, row, atol=1e-6)


def test_a_class_is_pruned_only_if_enough_images_all_have_it_in_one_piece():
    def connected(labels):
        return Dataset.of(labels, labels).connected()

    split = LABELS.copy()
    split[3, -8:, :8] = 1
    specks = np.where(LABELS == 1, 0, LABELS)
    specks[:, 0, 0] = 1
    assert connected(specks) == (2,)
    assert (connected(LABELS), connected(split), connected(LABELS[:4])) == ((1, 2), (2,), ())


def test_a_rare_class_keeps_more_pixels_in_doubt(monkeypatch):
    monkeypatch.setattr(fit, "draw", lambda *_: icpc.Samples(np.ones((1, 1), np.float32), np.zeros(1, int), 4))
    labels = LABELS[:6].copy()
    labels[0, 5, 5] = 3
    recipe = SMALL.replace(context=dataclasses.replace(SMALL.context, min_doubt=0.01))
    assert icpc.fit(IMAGES[:6], labels, recipe, key=KEY).recipe.context.min_doubt == 1 / labels.size / 4
