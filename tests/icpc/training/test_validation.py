import jax
import numpy as np
import pytest
from scipy import spatial

from mrfjax import icpc
from mrfjax.icpc.training import copies, fit
from mrfjax.icpc.training.dataset import Dataset
from mrfjax.icpc.training.validation import validated

KEY = jax.random.key(0)
SIDE, CLASSES = 64, 8
RECIPE = icpc.default(
    effort=0.1, classifier=icpc.MLP(hidden=[32], max_steps=512, batch_size=128, learning_rate=0.02)
).replace(features=[icpc.Position(relative=True), icpc.Rings([1])], context=icpc.WideContext([0]))


def cells(count, *, in_place):
    """Voronoi cells. Either each class has its own place and every other one the same grey, or the reverse."""
    random = np.random.default_rng(0)
    centres = random.normal(random.random((1 if in_place else count, CLASSES, 2)), 0.01, (count, CLASSES, 2))
    places = np.moveaxis(np.indices((SIDE, SIDE)), 0, -1) / SIDE
    labels = np.stack([spatial.KDTree(own).query(places)[1] for own in centres])
    return random.normal(labels % 2 if in_place else labels, 0.5), labels


def test_regions_that_move_between_images_are_not_learned_by_heart():
    images, labels = cells(6, in_place=False)
    model = icpc.fit(images[:3], labels[:3], RECIPE, key=KEY)
    assert model.recipe.features == (icpc.Rings([1]),) and model.recipe.augmentation.tiles > 1
    assert (labels[3:] != [icpc.predict(model, image).labels for image in images[3:]]).mean() < 0.08


@pytest.mark.parametrize(("count", "in_place"), [(1, False), (1, True), (3, True)])
def test_position_stays_only_where_the_grey_values_are_not_enough(count, in_place):
    dataset = Dataset.of(*cells(count, in_place=in_place))
    model = validated(fit._untrained(RECIPE, dataset), dataset, KEY)
    assert (model.recipe == RECIPE and model.strides == (2, 2, 1, 1)) == in_place


def test_keeping_posteriors_changes_no_model(monkeypatch):
    def trained():
        return icpc.fit(*cells(2, in_place=True), recipe, key=KEY)

    recipe = RECIPE.replace(features=[icpc.Rings([1])], classifier=icpc.Fisher(), validate=False)
    kept = trained()
    monkeypatch.setattr(copies, "_BYTES_TO_KEEP", 0)
    jax.tree.map(np.testing.assert_array_equal, kept, trained())
