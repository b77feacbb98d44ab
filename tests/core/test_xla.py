"""The kernels and batches that an accelerator gets, run on the CPU beside its own."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mrfjax as mj
from mrfjax.core import xla
from mrfjax.energies.factors import Table
from mrfjax.icpc.classifiers.kd_tree.search import nearest_classes
from mrfjax.icpc.classifiers.kd_tree.tree import build
from mrfjax.solvers.message_passing import bipartite
from mrfjax.solvers.message_passing.messages import min_sum

# It is part of the key of every trace, so that none made for the CPU is used again.
SWITCHED = jax.make_user_context(default_value=False)


@pytest.fixture
def as_accelerator(monkeypatch):
    """Call it to switch. Batches stay small, so that a search takes many turns."""
    asked = []

    def switch():
        monkeypatch.setattr(xla, "_is_cpu", lambda: bool(asked.append(True)))
        monkeypatch.setattr(xla, "_ACCELERATOR_FACTOR", 1)
        contexts.enter_context(SWITCHED(True))

    with contextlib.ExitStack() as contexts:
        yield switch
    assert asked


@pytest.mark.parametrize("num_labels", [2, 3, 16, 17])
def test_packed_labels_come_back_and_are_counted(as_accelerator, num_labels):
    as_accelerator()
    random = np.random.default_rng(0)
    labels, counted = random.integers(num_labels, size=(3, 128), dtype=np.uint8), random.random(128) < 0.5

    @jax.jit
    def run(labels):
        return xla.stored(labels, num_labels), xla.tally(labels, counted, num_labels)

    stored, counts = run(labels)
    np.testing.assert_array_equal(stored, labels)
    np.testing.assert_array_equal(counts.T, [np.bincount(row[counted], minlength=num_labels) for row in labels])


def test_cross_entropy_takes_the_same_steps(as_accelerator):
    mrf = mj.MRF(np.random.default_rng(0).integers(4, size=(4, 5, 3)), mj.Potts(1))
    expected = mj.solve(mrf, mj.CrossEntropy(max_steps=4), key=jax.random.key(0))
    as_accelerator()
    found = mj.solve(mrf, mj.CrossEntropy(max_steps=4), key=jax.random.key(0))
    np.testing.assert_array_equal(found.history, expected.history)
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)


def test_potts_messages_are_the_same_to_the_bit_beside_forbidden_labels(as_accelerator):
    random = np.random.default_rng(0)
    belief, had = random.uniform(0, 9, (2, 4, 50)).astype(np.float16)
    belief[1:][random.random((3, 50)) < 0.4] = np.inf
    weight, table = jnp.asarray(random.choice([0, 1, 3, 900], 50), jnp.float16), Table.of(2 - 2 * np.eye(4))
    expected = bipartite.reply(belief, 0, had, weight, table, min_sum)
    as_accelerator()
    np.testing.assert_array_equal(bipartite.reply(belief, 0, had, weight, table, min_sum), expected)


def test_a_search_that_skips_no_step_finds_the_nearest_classes(as_accelerator):
    as_accelerator()
    random = np.random.default_rng(0)
    points, queries = (random.normal(size=(count, 6)).astype(np.float32) for count in (6000, 150))
    classes, wanted = (points[:, 0] + random.normal(size=6000) > 0) * 1, random.random(150) < 0.8
    nearest = ((points[None] - 2 * queries[:, None]) ** 2).sum(2).argsort(1)[:, :2]
    found = jax.jit(nearest_classes, static_argnames="k")(build(points, classes), 2 * queries, wanted, k=2)
    np.testing.assert_array_equal(found[wanted], classes[nearest][wanted])
