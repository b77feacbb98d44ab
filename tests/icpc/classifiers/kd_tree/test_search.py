import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrfjax.icpc.classifiers.kd_tree.search import nearest, nearest_classes
from mrfjax.icpc.classifiers.kd_tree.tree import MIXED, WIDTH, build

quick = functools.partial(settings, deadline=None, derandomize=True, database=None)
jitted_nearest = jax.jit(nearest, static_argnames="k")
jitted_classes = jax.jit(nearest_classes, static_argnames="k")


def stored(tree):
    return np.asarray(tree.points, np.float64).transpose(0, 2, 1).reshape(tree.classes.size, -1)


def by_brute_force(tree, queries, k):
    squares = ((stored(tree)[None] - queries.astype(np.float64)[:, None]) ** 2).sum(axis=2)
    return np.argsort(squares, axis=1, kind="stable")[:, :k]


@pytest.fixture(scope="module")
def lattice_tree():
    """Clusters on a lattice, where float32 is exact and ties are common. Classes are pure in places."""
    random = np.random.default_rng(0)
    points = random.integers(-12, 12, (9000, 3)) + 200 * (random.random((9000, 3)) < 0.1)
    tree = build(points.astype(np.float32), (points[:, 0] + random.integers(0, 4, 9000) > 0) + (points[:, 1] > 5) * 1)
    assert len(tree.levels) == 2
    return tree


@pytest.mark.parametrize("k", [1, 5])
@quick(max_examples=12)
@given(seed=st.integers(0, 2**32), reach=st.sampled_from([3, 14, 250, 1000]))
def test_classes_are_those_of_brute_force_ties_included(lattice_tree, k, seed, reach):
    random = np.random.default_rng(seed)
    queries, wanted = random.integers(-2 * reach, 2 * reach, (60, 3)).astype(np.float32) / 2, random.random(60) < 0.8
    expected = np.asarray(lattice_tree.classes).ravel()[by_brute_force(lattice_tree, queries, k)]
    np.testing.assert_array_equal(jitted_classes(lattice_tree, queries, wanted, k=k)[wanted], expected[wanted])


def test_the_search_ends_on_queries_that_are_not_finite(lattice_tree):
    queries = np.zeros((60, 3), np.float32)
    queries[:4, 0] = np.nan, np.inf, -np.inf, 1e30
    found = jitted_classes(lattice_tree, queries, np.ones(60, bool), k=1)
    assert (found[4:] == np.asarray(lattice_tree.classes).ravel()[by_brute_force(lattice_tree, queries[4:5], 1)]).all()


@pytest.mark.parametrize(("count", "axes", "k"), [(1, 1, 1), (500, 35, 3)])
def test_features_near_1e4_get_the_neighbours_of_float64_under_vmap_and_bfloat16(count, axes, k):
    random = np.random.default_rng(1)
    tree = build(random.normal(1e4, 1, (count, axes)).astype(np.float32), np.zeros(count, int))
    queries = random.normal(1e4, 1, (2, 20, axes)).astype(np.float32)
    with jax.default_matmul_precision("bfloat16"):
        found = jax.jit(jax.vmap(lambda some: nearest(tree, some, k)))(queries)
    np.testing.assert_array_equal(found.reshape(40, k), by_brute_force(tree, queries.reshape(40, axes), k))


@quick(max_examples=25)
@given(
    seed=st.integers(0, 2**32), count=st.integers(1, 6000), axes=st.integers(1, 4), values=st.sampled_from([1, 3, 999])
)
def test_a_tree_keeps_every_distinct_point_inside_its_boxes(seed, count, axes, values):
    random = np.random.default_rng(seed)
    points = (random.integers(0, values, (count, axes)) ** 3).astype(np.float32)
    tree = jax.device_get(build(points, (points[:, 0] > 1).astype(int)))
    kept, copies = np.unique(stored(tree)[tree.classes.ravel() != MIXED], axis=0, return_counts=True)
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    np.testing.assert_array_equal(kept, distinct)
    np.testing.assert_array_equal(copies, np.minimum(counts, WIDTH))

    level = tree.levels[-1]
    used = np.isfinite(level.boxes[:, 0, 0])
    lower, upper = level.boxes.transpose(1, 0, 3, 2)[:, used, :, None]
    assert (((lower <= tree.points) & (tree.points <= upper)).all(axis=1) == (tree.classes != MIXED)).all()
    pure = level.classes[used, None]
    assert ((pure == MIXED) | (tree.classes == pure) | (tree.classes == MIXED)).all()
