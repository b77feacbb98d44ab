"""Minima, bounds and marginals against exhaustive search."""

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

import mrfjax as mj
from mrfjax.energies.conditional import conditional_costs, expected_costs
from tests import plain

KEY = jax.random.key(0)
AXES = [(1, 0), (0, 1)]
EIGHT = [*AXES, (1, 1), (1, -1)]


def random_model(seed, shape, num_labels, offsets, table=None):
    """An MRF with random costs and weights, and its plain twin."""
    random = np.random.default_rng(seed)
    unary = random.uniform(0, 2, (*shape, num_labels)).astype(np.float32)
    table = random.uniform(-1, 1, (num_labels, num_labels)) if table is None else table
    weights = [random.uniform(0.1, 1, np.subtract(shape, np.abs(offset))) for offset in offsets]
    mrf = mj.MRF(unary, mj.Pairwise(table, weights, neighbours=offsets))
    return mrf, (unary, plain.pairs(table, weights, offsets))


@pytest.mark.parametrize(
    "solver", [None, mj.TiledCrossEntropy(), mj.SimulatedAnnealing(), mj.CrossEntropy(samples_per_site=3000)]
)
def test_the_strong_solvers_find_a_potts_minimum(solver):
    for seed in range(5):
        mrf, twin = random_model(seed, (3, 3), 3, AXES, 1 - np.eye(3))
        assert mj.solve(mrf, solver, key=KEY).energy == pytest.approx(plain.minimum(*twin), abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "offsets"),
    [
        ((3, 3), AXES),
        ((3, 3), EIGHT),
        ((2, 2, 2), [(1, 0, 0), (0, 1, -1), (0, 0, 1)]),
        ((2, 4), [(-1, 2), (0, 3), (0, 1)]),
    ],
)
def test_the_bound_holds_for_any_table(shape, offsets):
    for seed in range(6):
        mrf, twin = random_model(seed, shape, 3, offsets)
        result, least = mj.solve(mrf, mj.TreeReweighted()), plain.minimum(*twin)
        assert result.lower_bound <= least + 1e-4
        # The sum of each term's own minimum is the bound that messages start from.
        naive = mrf.unary.min(-1).sum() + mrf.priors[0].table.min() * sum(w.sum() for w in mrf.priors[0].weights)
        assert result.lower_bound > naive + (least - naive) / 2


@pytest.mark.parametrize("solver", [mj.BeliefPropagation(), mj.TreeReweighted()])
def test_message_passing_is_exact_on_a_chain_with_hard_constraints(solver):
    for seed in range(5):
        table = np.random.default_rng(seed).uniform(0, 3, (3, 3))
        table[0, 1] = table[2, 2] = np.inf
        mrf, twin = random_model(seed, (8,), 3, [(1,)], table)
        assert mj.solve(mrf, solver).energy == pytest.approx(plain.minimum(*twin), abs=1e-4)


@pytest.mark.parametrize("table", [None, 1 - np.eye(3)], ids=["any", "potts"])
def test_sum_product_gives_a_chains_marginals(table):
    mrf, twin = random_model(0, (1, 7), 3, [(0, 1)], table)
    for temperature in (1, 0.3):
        result = mj.solve(mrf, mj.BeliefPropagation(temperature=temperature))
        np.testing.assert_allclose(result.probabilities, plain.marginals(*twin, temperature), atol=1e-4)


@pytest.mark.parametrize(
    ("solver", "error"), [(mj.BeliefPropagation(temperature=1), 0.005), (mj.MeanField(temperature=1), 0.05)]
)
def test_marginals_are_close_on_a_weakly_coupled_grid(solver, error):
    mrf, twin = random_model(0, (3, 3), 3, AXES, 0.8 * (1 - np.eye(3)))
    exact = plain.marginals(*twin)
    assert np.abs(exact - plain.marginals(twin[0])).max() > 2 * error
    np.testing.assert_allclose(mj.solve(mrf, solver).probabilities, exact, atol=error)


def test_repelling_weights_are_solved_or_refused():
    unary = np.random.default_rng(0).uniform(0, 1, (3, 3, 3)).astype(np.float32)
    result = mj.solve(mj.MRF(unary, mj.Potts(-0.7)), mj.TreeReweighted())
    assert result.energy == pytest.approx(plain.minimum(unary, plain.potts(-0.7, 3, 2)), abs=1e-4)
    assert jax.jit(lambda weight: mj.solve(mj.MRF(unary, mj.Potts(weight))))(-0.7).status == mj.Status.INVALID


