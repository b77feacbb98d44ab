"""`solve(..., mesh=...)`, on four CPU devices."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import mrfjax as mj
from mrfjax.core import devices
from tests import plain
from tests.programs import compiled, largest_exchange

KEY = jax.random.key(0)
MESH = Mesh(jax.devices(), ("devices",))


@pytest.mark.parametrize(
    "solver",
    [
        mj.TreeReweighted(max_steps=9),
        mj.TiledCrossEntropy(max_steps=3),
        mj.BeliefPropagation(max_steps=3),
        mj.GraphCut(max_steps=3),
        mj.SimulatedAnnealing(max_steps=20),
        mj.MeanField(max_steps=5),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_a_grid_that_divides_unevenly_is_split_and_gives_the_same_labels(solver):
    unary = plain.noisy_blobs((403, 30), 3, 1.2, seed=0)[1]
    mrf = mj.MRF(unary, mj.Potts(mj.contrast_weights(unary[..., 0], 3)), mask=unary[..., 1] < 4)

    def run(mrf, mesh):
        # Padded, because an array leaves `jit` in equal parts or whole.
        result = mj.solve(mrf, solver, key=KEY, mesh=mesh)
        return devices.split(jax.numpy.pad(result.labels, [(0, 1), (0, 0)]), mesh), result.energy, result.lower_bound

    (one, expected), (four, found) = (compiled(lambda mrf, m=mesh: run(mrf, m), mrf) for mesh in (None, MESH))
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1:], expected[1:], rtol=1e-5)
    largest = largest_exchange(four)
    assert largest <= 1.1 * unary.size / 4
    assert four.memory_analysis().temp_size_in_bytes < 0.6 * one.memory_analysis().temp_size_in_bytes


def test_the_default_leaves_a_volume_split_on_an_explicit_mesh():
    mrf = mj.MRF(plain.noisy_blobs((12, 9, 10), 3, 1, seed=0)[1], mj.Potts(1))
    result = mj.solve(mrf, mesh=jax.make_mesh((2, 2), ("x", "y")))
    assert {shard.data.shape for shard in result.labels.addressable_shards} == {(3, 9, 10)}
    np.testing.assert_array_equal(result.labels, mj.solve(mrf).labels)


def test_ce_splits_its_samples():
    box = mj.BlackBox(mj.MRF(plain.noisy_blobs((7, 9), 2, 1, seed=0)[1], mj.Potts(1)), (7, 9), 2)
    solver = mj.CrossEntropy(max_steps=5)
    program, found = compiled(lambda box: mj.solve(box, solver, key=KEY, mesh=MESH), box)
    np.testing.assert_allclose(found.probabilities, mj.solve(box, solver, key=KEY).probabilities, atol=1e-6)
    # Only energies and counts travel.
    assert largest_exchange(program) <= 2 * 5 * 7 * 9
    alone, _ = compiled(lambda box: mj.solve(box, solver, key=KEY), box)
    assert program.memory_analysis().temp_size_in_bytes < 0.4 * alone.memory_analysis().temp_size_in_bytes


def test_a_batch_splits_by_image():
    unaries = np.stack([plain.noisy_blobs((20, 20), 3, 1, seed)[1] for seed in range(4)])
    run = jax.vmap(lambda unary: mj.solve(mj.MRF(unary, mj.Potts(1))).labels)
    program, labels = compiled(run, jax.device_put(unaries, NamedSharding(MESH, PartitionSpec("devices"))))
    assert largest_exchange(program) <= 4
    np.testing.assert_array_equal(labels[2], mj.solve(mj.MRF(unaries[2], mj.Potts(1))).labels)
