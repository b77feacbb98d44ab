import importlib.resources

import hydra
import jax
import numpy as np
import pytest
from hydra.utils import instantiate
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

from mrfjax import icpc
from mrfjax.conf import schema
from mrfjax.icpc.classifiers import by_name, svm
from mrfjax.icpc.classifiers.moments import Moments
from tests.icpc import plain

KEY = jax.random.key(0)
CONFIGS = [path.name for path in (importlib.resources.files("mrfjax.conf") / "classifier").iterdir()]


def configured(name):
    schema.register()
    with hydra.initialize_config_module("mrfjax.conf", version_base="1.3"):
        return instantiate(hydra.compose(f"classifier/{name}").classifier, _convert_="all")


def clusters(seed, count=600):
    """Classes 0, 1 and 3 of four, with different shapes."""
    random = np.random.default_rng(seed)
    classes = random.choice([0, 1, 3], count, p=[0.5, 0.3, 0.2])
    vectors = random.normal(size=(count, 3)) * (1 + np.eye(4, 3)[classes] / 2) + 5 * np.eye(4, 3)[classes]
    return icpc.Samples(vectors.astype(np.float32), classes, 4)


def probabilities(rule, vectors):
    return np.asarray(jax.jit(type(rule).__call__)(rule, vectors, np.ones(len(vectors), bool)))


def test_every_classifier_has_a_config():
    kinds = {type(configured(name)) for name in CONFIGS}
    assert kinds == set(by_name().values())


@pytest.mark.parametrize("name", sorted(CONFIGS))
def test_a_classifier_learns_beside_a_constant_and_a_repeated_feature(name):
    def padded(samples):
        return np.c_[samples.vectors, samples.vectors[:, 0], np.ones(600, np.float32)]

    train, test = clusters(0), clusters(1)
    rule = configured(name).fit(train._replace(vectors=padded(train)), KEY)
    found = probabilities(rule, padded(test))
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    assert (found.argmax(axis=1) != test.classes).mean() < 0.06 and found[:, 2].max() < 0.3


@pytest.mark.parametrize(
    "classifier", [icpc.Fisher(), icpc.Quadratic(), icpc.SVM(), icpc.ScikitLearn(LinearSVC())], ids=type
)
def test_one_sample_is_enough(classifier):
    rule = classifier.fit(icpc.Samples(np.ones((1, 2), np.float32), np.array([1]), 2), KEY)
    assert probabilities(rule, np.ones((1, 2), np.float32))[0, 1] > 0.9


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(icpc.Fisher(), LinearDiscriminantAnalysis()), (icpc.Quadratic(1e-6), QuadraticDiscriminantAnalysis())],
)
def test_discriminants_agree_with_scikit_learn(ours, theirs):
    train, test = clusters(0), clusters(1)
    expected = theirs.fit(train.vectors, train.classes).predict_proba(test.vectors)
    np.testing.assert_allclose(probabilities(ours.fit(train, KEY), test.vectors)[:, [0, 1, 3]], expected, atol=0.01)


def test_a_network_starts_from_the_function_of_the_stage_before():
    train = clusters(0)
    first = icpc.MLP().fit(train, KEY)
    wider = train._replace(vectors=np.c_[np.ones(600, np.float32), clusters(1).vectors[:, 0], 2 * train.vectors + 1])
    second = icpc.MLP(max_steps=1, learning_rate=1e-9).refit(first, wider, KEY)
    np.testing.assert_allclose(
        probabilities(second, wider.vectors), probabilities(first, wider.vectors[:, 2:]), atol=1e-3
    )


def test_the_svm_finds_the_plane_that_liblinear_does():
    vectors, classes, *_ = clusters(0)
    features, signs = np.c_[vectors, np.ones(600)], np.where(classes == 1, 1.0, -1.0)
    expected = LinearSVC(C=3, fit_intercept=False, tol=1e-9).fit(features, signs).coef_[0]
    np.testing.assert_allclose(svm._separate(features, signs, 3), expected, atol=1e-4)


def test_whitening_makes_the_within_class_covariance_the_identity_and_drops_what_never_varies():
    vectors, classes, *_ = clusters(0)
    vectors = np.c_[np.rint(vectors * 8) + 1e4, np.rint(vectors[:, 0] * 8), np.full(600, 7)].astype(np.float32)
    whitened = icpc.Whitening().fit(Moments.of(icpc.Samples(vectors, classes, 4)))(vectors)
    np.testing.assert_allclose(Moments.of(icpc.Samples(np.asarray(whitened), classes, 4)).within, np.eye(3), atol=1e-4)


def test_pca_keeps_the_widest_axis_and_lda_the_most_telling():
    shared, noise, sides = np.random.default_rng(0).normal(size=(3, 2000))
    vectors = np.c_[shared + noise / 9, shared + (sides > 0) / 2, shared - noise / 9].astype(np.float32)
    moments = Moments.of(icpc.Samples(vectors, (sides > 0).astype(int), 2))
    for reduction, follows in ((icpc.PCA(1), shared), (icpc.LDA(), sides > 0)):
        (axis,) = np.asarray(reduction.fit(moments)(vectors)).T
        assert abs(np.corrcoef(axis, follows)[0, 1]) > 0.99


def test_a_scikit_learn_model_warns_before_training_and_then_segments():
    images, labels = plain.scenes(5)
    recipe = icpc.paper(classifier=icpc.ScikitLearn(RandomForestClassifier(8)))
    with pytest.raises(UserWarning, match=r"not be able to be saved.*RandomForestClassifier"):
        icpc.fit([], [], recipe, key=KEY)
    with pytest.warns(UserWarning):
        models = [icpc.fit(images[:4], labels[:4], recipe, key=KEY) for _ in range(2)]
    assert len({model.stages[1].rule.estimator.random_state for model in models} - {None}) == 1
    assert (icpc.predict(models[0], images[4], key=KEY).labels != labels[4]).mean() < 0.1
