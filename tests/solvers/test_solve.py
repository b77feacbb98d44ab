import dataclasses

import jax
import numpy as np
import pytest

import mrfjax as mj
from mrfjax.solvers.base import static
from tests import plain
from tests.programs import compiled

UNARY = plain.noisy_blobs((16, 16), 3, 0.8, seed=0)[1]
MRF = mj.MRF(UNARY, mj.Potts(1))


def test_running_out_of_steps_is_a_status():
    result = mj.solve(MRF, mj.ICM(max_steps=1))
    assert result.status == mj.Status.MAX_STEPS and result.num_steps == 1
    assert mj.solve(MRF, mj.ICM()).status == mj.Status.CONVERGED


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["host", "jit"])
def test_progress_changes_nothing_and_ends_on_the_result(transform):
    reports = []
    result = transform(lambda mrf: mj.solve(mrf, mj.ICM(), progress=lambda *report: reports.append(report)))(MRF)
    jax.effects_barrier()
    np.testing.assert_array_equal(result.labels, mj.solve(MRF, mj.ICM()).labels)
    assert len(reports) > 1
    assert max(reports) == pytest.approx((int(result.num_steps), 200, float(result.energy)))


def test_one_argument_draws_a_bar_on_one_line(capsys):
    result = mj.solve(MRF, mj.ICM(), progress=True)
    out, err = capsys.readouterr()
    first, *_, last, ending = err.removeprefix("\r").split("\r")
    assert (out, first.strip(), err.count("\n")) == ("", "solve: starting", 1)
    assert f"step {result.num_steps} of at most 200" in last and ending.startswith("solve: done after")
    mj.solve(MRF, mj.ICM(), progress=False)
    assert capsys.readouterr() == ("", "")
    with pytest.raises(TypeError):
        mj.solve(UNARY, progress=True)
    assert "stopped" in capsys.readouterr().err


def test_results_print_as_a_summary():
    result = mj.solve(MRF, mj.ICM())
    assert repr(result) == (
        f"Solution(status=CONVERGED, num_steps={result.num_steps}, energy={result.energy:.6g}, lower_bound=-inf, "
        "labels=<int32 (16, 16)>)"
    )
    batch = jax.tree.map(lambda *members: np.stack(members), result, result, dataclasses.replace(result, status=2))
    assert "status=2 CONVERGED and 1 MAX_STEPS" in repr(batch)
    assert "status=<int32 ()>" in repr(jax.eval_shape(lambda: result))
    printed = []
    jax.eval_shape(lambda traced: printed.append(repr(traced)), result)
    assert "energy=<float32 ()>" in printed[0]


def test_a_step_may_widen_its_labels():
    class Widening(mj.Solver):
        max_steps: int = static(2)
        scope = mj.Scope.LOCAL

        def init(self, graph, key):
            return graph.favourites()

        def step(self, graph, state, key, index):
            labels = graph.unary.argmin(0)
            return mj.Step(labels, labels, graph(labels), converged=False)

    np.testing.assert_array_equal(mj.solve(MRF, Widening()).labels, UNARY.argmin(-1))


def test_invalid_values_under_jit_give_a_status():
    result = jax.jit(lambda weight: mj.solve(mj.MRF(UNARY, mj.Potts(weight)), mj.ICM()))(np.nan)
    assert result.status == mj.Status.INVALID and np.isnan(result.energy)


def test_a_named_stochastic_solver_needs_a_key():
    with pytest.raises(ValueError, match="key="):
        mj.solve(MRF, mj.CrossEntropy())


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="MRF or a BlackBox"):
        mj.solve(UNARY)
    with pytest.raises(TypeError, match="solver such as"):
        mj.solve(MRF, mj.ICM)


def test_without_priors_every_site_takes_its_favourite():
    np.testing.assert_array_equal(mj.solve(mj.MRF(UNARY)).labels, UNARY.argmin(-1))


def test_padding_outside_the_mask_changes_no_label():
    padded = np.pad(UNARY, [(3, 2), (2, 7), (0, 0)])
    mask = np.pad(np.ones((16, 16), bool), [(3, 2), (2, 7)])
    labels = mj.solve(mj.MRF(padded, mj.Potts(1), mask=mask)).labels
    np.testing.assert_array_equal(labels[3:19, 2:18], mj.solve(MRF).labels)


def test_members_of_nested_batches_stop_on_their_own():
    def run(scale, weight):
        return mj.solve(mj.MRF(scale * UNARY, mj.Potts(weight)), mj.MeanField(temperature=1, tolerance=0.01))

    scales, weights = np.float32([1, 3]), np.float32([0, 1])
    batch = jax.vmap(jax.vmap(run, (None, 0)), (0, None))(scales, weights)
    assert len(np.unique(batch.num_steps)) > 2
    for place in np.ndindex(2, 2):
        single = run(scales[place[0]], weights[place[1]])
        assert batch.num_steps[place] == single.num_steps
        np.testing.assert_allclose(batch.probabilities[place], single.probabilities, atol=1e-4)


def test_a_lone_cpu_takes_a_batch_of_large_grids_in_turn(monkeypatch, caplog):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    unaries = np.random.default_rng(0).random((8, 128, 128, 4), np.float32)

    def solved(unary):
        return mj.solve(mj.MRF(unary, mj.Potts(0.2)), mj.ICM()).labels

    program, labels = compiled(jax.vmap(solved), unaries)
    np.testing.assert_array_equal(labels, list(map(solved, unaries)))
    assert program.memory_analysis().temp_size_in_bytes < unaries.nbytes
    jax.vmap(solved)(unaries)
    with jax.log_compiles():
        jax.vmap(solved)(unaries)
    assert not caplog.records


def test_labels_can_enter_a_gradient():
    unary = np.random.default_rng(0).random((6, 6, 2), np.float32)

    def least_energy(weight):
        mrf = mj.MRF(unary, mj.Potts(weight))
        labels = mj.solve(jax.lax.stop_gradient(mrf), mj.ICM()).labels
        return mrf(labels), labels

    slope, labels = jax.grad(least_energy, has_aux=True)(0.1)
    assert slope == np.count_nonzero(np.diff(labels, axis=0)) + np.count_nonzero(np.diff(labels, axis=1))


def test_mean_field_stays_finite_under_hard_constraints_at_a_tiny_temperature():
    unary = np.float32([[0, np.inf], [0, 1], [np.inf, 0]])
    result = mj.solve(mj.MRF(unary, mj.Potts(np.inf)), mj.MeanField(temperature=1e-10, max_steps=2))
    assert np.isfinite(result.probabilities).all()
