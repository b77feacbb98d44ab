"""What `CONVERGED` and `lower_bound` claim, and what must not change the labels, on energies of every kind."""

import functools
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

import mrfjax as mj
from mrfjax.solvers.graph_cut import expansion, on_host
from tests import plain
from tests.solvers import exact

FORMS = {
    "two labels": ((7, 6), 2, False),
    "image": ((7, 6), 3, False),
    "chain": ((40,), 3, True),
    "slab": ((2, 5, 4), 5, True),
}


def drawn(seed, shape, num_labels, any_metric):
    """An MRF and its exact twin: evidence at some sites or none, seeds, and weights from 1e-6 to 1e12 or infinite."""
    random = np.random.default_rng(seed)
    evidence = random.random((*shape, 1)) < random.choice([0, 0.1, 0.5, 1])
    unary = random.random((*shape, num_labels)) * evidence * 10 ** random.uniform(-3, 3)
    seeds = np.where(random.random(shape) < 0.12, random.integers(num_labels, size=shape), -1)[..., None]
    unary = np.float32(np.where((seeds < 0) | (seeds == np.arange(num_labels)), unary, random.choice([np.inf, 1e9])))
    span, tied = np.sort(random.uniform(-6, random.choice([1, 12]), 2)), random.choice([1e9, np.inf])
    weights = [10 ** random.uniform(*span, size) for size in np.subtract(shape, np.eye(len(shape), dtype=int))]
    weights = [np.float32(np.where(random.random(w.shape) < 0.15 * (seed % 4 == 0), tied, w)) for w in weights]
    mask = random.random(shape) < random.choice([0.8, 1])
    table = 1 - np.eye(num_labels)
    if any_metric:
        table = shortest_path(random.integers(16, 128, (num_labels, num_labels)) / 64)
    prior = mj.Pairwise(table, weights) if any_metric else mj.Potts(weights)
    return mj.MRF(unary, prior, mask=mask), exact.of_grid(unary, weights, table, mask)


@functools.cache
def compiled(name):
    """Under `jit`, every table of a shape shares one program."""
    solver = {"default": None, "cut": mj.GraphCut(), "trw": mj.TreeReweighted(max_steps=14)}[name]
    return jax.jit(lambda mrf: mj.solve(mrf, solver))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_no_expansion_gains_on_a_converged_result_and_no_labelling_is_below_a_bound(form):
    for seed in range(25):
        mrf, twin = drawn(seed, *form)
        results = {name: jax.device_get(compiled(name)(mrf)) for name in ("default", "cut", "trw")}
        energies = {name: twin(result.labels.ravel()) for name, result in results.items()}
        least = min(energies.values())
        if least >= exact.HARD:
            continue
        for name, result in results.items():
            assert result.lower_bound <= result.energy and result.lower_bound <= float(least) * (1 + 1e-6), (seed, name)
            if name != "trw":
                assert result.status == mj.Status.CONVERGED, (seed, name)
                assert twin.best_gain(result.labels.ravel()) <= 1e-5, (seed, name)
            elif result.status == mj.Status.CONVERGED:
                assert energies[name] - least <= (energies[name] - twin.floor) / 1000, seed


def test_messages_do_not_claim_a_seeded_chain_that_they_have_not_crossed():
    unary, weights = np.zeros((5000, 2)), np.random.default_rng(0).uniform(0.5, 1, 4999)
    unary[0, 1] = unary[-1, 0] = np.inf
    weights[3999] = 0.01
    result = mj.solve(mj.MRF(unary, mj.Potts([weights])), mj.TreeReweighted(max_steps=12))
    assert result.status == mj.Status.MAX_STEPS and result.lower_bound <= 0.01 < result.energy


def seeded(shape, num_labels):
    """Whole weights that fall at the borders of smooth regions, and a few seeds in each."""
    truth, unary = plain.noisy_blobs(shape, num_labels, 0.2, seed=3)
    weights = [np.round(weight) for weight in mj.contrast_weights(unary.argmin(-1) + np.sqrt(unary.min(-1)) / 9, 50)]
    seeds = np.where(np.random.default_rng(0).random(shape) < 0.01, truth, -1)[..., None]
    return np.where((seeds < 0) | (seeds == np.arange(num_labels)), 0, np.inf), weights


@pytest.mark.parametrize("evidence", [0, 1], ids=["seeded", "noisy"])
def test_the_sequential_kernel_makes_the_moves_of_push_relabel(evidence):
    """The grid is large enough to be searched in slabs. Whole costs leave neither kernel any rounding."""
    unary, weights = seeded((70, 48), 4)
    unary = unary + evidence * np.round(20 * plain.noisy_blobs((70, 48), 4, 1.5, seed=1)[1])
    prior = mj.TruncatedLinear([*weights, 3, 2], 2, neighbours=8)
    graph = mj.MRF(unary, prior, mask=np.random.default_rng(1).random((70, 48)) < 0.95).graph()[0]
    arguments = graph, graph.favourites(), jnp.int32(0), jnp.int32(40)
    sequential, parallel = (jax.jit(kernel.expand)(*arguments) for kernel in (on_host, expansion))
    np.testing.assert_array_equal(sequential.labels, parallel.labels)
    assert sequential.spent == parallel.spent == 4 and graph(sequential.labels) < 0.8 * graph(graph.favourites())


