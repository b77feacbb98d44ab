"""What every solver promises."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrfjax as mj
from mrfjax.solvers import SOLVERS
from mrfjax.solvers.base import Scope
from tests import plain
from tests.programs import rounded_products

KEY = jax.random.key(0)
SHAPE = (7, 6)
CHOICES = {name: solver() for name, solver in SOLVERS.items()}
CHOICES |= {"default": None, "sum-product": mj.BeliefPropagation(temperature=1.0)}

every_solver = pytest.mark.parametrize("solver", CHOICES.values(), ids=CHOICES)


def problem(seed, shape=SHAPE, num_labels=3):
    """Costs with some forbidden labels, and a mask with NaN costs outside it."""
    random = np.random.default_rng(seed)
    unary = random.uniform(-1, 2, (*shape, num_labels)).astype(np.float32)
    unary[(random.random(unary.shape) < 0.1) & (unary > unary.min(-1, keepdims=True) + 0.1)] = np.inf
    seeds = random.random(shape) < 0.1
    unary[seeds] = np.where(np.eye(num_labels)[random.integers(num_labels, size=seeds.sum())], 5, np.inf)
    mask = random.random(shape) < 0.85
    unary[~mask] = np.nan
    return unary, mask


def solved(solver, unary, mask, weight=0.5, key=KEY):
    return mj.solve(mj.MRF(unary, mj.Potts(weight), mask=mask), solver, key=key)


def check(result, unary, cliques, mask):
    labels = np.asarray(result.labels)
    assert labels.dtype == np.int32 and labels.shape == mask.shape
    assert not labels[~mask].any()
    true = plain.energies([labels], unary, cliques, mask)[0]
    assert np.isfinite(true)
    assert result.energy == pytest.approx(true, rel=1e-5, abs=1e-5 * float(np.abs(unary[np.isfinite(unary)]).max()))
    assert result.lower_bound <= result.energy
    assert result.status in (mj.Status.CONVERGED, mj.Status.MAX_STEPS)
    steps = int(result.num_steps)
    assert np.isfinite(result.history[:steps]).all() and np.isnan(result.history[steps:]).all()
    if result.probabilities is not None:
        np.testing.assert_allclose(result.probabilities.sum(-1), 1, atol=1e-4)
        assert not np.asarray(result.probabilities)[np.isinf(unary)].any()


@every_solver
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**16),
    scale=st.sampled_from([1e-8, 1, 1e8]),
    weight=st.sampled_from([0, 0.01, 0.5, 20]),
    dtype=st.sampled_from(["<f4", ">f4", "<f8"]),
)
def test_the_energy_is_true_and_masks_and_seeds_hold(solver, seed, scale, weight, dtype):
    unary, mask = problem(seed)
    unary = np.asfortranarray((scale * unary).astype(dtype))
    check(solved(solver, unary, mask, scale * weight), unary, plain.potts(scale * weight, 3, 2), mask)


@every_solver
def test_it_beats_ignoring_the_prior(solver):
    unary, mask = plain.noisy_blobs(SHAPE, 3, 1, seed=1)[1], np.ones(SHAPE, bool)
    assert (
        solved(solver, unary, mask).energy < 0.9 * plain.energies([unary.argmin(-1)], unary, plain.potts(0.5, 3, 2))[0]
    )


@pytest.mark.parametrize("name", [name for name in CHOICES if name != "sum-product"])
def test_the_scale_of_the_costs_changes_no_label(name):
    unary, mask = problem(2)
    labels = [solved(CHOICES[name], scale * unary, mask, scale * 0.5).labels for scale in (1, 1e-8, 1e8)]
    np.testing.assert_array_equal(labels[1], labels[0])
    np.testing.assert_array_equal(labels[2], labels[0])


@every_solver
def test_an_empty_mask_gives_zeros(solver):
    result = solved(solver, problem(0)[0], np.zeros(SHAPE, bool))
    assert result.energy == 0 and not result.labels.any()


@every_solver
def test_nan_costs_raise(solver):
    with pytest.raises(ValueError, match="NaN"):
        solved(solver, problem(0)[0], np.ones(SHAPE, bool))


@every_solver
def test_new_values_compile_nothing(solver, caplog):
    solved(solver, *problem(0))
    key = jax.random.key(5)
    with jax.log_compiles():
        solved(solver, *problem(1), weight=2, key=key)
    assert not caplog.records


@every_solver
def test_a_batch_equals_single_runs(solver):
    unaries, masks = map(np.stack, zip(*map(problem, range(3)), strict=True))
    inputs = unaries, masks, np.float32([0.2, 0.5, 1]), jax.random.split(KEY, 3)
    batch = jax.jit(jax.vmap(lambda *row: solved(solver, *row)))(*inputs)
    for index, row in enumerate(zip(*inputs, strict=True)):
        single = solved(solver, *row)
        np.testing.assert_array_equal(batch.labels[index], single.labels)
        assert batch.energy[index] == pytest.approx(float(single.energy), rel=1e-5)


@every_solver
def test_a_volume_with_diagonal_neighbours_in_64_bit_mode(solver):
    unary, mask = problem(3, (3, 4, 3))
    offsets = [(1, 0, 0), (0, 1, 0), (0, 0, 2), (0, -1, 1)]
    table = np.array([[0, 1, 1.5], [1, 0, 1], [1.5, 1, 0]])
    with jax.enable_x64():
        result = mj.solve(mj.MRF(unary, mj.Pairwise(table, 0.3, neighbours=offsets), mask=mask), solver, key=KEY)
    check(result, unary, plain.pairs(table, 0.3, offsets), mask)


@every_solver
@pytest.mark.parametrize(("shape", "num_labels"), [((1, 1), 1), ((1, 3), 300)])
def test_extreme_shapes(solver, shape, num_labels):
    unary = np.full((*shape, num_labels), np.inf, np.float32)
    unary[..., -1] = 0
    unary[..., :1] = 9
    result = mj.solve(mj.MRF(unary, mj.Potts(1)), solver, key=KEY)
    np.testing.assert_array_equal(result.labels, np.full(shape, num_labels - 1))


@pytest.mark.parametrize("name", SOLVERS)
def test_an_unsupported_term_raises_and_names_a_solver(name):
    unary, mask = problem(0)
    cliques = mj.MRF(unary, mj.MultiLevelLogistic(), mask=mask)
    box = mj.BlackBox(jnp.sum, SHAPE, 2)
    for energy, scope in ((cliques, Scope.LOCAL), (box, Scope.ANY)):
        if SOLVERS[name].scope < scope:
            with pytest.raises(ValueError, match=r"cannot handle .* can: CrossEntropy"):
                mj.solve(energy, CHOICES[name], key=KEY)
        else:
            result = mj.solve(energy, CHOICES[name], key=KEY)
            assert result.energy == pytest.approx(float(energy(result.labels)), rel=1e-5)


@pytest.mark.parametrize("name", SOLVERS)
def test_max_steps_is_checked(name):
    with pytest.raises(ValueError, match="max_steps"):
        dataclasses.replace(CHOICES[name], max_steps=0)


@every_solver
def test_it_lowers_for_accelerators_without_the_host_or_float64(solver):
    unary, mask = problem(0)
    prior = mj.Pairwise([[0, 1, 2], [1.5, 0, 1], [2, 1, 0]])
    run = jax.jit(
        lambda unary, mask, key: mj.solve(mj.MRF(unary, mj.Potts(1), prior, mask=mask), solver, key=key).labels
    )
    text = jax.export.export(run, platforms=["cuda", "tpu"])(unary, mask, KEY).mlir_module()
    assert "callback" not in text and "f64" not in text
    # CE multiplies only zeros and ones, which no precision rounds.
    assert isinstance(solver, mj.CrossEntropy) or not rounded_products(text)
