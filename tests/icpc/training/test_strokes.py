import jax
import numpy as np
import pytest

from mrfjax import icpc
from mrfjax.icpc.training import strokes
from mrfjax.icpc.training.dataset import Dataset

Y, X = np.indices((40, 44))
RADIUS = np.hypot(Y - 19.5, X - 21.5)
DISC = (RADIUS < 10).astype(int)
STROKES = np.select([(Y == 20) & (RADIUS < 4), (Y % 36 == 2) & (abs(X - 22) < 9)], [1, 0], -1)


def test_only_sparse_labels_that_never_meet_and_differ_in_grey_are_propagated():
    def worth(labels, image=DISC):
        return strokes.worth_propagating(Dataset.of([image], [labels], unlabelled=-1))

    assert worth(STROKES) and not worth(DISC) and not worth(np.where(Y == 20, DISC, -1))
    assert not worth(np.where(abs(RADIUS - 10) < 2, -1, DISC))
    assert not worth(STROKES, (-1) ** X * (1 + DISC))


def test_a_border_moves_to_the_edge_and_strokes_stay():
    grey, drawn = np.float32(DISC[None]), STROKES.copy()
    grey[0, 0, 0], drawn[30, 30] = np.nan, 1
    for radius in (8, 12.5):
        found = strokes.propagated(grey, drawn, (radius > RADIUS).astype(int))
        assert found[30, 30] == 1 and (found != DISC)[abs(RADIUS - 10) > 1].sum() == 1


@pytest.fixture(scope="module")
def model():
    """From strokes on one disc, which is lighter than its purple ground."""
    recipe = icpc.default(classifier=icpc.MLP(hidden=[16], max_steps=512, batch_size=128, learning_rate=0.03))
    recipe = recipe.replace(features=[icpc.Rings([1])], context=icpc.WideContext([0]), validate=False)
    return icpc.fit(
        [picture(DISC)], [STROKES], recipe, key=jax.random.key(0), channel_axis=-1, colour=True, unlabelled=-1
    )


def picture(labels, ground=(3, 1, 4), stain=(1, 1.2, 0.8), seed=0):
    return ground + labels[..., None] * stain + np.random.default_rng(seed).normal(0, 0.1, (*labels.shape, 1))


def test_strokes_far_from_a_border_teach_where_it_is(model):
    assert (icpc.predict(model, picture(DISC, seed=1)).labels != DISC).sum() < 0.05 * DISC.sum()


@pytest.mark.parametrize(
    ("radius", "gain", "colours"),
    [(10, 0.05, {}), (10, 1, {"ground": (0, 5, 0), "stain": (1.2, 0.8, 1)}), (15, 1, {}), (5, 1, {}), (0, 1, {})],
    ids=["dim", "another stain", "crowded", "sparse", "empty"],
)
def test_what_they_teach_holds_to_a_pixel_in_other_fields(model, radius, gain, colours):
    disc = radius > RADIUS
    found = icpc.predict(model, gain * picture(disc, seed=1, **colours)).labels
    assert (found != disc)[abs(RADIUS - radius) > 1].mean() < 0.01
