import jax
import numpy as np

from mrfjax import icpc
from mrfjax.icpc.training import strokes
from mrfjax.icpc.training.dataset import Dataset

Y, X = np.indices((40, 44))
RADIUS = np.hypot(Y - 19.5, X - 21.5)
DISC = (RADIUS < 10).astype(int)
STROKES = np.select([(Y == 20) & (RADIUS < 4), (Y % 36 == 2) & (abs(X - 22) < 9)], [1, 0], -1)


def test_only_sparse_labels_that_never_meet_and_differ_in_grey_are_propagated():
    def worth(labels, image=DISC):
        return strokes.worth_propagating(list(Dataset.of([image], [labels], None, -1).survey().values()))

    assert worth(STROKES) and not worth(DISC) and not worth(np.where(Y == 20, DISC, -1))
    assert not worth(np.where(abs(RADIUS - 10) < 2, -1, DISC))
    assert not worth(STROKES, (-1) ** X * (1 + DISC))


def test_a_border_moves_to_the_edge_and_strokes_stay():
    grey, drawn = np.float32(DISC[None]), STROKES.copy()
    grey[0, 0, 0], drawn[30, 30] = np.nan, 1
    for radius in (8, 12.5):
        found = strokes.propagated(grey, drawn, (radius > RADIUS).astype(int))
        assert found[30, 30] == 1 and (found != DISC)[abs(RADIUS - 10) > 1].sum() == 1


def test_strokes_far_from_a_border_teach_where_it_is():
    images = DISC + np.random.default_rng(0).normal(0, 0.1, (2, *DISC.shape))
    recipe = icpc.default(classifier=icpc.Fisher()).replace(features=[icpc.Rings([1])], context=icpc.WideContext([0]))
    model = icpc.fit(images[:1], [STROKES], recipe, key=jax.random.key(0), unlabelled=-1)
    assert (icpc.predict(model, images[1]).labels != DISC).sum() < 0.05 * DISC.sum()
