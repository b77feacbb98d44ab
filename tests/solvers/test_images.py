"""Quality on grids too large for exhaustive search."""

import jax
import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_flow

import mrfjax as mj
from mrfjax.core.regions import region_totals
from mrfjax.solvers.crossover import crossover
from tests import plain

KEY = jax.random.key(0)


@pytest.mark.parametrize(("shape", "weight"), [((64, 64), 2), ((14, 15, 16), 0.7)])
def test_the_default_and_tiled_ce_come_close_to_expansion_and_the_bound(shape, weight):
    mrf = mj.MRF(plain.noisy_blobs(shape, 3, 0.7, seed=0)[1], mj.Potts(weight))
    expansion, bounded = mj.solve(mrf, mj.GraphCut()), mj.solve(mrf, mj.TreeReweighted())
    assert expansion.energy * 0.998 <= bounded.lower_bound <= expansion.energy * 1.00001
    assert mj.solve(mrf).energy <= expansion.energy * 1.0001
    assert mj.solve(mrf, mj.TiledCrossEntropy(), key=KEY).energy <= expansion.energy * 1.001


def test_a_round_of_tiles_improves_on_icm_and_never_worsens():
    mrf = mj.MRF(plain.noisy_blobs((30, 31), 3, 0.8, seed=0)[1], mj.Potts(1), mj.MultiLevelLogistic(1, size=3))
    labels = mj.solve(mrf, mj.ICM()).labels.astype("uint8")
    one_round, energies = jax.jit(mj.TiledCrossEntropy.round), [mrf(labels)]
    graph = mrf.graph()[0]
    for key in jax.random.split(KEY, 20):
        labels = one_round(mj.TiledCrossEntropy(), graph, labels, key)
        energies.append(mrf(labels))
    assert np.diff(energies).max() < 1e-3 and energies[-1] < 0.95 * energies[0]


def test_a_cut_equals_scipys_maximum_flow():
    unary = np.round(10 * plain.noisy_blobs((50, 60), 2, 1.5, seed=0)[1]).astype(np.int32)
    sites = np.arange(3000).reshape(50, 60)
    capacity = sparse.lil_array((3002, 3002), dtype=np.int32)
    for a, b in ((sites[1:].ravel(), sites[:-1].ravel()), (sites[:, 1:].ravel(), sites[:, :-1].ravel())):
        capacity[a, b] = capacity[b, a] = 9
    capacity[3000, :3000], capacity[:3000, 3001] = unary.reshape(-1, 2).T
    flow = maximum_flow(capacity.tocsr(), 3000, 3001).flow_value
    assert mj.solve(mj.MRF(unary, mj.Potts(9)), mj.GraphCut()).energy == flow
    assert mj.solve(mj.MRF(unary, mj.Potts(9))).energy <= flow * 1.0001


def test_seeds_spread_up_to_a_contrast_edge():
    image = np.hypot(*(np.indices((48, 48)) - 24)) < 14
    unary = np.zeros((48, 48, 2))
    unary[22:26, 22:26, 0] = unary[:3, :3, 1] = np.inf
    mrf = mj.MRF(unary, mj.Potts(mj.contrast_weights(image)))
    for solver in (None, mj.GraphCut(), mj.TreeReweighted()):
        np.testing.assert_array_equal(mj.solve(mrf, solver).labels, image)


def test_regions_are_connected_components():
    mask = np.random.default_rng(0).random((40, 50)) < 0.58
    values = np.random.default_rng(1).integers(100, size=mask.shape).astype(np.float32)
    found = region_totals(*map(jax.numpy.asarray, (values, mask)), [(0, 1), (0, -1), (1, 0), (-1, 0)])
    regions, _ = ndimage.label(mask)
    np.testing.assert_array_equal(found[mask], np.bincount(regions.ravel(), values.ravel())[regions][mask])


def test_crossover_takes_the_best_choice_of_regions():
    random = np.random.default_rng(0)
    unary = random.uniform(0, 3, (7, 8, 3)).astype(np.float32)
    old = random.integers(3, size=(7, 8))
    new = np.where(random.random((7, 8)) < 0.4, random.integers(3, size=(7, 8)), old)
    parts, count = ndimage.label(old != new)
    choices = np.pad(plain.every_labelling((count,), 2), [(0, 0), (1, 0)]).astype(bool)
    mrf = mj.MRF(unary, mj.Potts(0.5))
    merged = crossover(mrf.graph()[0], *jax.numpy.asarray([old, new], "uint8"))
    best = plain.energies(np.where(choices[:, parts], new, old), unary, plain.potts(0.5, 3, 2)).min()
    assert mrf(merged) == pytest.approx(best, rel=1e-5) and best < min(mrf(old), mrf(new))


@pytest.mark.parametrize("strong", [1, 1e9, np.inf])
def test_a_few_strong_edges_among_negligible_ones_count(strong):
    random = np.random.default_rng(0)
    weights = [np.where(random.random(shape) < 0.1, strong, 1e-9) for shape in ((29, 30), (30, 29))]
    mrf = mj.MRF(random.uniform(0, 2, (30, 30, 2)), mj.Potts(weights))
    assert mj.solve(mrf).energy == pytest.approx(float(mj.solve(mrf, mj.GraphCut()).energy), rel=1e-4)
