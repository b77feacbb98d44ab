import jax
import numpy as np
import pytest

from mrfjax import Status, icpc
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
    model = icpc.fit(IMAGES[:6], LABELS[:6], key=KEY)
    calls = []
    results = [icpc.predict(model, image, progress=lambda *call: calls.append(call)) for image in IMAGES[6:]]
    assert (LABELS[6:] != [result.labels for result in results]).mean() < 0.03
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