@pytest.mark.parametrize("num_labels", [2, 4])
def test_what_changes_no_choice_changes_no_label(num_labels):
    unary = np.round(8 * plain.noisy_blobs((48, 48), num_labels, 0.7, seed=0)[1]) / 8
    unary[:, :2] = np.where(np.eye(2, num_labels), 0, np.inf)

    def labels(unary=unary, table=0, tie=np.inf, between_seeds=2, scale=1):
        weights = [np.full((47, 48), 2.0), np.full((48, 47), 2.0)]
        weights[0][::2, 2:] = weights[1][:, 2::2] = 2 if table else tie
        weights[1][0, 0] = between_seeds
        prior = mj.Pairwise(table + 1 - np.eye(num_labels), [scale * weight for weight in weights])
        result = mj.solve(mj.MRF(scale * unary, prior))
        assert result.status == mj.Status.CONVERGED
        return result.labels

    expected, one_dear_site = labels(), np.where(np.arange(48 * 48).reshape(48, 48, 1) == 0, 1e9, 0)
    assert len(np.unique(expected[:, 2:])) > 1
    np.testing.assert_array_equal(labels(table=10), labels(tie=2))
    for change in (
        {"tie": 1e9},
        {"between_seeds": 1e9},
        {"scale": 2.0**-30},
        {"scale": 2.0**30},
        {"unary": unary + np.arange(48)[:, None, None] * 100},
        {"unary": unary + one_dear_site},
        {"unary": np.minimum(unary, 1e12)},
    ):
        np.testing.assert_array_equal(labels(**change), expected, str(list(change)))


def test_a_lone_cpu_cuts_a_batch_in_turn(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    mrfs = [drawn(seed, *FORMS["image"])[0] for seed in (1, 2, 3)]
    batch = jax.vmap(lambda mrf: mj.solve(mrf, mj.GraphCut()))(jax.tree.map(lambda *rows: jnp.stack(rows), *mrfs))
    np.testing.assert_array_equal(batch.labels, [compiled("cut")(mrf).labels for mrf in mrfs])


def test_a_potential_gets_labels_whose_arithmetic_does_not_wrap():
    class Curvature(mj.Prior):
        def factors(self, mask, num_labels):
            return [mj.Factor.place(((0,), (1,), (2,)), 0.5, lambda a, b, c: abs(a - 2 * b + c), mask)]

    unary = plain.noisy_blobs((30,), 4, 1, seed=0)[1]
    result = mj.solve(mj.MRF(unary, Curvature()), mj.ICM())
    labels = np.asarray(result.labels)
    assert result.energy == pytest.approx(unary[np.arange(30), labels].sum() + 0.5 * np.abs(np.diff(labels, 2)).sum())


def test_an_energy_that_is_nan_is_refused():
    unary = np.random.default_rng(0).random((20, 2))
    mrf = mj.MRF(unary, mj.Cliques([(0,), (1,), (2,)], lambda x: x.sum() * jnp.log(x.sum())))
    assert jax.jit(lambda mrf: mj.solve(mrf, mj.ICM()))(mrf).status == mj.Status.INVALID
    # This clique has too many labellings to try, and only the best of them is NaN.
    wide = mj.Cliques([(step,) for step in range(20)], lambda x: jnp.where((x == unary.argmin(1)).all(), jnp.nan, 0))
    for energy in (mj.MRF(unary, wide), mj.BlackBox(lambda labels: jnp.nan * labels.sum(), (4,), 2)):
        with pytest.raises(ValueError, match="NaN"):
            mj.solve(energy, mj.ICM() if isinstance(energy, mj.MRF) else None)


def test_nan_is_outside_a_mask():
    assert mj.MRF(np.zeros((3, 2)), mask=[1, np.nan, 0]).inside.tolist() == [True, False, False]


def test_ctrl_c_ends_a_solve_that_would_never_end():
    code = """
import signal, jax, numpy as np, mrfjax as mj
signal.signal(signal.SIGINT, signal.default_int_handler)

class Endless(mj.ICM):
    def step(self, graph, state, key, index):
        return super().step(graph, state, key, index)._replace(converged=graph.unary.max() == 0)

unary, solver = np.random.default_rng(0).random((500, 500, 2)), Endless(max_steps=10**7)
mj.solve(mj.MRF(0 * unary, mj.Potts(1)), solver)
try:
    print(flush=True)
    mj.solve(mj.MRF(unary, mj.Potts(1)), solver)
except KeyboardInterrupt:
    print(int(mj.solve(mj.MRF(0 * unary, mj.Potts(1)), solver).status))
# Nor may a program that is still running keep the process from ending.
jax.jit(lambda unary: mj.solve(mj.MRF(unary, mj.Potts(0.5))).labels)(unary)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0] == f"{mj.Status.CONVERGED:d}\n"
        finally:
            child.kill()


def test_extreme_costs_keep_a_cut_exact():
    def labels(unary, prior):
        return mj.solve(mj.MRF(np.float32(unary), prior), mj.GraphCut()).labels.tolist()

    # The middle site is tied to both seeds, so only its own cost decides.
    ties = mj.Pairwise([[0, 2], [1, 0]], [np.float32([1e9, 1e9])])
    assert labels([[0, np.inf], [5, 0], [np.inf, 0]], ties) == [0, 1, 1]
    assert labels([[0, np.inf], [0, 5], [np.inf, 0]], ties) == [0, 0, 1]
    # No weight is so small that a forbidden pair is allowed.
    assert labels([[0, 3], [4, 0], [0, 1]], mj.Pairwise([[0, np.inf], [0, 0]], [np.float32([1e-33, 0])])) == [1, 1, 0]


def test_a_huge_table_entry_acts_as_an_infinite_one():
    unary, steps = plain.noisy_blobs((48, 48), 4, 0.7, seed=0)[1], np.abs(np.subtract.outer(range(4), range(4)))
    solved = jax.jit(lambda table: mj.solve(mj.MRF(unary, mj.Pairwise(table))).labels)
    np.testing.assert_array_equal(*(solved(np.where(steps > 1, huge, steps)) for huge in (1e9, np.inf)))
