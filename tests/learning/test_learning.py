import functools
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mrfjax as mj

RNG = np.random.default_rng(0)
KEYS = jax.random.split(jax.random.key(0), 12)
CORNER = [(0, 0), (0, 1), (1, 0)]


def test_the_examples_in_the_docs_recover_a_table_and_train_through_the_mrf():
    examples = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/learning.md").read_text(), re.S)
    names = {}
    exec("".join(examples), names)
    before, after = (names[name]["network"].layers[0].weight for name in ("start", "p"))
    assert jnp.abs(after - before).max() > 0.05


def test_pseudo_likelihood_is_that_of_the_whole_energy():
    mask, labels = RNG.random((3, 4)) < 0.8, RNG.integers(0, 3, (3, 4))
    priors = mj.Pairwise(RNG.random((3, 3))), mj.MultiLevelLogistic(0.7, size=3)
    mrf = mj.MRF(RNG.random((3, 4, 3)), *priors, mask=mask)
    losses = []
    for site in map(tuple, np.argwhere(mask)):
        variants = np.repeat(labels[None], 3, 0)
        variants[:, *site] = range(3)
        losses.append(-jax.nn.log_softmax(-jnp.array([mrf(variant) for variant in variants]))[labels[site]])
    assert jax.jit(mj.pseudo_likelihood_loss)(mrf, labels) == pytest.approx(np.mean(losses), rel=1e-4)


def test_contrast_weights_and_a_clique_potential_are_recovered_from_gibbs_samples():
    def model(p, image):
        contrast = mj.Potts(mj.contrast_weights(image, p["weight"], scale=p["scale"]))
        return mj.MRF(jnp.zeros((48, 48, 2)), contrast, mj.Cliques(CORNER, lambda x: p["odd"] * (x.sum() % 2)))

    true = {"weight": 0.9, "scale": 1.0, "odd": -0.4}
    images = RNG.normal(size=(len(KEYS), 48, 48))
    samples = jax.jit(jax.vmap(lambda image, key: mj.sample(model(true, image), key, sweeps=60)))(images, KEYS)
    reports = []
    start = {"weight": 0.3, "scale": 2.0, "odd": 0.1, "name": "kept"}
    learned = mj.learn(
        model, start, images, samples, steps=150, batch_size=6, key=KEYS[0], progress=lambda *at: reports.append(at)
    )
    assert {name: float(learned.parameters[name]) for name in true} == pytest.approx(true, abs=0.07)
    assert (learned.parameters["name"], learned.status, reports[-1][:2]) == ("kept", mj.Status.MAX_STEPS, (150, 150))
    assert repr(learned) == f"Learned(status=MAX_STEPS, num_steps=150, loss={learned.history[-1]:.6g})"


def test_mean_field_nears_the_marginals_and_has_the_right_gradient_under_masks_and_seeds():
    unary = RNG.random((2, 3, 2))
    unary[0, 0, 1] = np.inf
    mask = np.array([[1, 1, 1], [1, 1, 0]])

    def energy(weight):
        return mj.MRF(unary, mj.Potts(weight), mask=mask)

    every = np.array(list(itertools.product((0, 1), repeat=6))).reshape(-1, 2, 3)
    exact = np.tensordot(jax.nn.softmax(-jax.vmap(energy(0.3))(every)), every, 1)
    np.testing.assert_allclose(mask * np.exp(mj.mean_field_logits(energy(0.3))[..., 1]), mask * exact, atol=0.01)

    loss = jax.jit(jax.value_and_grad(lambda weight: mj.mean_field_loss(energy(weight), [[0, 0, 1], [1, 1, 9]])))
    assert loss(0.3)[1] == pytest.approx(float(loss(0.31)[0] - loss(0.29)[0]) / 0.02, rel=0.01)


def potts(weight, _):
    return mj.MRF(jnp.zeros((4, 4, 2)), mj.Potts(weight))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"labels": np.full((2, 4, 4), 2)}, "out of range"),
        ({"labels": np.zeros((2, 4, 5), int)}, r"\(4, 4\), but has \(4, 5\)"),
        ({"images": np.zeros((3, 4, 4))}, "differ in number"),
        ({"parameters": 1}, "no floats"),
        ({"batch_size": 1}, "pass key="),
        (
            {"model": lambda w, _: mj.MRF(jnp.zeros((4, 4, 2)), mj.MultiLevelLogistic(w)), "loss": mj.mean_field_loss},
            "pairs",
        ),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        mj.learn(**{"model": potts, "parameters": 1.0, "images": None, "labels": np.zeros((2, 4, 4), int)} | changes)


@pytest.mark.parametrize("loss", [mj.pseudo_likelihood_loss, mj.mean_field_loss])
def test_a_nan_weight_gives_a_nan_loss(loss):
    assert np.isnan(loss(mj.MRF(np.zeros((3, 3, 2)), mj.Potts(np.nan)), np.eye(3, dtype=int)))


def test_large_costs_keep_their_normaliser():
    mrf = mj.MRF(np.zeros((3, 2)), mj.Pairwise(np.full((2, 2), 1e8)))
    np.testing.assert_allclose(mj.mean_field_logits(mrf), np.log(0.5), rtol=1e-6)


@pytest.mark.parametrize("edges", [None, np.array([[0, 1], [1, 2], [2, 3], [3, 0]])])
def test_a_forbidden_pair_has_the_gradient_of_a_very_dear_one(edges):
    unary, labels = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 1, 2, 1])

    @jax.jit
    @jax.grad
    def slope(weight, cost):
        table = jnp.array([[0, 1, cost], [1, 0, 1], [cost, 1, 0]])
        return mj.pseudo_likelihood_loss(mj.MRF(unary, mj.Pairwise(table, weight, edges=edges)), labels)

    assert slope(1.0, np.inf) == pytest.approx(float(slope(1.0, 100.0)), rel=1e-5)


@pytest.mark.parametrize("edges", [None, np.array([[0, 1], [2, 1], [2, 3]])], ids=["grid", "listed"])
def test_mean_field_heeds_forbidden_pairs_and_keeps_its_gradient(edges):
    unary = np.float32([[0, np.inf, np.inf], [1, 1, 0], [0.5, 0.2, 0], [0.3, 0, 0.1]])

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def loss(cost, far, last):
        table = jnp.array([[0, cost, far], [cost, 0, cost], [far, cost, 0]])
        weights = jnp.array([1, 1, last])
        mrf = mj.MRF(unary, mj.Pairwise(table, [weights] if edges is None else weights, edges=edges))
        return mj.mean_field_loss(mrf, [0, 1, 1, 1]), jnp.exp(mj.mean_field_logits(mrf))

    for far, last in (np.inf, 1.0), (np.inf, 0.0), (np.inf, np.inf), (2.0, np.inf):
        (value, probabilities), slope = loss(0.5, far, last)
        assert value < 1.5
        assert slope == pytest.approx(float(loss(0.51, far, last)[0][0] - loss(0.49, far, last)[0][0]) / 0.02, rel=0.01)
        assert (probabilities[1, 2] < 1e-12) == (far == np.inf)
    np.testing.assert_allclose(loss(0.5, np.inf, 0.0)[0][1][3], jax.nn.softmax(-unary[3]), rtol=1e-5)