@pytest.mark.parametrize("offsets", [AXES, EIGHT])
def test_a_cut_is_exact_for_two_labels(offsets):
    for seed in range(10):
        table = np.random.default_rng(seed).uniform(-1, 1, (2, 2)) + np.array([[0, 2], [2, 0]])
        table[0, 1] = np.inf if seed % 2 else table[0, 1]
        mrf, twin = random_model(seed, (3, 4), 2, offsets, table)
        result = mj.solve(mrf, mj.GraphCut())
        assert result.energy == pytest.approx(plain.minimum(*twin), abs=1e-4)
        assert result.lower_bound == result.energy
        assert mj.solve(mrf).energy == pytest.approx(float(result.energy), abs=0.02)


def test_no_expansion_improves_on_the_cuts_result():
    moves = plain.every_labelling((3, 4), 2).astype(bool)
    for seed in range(5):
        table = np.minimum(np.abs(np.subtract.outer(range(4), range(4))), 2)
        mrf, twin = random_model(seed, (3, 4), 4, AXES, table)
        result = mj.solve(mrf, mj.GraphCut())
        for label in range(4):
            assert plain.energies(np.where(moves, label, result.labels), *twin).min() >= result.energy - 1e-4


@pytest.mark.parametrize(
    ("num_labels", "prior"), [(2, mj.Potts(-1)), (2, mj.Pairwise(np.eye(2))), (3, mj.TruncatedQuadratic(1, 4))]
)
def test_a_cut_refuses_what_it_cannot_represent(num_labels, prior):
    with pytest.raises(ValueError, match="TreeReweighted takes any table"):
        mj.solve(mj.MRF(np.ones((2, 2, num_labels)), prior), mj.GraphCut())


def test_conditional_costs_are_differences_of_energy():
    pairwise, (unary, cliques) = random_model(0, (4, 5), 3, EIGHT)
    offsets = [(0, 0), (1, -1), (0, 2)]
    mrf = mj.MRF(unary, *pairwise.priors, mj.Cliques(offsets, lambda x: x[0] * x[1] - 0.5 * x[2]))
    cliques = [*cliques, (offsets, lambda _, x: x[0] * x[1] - 0.5 * x[2])]
    labels = np.random.default_rng(1).integers(3, size=(4, 5))
    costs = np.asarray(jax.jit(lambda: conditional_costs(mrf.graph()[0], jax.numpy.asarray(labels, "uint8")))())
    for site in np.ndindex(4, 5):
        variants = np.repeat(labels[None], 3, axis=0)
        variants[(slice(None), *site)] = range(3)
        assert np.ptp(plain.energies(variants, unary, cliques) - costs[(slice(None), *site)]) < 1e-4

    graph = pairwise.graph()[0]
    certain = jax.nn.one_hot(labels, 3, axis=0)
    expected = conditional_costs(graph, jax.numpy.asarray(labels))
    np.testing.assert_allclose(expected_costs(graph, certain), expected, atol=1e-5)


@pytest.mark.parametrize("prior", [False, True], ids=["posterior", "prior"])
def test_gibbs_samples_have_the_mrfs_distribution(prior):
    unary = np.random.default_rng(0).uniform(0, 1, (2, 2, 2)).astype(np.float32) * (not prior)
    mrf = mj.MRF(unary, mj.Potts(0.4), mj.MultiLevelLogistic(0.7))
    cliques = [*plain.potts(0.4, 2, 2), (list(np.ndindex(2, 2)), lambda _, x: 0.7 * (np.ptp(x, axis=0) > 0))]
    samples = jax.vmap(lambda key: mj.sample(mrf, key, sweeps=30))(jax.random.split(KEY, 8000))
    odds = np.exp(-plain.energies(plain.every_labelling((2, 2), 2), unary, cliques))
    counts = np.bincount(np.array(samples).reshape(-1, 4) @ [8, 4, 2, 1], minlength=16)
    assert chisquare(counts, 8000 * odds / odds.sum()).pvalue > 1e-3
