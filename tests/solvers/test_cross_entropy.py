import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import mrfjax as mj
from mrfjax.solvers import sampling
from mrfjax.solvers.cross_entropy.population import independent_sites
from tests import plain

KEY = jax.random.key(0)
UNARY = plain.noisy_blobs((5, 6), 3, 0.8, seed=0)[1]
POTTS = plain.potts(0.7, 3, 2)
MRF = mj.MRF(UNARY, mj.Potts(0.7))


def draws(probabilities, count, key=KEY):
    limits = sampling.thresholds(jnp.asarray(probabilities, jnp.float32))
    return np.asarray(sampling.draw(limits, *sampling.tags(key, limits.shape[1:], (count,))))


def test_each_site_draws_from_its_own_distribution():
    probabilities = np.random.default_rng(0).dirichlet([2, 2, 2], 300).T
    counts = np.eye(3)[draws(probabilities, 5000)].sum(1)
    assert stats.kstest(stats.chisquare(counts, 5000 * probabilities.T, axis=1).pvalue, "uniform").pvalue > 1e-3


def test_a_label_of_probability_zero_is_never_drawn():
    assert set(np.unique(draws(np.tile([[0], [1 / 3], [0], [2 / 3], [0]], 1000), 5000))) == {1, 3}


def test_draws_are_independent_across_sites_and_samples():
    signs = 2.0 * draws(np.full((2, 1024), 0.5), 1024) - 1
    for rows in (signs, signs.T):
        # A hash that mixed its two tags poorly would show in the products over rectangles, which these sum.
        correlations = (rows @ rows.T)[np.triu_indices(1024, 1)] / 32
        assert abs(correlations.mean()) < 4 / math.sqrt(correlations.size)
        assert correlations.var() == pytest.approx(1, abs=0.01)
        assert np.abs(correlations).max() < 6
        words = (rows.reshape(-1, 8) > 0) @ (1 << np.arange(8))
        assert stats.chisquare(np.bincount(words)).pvalue > 1e-3


def paper_update(samples, energies, rho):
    """Steps 3 and 4, on samples that are all held at once."""
    level = np.sort(energies)[::-1][math.ceil((1 - rho) * len(energies)) - 1]
    return level, np.eye(3)[samples[energies <= level + 1e-5]].mean(0)


@pytest.mark.parametrize("smoothing", [1, 0.3])
def test_a_step_is_equation_3_on_its_samples(smoothing):
    solver = mj.CrossEntropy(rho=0.1, samples_per_site=7, smoothing=smoothing)
    graph, constant = MRF.graph()
    state = solver.init(graph, KEY)
    step = jax.jit(mj.CrossEntropy.step)(solver, graph, state, KEY, 0)
    samples = np.moveaxis(independent_sites(graph, state.probabilities, 210, KEY)(jnp.arange(210)), -1, 0)[:, :5, :6]
    energies = plain.energies(samples, UNARY, POTTS)
    level, frequencies = paper_update(samples, energies, 0.1)
    assert step.level + constant == pytest.approx(level, rel=1e-5)
    expected = smoothing * frequencies + (1 - smoothing) / 3
    np.testing.assert_allclose(np.moveaxis(step.state.probabilities, 0, -1), expected, atol=1e-5)
    np.testing.assert_array_equal(step.labels, samples[energies.argmin()])


def test_runs_are_distributed_as_those_of_a_plain_transcription():
    random, runs, steps = np.random.default_rng(0), 200, 4
    plain_runs = []
    for _ in range(runs):
        probabilities = np.full(UNARY.shape, 1 / 3)
        for _ in range(steps):
            samples = (random.random((150, 5, 6, 1)) > probabilities.cumsum(-1)[..., :2]).sum(-1)
            level, probabilities = paper_update(samples, plain.energies(samples, UNARY, POTTS), 0.1)
        plain_runs.append((level, (probabilities * UNARY).sum()))
    solver = mj.CrossEntropy(rho=0.1, max_steps=steps)
    ours = jax.vmap(lambda key: mj.solve(MRF, solver, key=key))(jax.random.split(KEY, runs))
    our_runs = ours.history[:, -1], (np.asarray(ours.probabilities) * UNARY).sum((1, 2, 3))
    for mine, theirs in zip(our_runs, np.transpose(plain_runs), strict=True):
        assert stats.ks_2samp(mine, theirs).pvalue > 1e-3


def test_both_stopping_rules():
    frozen = mj.solve(MRF, mj.CrossEntropy(patience=1000), key=KEY)
    assert frozen.status == mj.Status.CONVERGED and set(np.unique(frozen.probabilities)) == {0, 1}
    flat = mj.solve(mj.BlackBox(lambda labels: 1.0, (4, 4), 2), mj.CrossEntropy(patience=3), key=KEY)
    assert flat.status == mj.Status.CONVERGED and flat.num_steps == 4
    assert 0.1 < flat.probabilities.min() < 0.9


def test_a_step_on_a_large_image_is_announced_and_never_holds_all_its_samples():
    mrf = mj.MRF(np.zeros((308, 355, 2)), mj.Potts(2))
    with pytest.warns(UserWarning, match=r"roughly \d+ minutes.*TiledCrossEntropy"):
        program = jax.jit(lambda mrf: mj.solve(mrf, mj.CrossEntropy(samples_per_site=1), key=KEY)).lower(mrf).compile()
    assert program.memory_analysis().temp_size_in_bytes < 300e6


def test_a_black_box_reaches_a_target_volume():
    unary = plain.noisy_blobs((16, 16), 2, 0.7, seed=1)[1]
    mrf = mj.MRF(unary, mj.Potts(1))
    target = int(mj.solve(mrf).labels.sum()) + 40
    box = mj.BlackBox(lambda labels: mrf(labels) + 0.5 * (labels.sum() - target) ** 2, (16, 16), 2)
    result = mj.solve(box)
    assert abs(result.labels.sum() - target) <= 3
    assert result.energy < box(mj.solve(mrf).labels) / 2


def test_a_run_resumes_from_a_distribution_and_takes_another_sampler_and_update():
    class Frozen(mj.CrossEntropy):
        def sampler(self, problem, probabilities, capacity, key):
            return lambda numbers: jnp.broadcast_to(probabilities.argmax(0)[..., None], (*problem.shape, len(numbers)))

        def update(self, probabilities, frequencies, index):
            return (probabilities + frequencies) / 2

    start = np.random.default_rng(0).dirichlet([1, 1, 1], (5, 6))
    mrf = mj.MRF(np.zeros((5, 6, 3)), mj.Potts(1))
    result = mj.solve(mrf, Frozen(start=7 * start, max_steps=1), key=KEY)
    np.testing.assert_array_equal(result.labels, start.argmax(-1))
    np.testing.assert_allclose(result.probabilities, (start + np.eye(3)[start.argmax(-1)]) / 2, atol=1e-6)
    with pytest.raises(ValueError, match="start must be finite"):
        mj.solve(mrf, Frozen(start=-start, max_steps=1), key=KEY)
