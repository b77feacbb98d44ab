"""The solvers' contract on listed edges, and their minima, bounds and marginals there against exhaustive search."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import mrfjax as mj
from mrfjax.core.regions import listed_totals
from mrfjax.energies.colouring import independent_sets
from mrfjax.energies.incidence import Members
from mrfjax.solvers import SOLVERS
from tests import plain

KEY = jax.random.key(0)
# Two triangles and a tail, with one edge twice and the last site alone.
EDGES = np.array([[0, 1], [2, 1], [0, 2], [2, 3], [4, 3], [2, 4], [4, 5], [1, 0], [5, 6]])
LABELLINGS = plain.every_labelling((8,), 3)
CHOICES = {name: solver() for name, solver in SOLVERS.items() if not solver.needs_grid}
CHOICES["ce"] = mj.CrossEntropy(samples_per_site=100)


def energies(labellings, unary, sites, tables, mask):
    total = np.where(mask, unary[np.arange(len(unary)), labellings], 0).sum(-1)
    for row, table in zip(sites, tables, strict=True):
        total = total + mask[row].all() * table[*labellings[..., row].T]
    return total


def drawn(seed):
    """Costs with a seed, a site outside the mask, and a skew metric plus a constant on each edge."""
    random = np.random.default_rng(seed)
    unary, mask = random.uniform(0, 2, (8, 3)).astype(np.float32), np.arange(8) != 6
    unary[0, 1:], unary[6] = np.inf, np.nan
    tables = random.uniform(0.4, 0.8, (9, 3, 3)) * (1 - np.eye(3)) + random.uniform(-1, 1, (9, 1, 1))
    return unary, EDGES, tables.astype(np.float32), mask


@pytest.mark.parametrize("name", CHOICES)
def test_a_batch_of_graphs_gets_true_energies_near_the_minimum(name):
    def solved(unary, edges, tables, mask, init):
        return mj.solve(mj.MRF(unary, mj.Pairwise(tables, edges=edges), mask=mask), CHOICES[name], init=init, key=KEY)

    problems = [drawn(seed) for seed in range(6)]
    every = np.array([energies(LABELLINGS, *problem) for problem in problems])
    # The last starts at its minimum, which it must keep, and the rest at a poor labelling.
    starts = np.int32([[0, 1, 2, 0, 1, 2, 0, 1]] * 5 + [LABELLINGS[every[5].argmin()]])
    batch = jax.device_get(jax.jit(jax.vmap(solved))(*map(np.stack, zip(*problems, strict=True)), starts))
    true = [energies(labels, *problem) for labels, problem in zip(batch.labels, problems, strict=True)]
    np.testing.assert_allclose(batch.energy, true, atol=1e-4)
    assert not batch.labels[:, [0, 6]].any() and set(batch.status) <= {mj.Status.CONVERGED, mj.Status.MAX_STEPS}
    assert np.all(batch.lower_bound <= every.min(1) + 1e-5)
    gaps, first = (
        batch.energy - every.min(1),
        [energies(*pair) for pair in ((s, *p) for s, p in zip(starts, problems, strict=True))],
    )
    assert gaps[5] < 1e-4 and gaps.mean() < 0.4 * np.mean(first - every.min(1))
    if name == "trw":
        assert np.median(every.min(1) - batch.lower_bound) < 0.02


def test_the_default_finds_the_minimum_of_any_tables():
    for seed in range(6):
        unary, _, tables, mask = drawn(seed)
        tables = np.random.default_rng(seed).uniform(0, 1, tables.shape) if seed % 2 else tables
        result = mj.solve(mj.MRF(unary, mj.Pairwise(tables, edges=EDGES), mask=mask))
        assert result.energy == pytest.approx(energies(LABELLINGS, unary, EDGES, tables, mask).min(), abs=1e-4)


def test_factors_of_three_sites_beside_a_chain():
    unary, _, _, mask = drawn(0)
    triples, tables = np.array([[0, 3, 5], [7, 2, 1], [4, 6, 2]]), np.random.default_rng(0).uniform(0, 2, (3, 3, 3, 3))
    chain = [np.array([site, site + 1]) for site in range(7)]
    every = energies(LABELLINGS, unary, [*triples, *chain], [*tables, *[0.3 * (1 - np.eye(3))] * 7], mask)
    mrf = mj.MRF(unary, mj.Hyperedges(tables, triples), mj.Potts(0.3), mask=mask)
    assert mrf(LABELLINGS[100]) == pytest.approx(every[100], rel=1e-5)
    assert mj.solve(mrf).energy == pytest.approx(every.min(), abs=1e-4)
    with pytest.raises(ValueError, match="cannot handle listed edges; these solvers can: CrossEntropy, ICM"):
        mj.solve(mrf, mj.TiledCrossEntropy(), key=KEY)


def test_sum_product_gives_a_trees_marginals():
    unary, _, tables, _ = drawn(0)
    unary[6], tree = 1, [0, 1, 3, 4, 6, 8]
    odds = np.exp(-energies(LABELLINGS, unary, EDGES[tree], tables[tree], np.ones(8, bool)))
    result = mj.solve(mj.MRF(unary, mj.Pairwise(tables[tree], edges=EDGES[tree])), mj.BeliefPropagation(temperature=1))
    np.testing.assert_allclose(
        result.probabilities, np.tensordot(odds / odds.sum(), np.eye(3)[LABELLINGS], 1), atol=1e-3
    )


def test_a_grid_as_a_list_has_the_same_cut_and_losses():
    truth, unary = plain.noisy_blobs((20, 20), 3, 1, seed=0)
    edges, faces = mj.superpixel_edges(np.arange(400).reshape(20, 20))
    assert len(edges) == 760 and set(faces) == {1}

    @jax.jit
    def measured(weight, unary, truth, edges):
        def loss(kind, weight):
            return kind(mj.MRF(unary, mj.Potts(weight, edges=edges)), truth)

        losses = mj.pseudo_likelihood_loss, functools.partial(mj.mean_field_loss, sweeps=30)
        slopes = [jax.value_and_grad(functools.partial(loss, kind))(weight) for kind in losses]
        return mj.solve(mj.MRF(unary, mj.Potts(weight, edges=edges)), mj.GraphCut()).labels.ravel(), jnp.array(slopes)

    on_grid, listed = measured(0.3, unary, truth, None), measured(0.3, unary.reshape(400, 3), truth.ravel(), edges)
    np.testing.assert_array_equal(listed[0], on_grid[0])
    np.testing.assert_allclose(listed[1], on_grid[1], rtol=1e-3)


def test_a_hub_and_no_edges():
    unary = np.random.default_rng(0).random((100_001, 3)).astype(np.float32)
    spokes = np.stack([np.zeros(100_000, int), np.arange(1, 100_001)], 1)
    least = min(unary[0, hub] + (unary[1:] + 0.3 * (np.arange(3) != hub)).min(1).sum() for hub in range(3))
    assert mj.solve(mj.MRF(unary, mj.Potts(0.3, edges=spokes))).energy == pytest.approx(least, rel=1e-5)
    np.testing.assert_array_equal(mj.solve(mj.MRF(unary[:8], mj.Potts(1, edges=[]))).labels, unary[:8].argmin(1))


def test_colours_and_regions_of_a_random_graph():
    random = np.random.default_rng(0)
    cliques = np.array([random.choice(300, 3, replace=False) for _ in range(200)], np.int32)
    colours = np.asarray(independent_sets([Members(jnp.asarray(cliques.T), 300)], 300))
    assert colours.min() == 0 and colours.max() < 10 and all(len(set(row)) == 3 for row in colours[cliques])

    pairs, members, values = cliques[:, :2].T, random.random(300) < 0.8, np.float32(random.integers(99, size=300))
    kept = pairs[:, members[pairs].all(0)]
    regions = connected_components(coo_array((np.ones(kept.shape[1]), kept), (300, 300)), directed=False)[1]
    found = listed_totals(*map(jnp.asarray, (values, members, pairs)))
    np.testing.assert_array_equal(found, np.bincount(regions, values)[regions])


def test_the_edges_of_superpixels_and_triangles():
    edges, faces = mj.superpixel_edges([[0, 0, 3], [1, 1, 3], [-1, 1, 0]])
    assert edges.tolist() == [[0, 1], [0, 3], [1, 3]] and faces.tolist() == [3, 2, 1]
    assert mj.mesh_edges(list(itertools.combinations(range(4), 3))).tolist() == [
        list(pair) for pair in itertools.combinations(range(4), 2)
    ]


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: mj.Potts(1, edges=[[0, 1], [2, 2]]), r"edges\[1\] is \[2, 2\], a self-loop"),
        (lambda: mj.Potts(1, edges=[[0, 1], [2, 8]]), r"edges\[1\] is \[2, 8\], which is out of range: sites are 0..7"),
        (lambda: mj.Potts(1, edges=[[-1, 1]]), "out of range"),
        (lambda: mj.Potts(1, edges=EDGES.T), r"a row of 2 sites for each, but have shape \(2, 9\)"),
        (lambda: mj.Potts([1, 2], edges=EDGES), r"9 cliques need one weight or as many, .* \(2,\)"),
        (lambda: mj.Pairwise(np.ones((8, 3, 3)), edges=EDGES), r"\(3, 3\) or \(9, 3, 3\), not \(8, 3, 3\)"),
        (lambda: mj.Hyperedges(np.ones((3, 3)), [[0, 1, 2]]), r"\(3, 3, 3\) or \(1, 3, 3, 3\), not \(3, 3\)"),
        (lambda: mj.Potts(1, edges=EDGES, neighbours=2), "describe a grid"),
    ],
)
def test_mistakes_are_named(prior, message):
    with pytest.raises(ValueError, match=message):
        mj.solve(mj.MRF(np.zeros((8, 3)), prior()))


def test_traced_edges_that_are_faulty_give_a_status():
    run = jax.jit(lambda edges: mj.solve(mj.MRF(np.zeros((8, 3)), mj.Potts(1, edges=edges)), mj.ICM()).status)
    assert [run(np.int32([row])) for row in ([0, 1], [1, 1], [0, 8])] == [mj.Status.CONVERGED, *[mj.Status.INVALID] * 2]


def test_factors_of_one_site_add_to_the_unary_costs():
    mrf = mj.MRF(np.zeros((2, 3)), mj.Hyperedges([[3, 0, 1], [0, 2, 0], [1, 0, 5]], [[0], [0], [1]]))
    result = mj.solve(mrf, mj.ICM())
    assert result.labels.tolist() == [2, 1] and result.energy == mrf(result.labels) == 1
