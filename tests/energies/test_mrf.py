import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import mrfjax as mj
from mrfjax.core import grid
from tests import plain

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(4, 4))
DISTANCES = np.abs(np.subtract.outer(range(4), range(4)))
AXES = [(1, 0), (0, 1)]
WEIGHTS = [RANDOM.random((4, 6)), RANDOM.random((5, 5))]
SQUARE = list(np.ndindex(2, 2))
LAPLACIAN = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1)]


def mixed(_, labels):
    return 0.5 * (np.ptp(labels, axis=0) > 0)


def by_length(count, spacing):
    """Potts edges to the `count` nearest sites of a cube, each weighted by one over its length."""
    cube = sorted((o for o in itertools.product((-1, 0, 1), repeat=len(spacing)) if any(o)), key=np.linalg.norm)
    offsets = [offset for offset in cube[:count] if offset > (0,) * len(spacing)]
    weights = [min(spacing) / np.linalg.norm(np.multiply(offset, spacing)) for offset in offsets]
    return plain.pairs(1 - np.eye(4), weights, offsets)


CASES = {
    "chain": ((9,), mj.Potts(2), plain.potts(2, 4, 1)),
    "4-D": ((2, 3, 2, 3), mj.Potts(2), plain.potts(2, 4, 4)),
    "8": ((5, 6), mj.Potts(neighbours=8, spacing=(1, 1)), by_length(8, (1, 1))),
    "6": ((3, 4, 3), mj.Potts(spacing=(0.5, 1, 3)), by_length(6, (0.5, 1, 3))),
    "18": ((3, 4, 3), mj.Potts(neighbours=18, spacing=(2, 2, 3)), by_length(18, (2, 2, 3))),
    "26": ((3, 4, 3), mj.Potts(neighbours=26, spacing=(1, 2, 3)), by_length(26, (1, 2, 3))),
    "table": ((5, 6), mj.Pairwise(TABLE, WEIGHTS), plain.pairs(TABLE, WEIGHTS, AXES)),
    "far": ((5, 6), mj.Pairwise(TABLE, neighbours=[(-2, 3), (0, 9)]), plain.pairs(TABLE, 1, [(-2, 3), (0, 9)])),
    "linear": ((5, 6), mj.TruncatedLinear(3, 2), plain.pairs(np.minimum(DISTANCES, 2), 3, AXES)),
    "quadratic": ((5, 6), mj.TruncatedQuadratic(3, 5), plain.pairs(np.minimum(DISTANCES**2, 5), 3, AXES)),
    "one site": ((5, 6), mj.Cliques([(0, 0)], lambda x: x[0] ** 2), [([(0, 0)], lambda _, x: x[0] ** 2)]),
    "two sites": (
        (5, 6),
        mj.Cliques([(1, 0), (0, 1)], lambda x: x[0] - 3 * x[1]),
        [([(1, 0), (0, 1)], lambda _, x: x[0] - 3 * x[1])],
    ),
    "mll 4": ((5, 6), mj.MultiLevelLogistic(0.5), [(SQUARE, mixed)]),
    "mll 3": ((5, 6), mj.MultiLevelLogistic(0.5, size=3), [(c, mixed) for c in itertools.combinations(SQUARE, 3)]),
    "frame": (
        (5, 6),
        mj.Frame([[[0, 1, 0], [1, -4, 1], [0, 1, 0]]], jnp.square, 0.1),
        [(LAPLACIAN, lambda _, x: 0.1 * (sum(x) - 5 * x[2]) ** 2)],
    ),
}


@pytest.mark.parametrize(("shape", "prior", "cliques"), CASES.values(), ids=CASES)
def test_the_energy_follows_its_definition(shape, prior, cliques):
    random = np.random.default_rng(1)
    unary, labels = random.normal(size=(*shape, 4)), random.integers(4, size=(3, *shape))
    mask = random.random(shape) < 0.85
    found = jax.vmap(mj.MRF(unary, prior, mask=mask))(labels)
    np.testing.assert_allclose(found, plain.energies(labels, unary, cliques, mask), atol=1e-4)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f8"])
def test_gaussian_costs_are_equation_5(dtype):
    image = np.array([[0, 255]], dtype)
    np.testing.assert_allclose(mj.gaussian_unary(image, [10, 200], 5), [[[2, 800], [1200.5, 60.5]]], rtol=1e-6)


def test_a_sigma_for_each_class_keeps_the_likelihoods_ratio():
    costs = mj.gaussian_unary(np.array([1.0]), [0, 3], [1, 2])[0]
    assert costs[0] - costs[1] == pytest.approx(norm.logpdf(1, 3, 2) - norm.logpdf(1, 0, 1), abs=1e-6)


def test_contrast_weights_fall_at_an_edge_and_at_nan():
    down, across = mj.contrast_weights(np.array([[0, 0, 2], [0, np.nan, 2]]), 3, scale=1)
    np.testing.assert_allclose(down, [[3, 0, 3]])
    np.testing.assert_allclose(across, [[3, 3 * np.exp(-2)], [0, 0]], rtol=1e-6)


ZEROS = np.zeros((3, 4, 2))
LABELS = np.zeros((3, 4), int)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mj.MRF(ZEROS, mask=np.ones((4, 3))), r"\(4, 3\).*\(3, 4\)"),
        (lambda: mj.MRF(ZEROS)(LABELS + 2), r"0\.\.1, but got 2"),
        (lambda: mj.MRF(ZEROS)(LABELS.T), r"\(4, 3\).*\(3, 4\)"),
        (lambda: mj.MRF(ZEROS, mj.Potts([np.ones((3, 4))] * 2))(LABELS), r"must have shape \(2, 4\)"),
        (lambda: mj.MRF(ZEROS, mj.Potts(neighbours=6))(LABELS), r"\[4, 8\] sites, not 6"),
        (lambda: mj.MRF(ZEROS, mj.Potts(neighbours=[(0, 1), (0, -1)]))(LABELS), "repeats an edge"),
        (lambda: mj.MRF(ZEROS, mj.Pairwise(TABLE))(LABELS), "2x2 table"),
        (lambda: mj.MRF(ZEROS, mj.Cliques(SQUARE, lambda x: x))(LABELS), "one number"),
        (lambda: mj.BlackBox(lambda x: x, (3, 4), 2)(LABELS), "one number"),
        (lambda: mj.gaussian_unary(LABELS, [0, 1], 0), "positive"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_zero_weight_has_a_gradient_and_cancels_an_infinite_cost():
    labels = np.eye(3, 4, dtype=int)
    assert jax.grad(lambda weight: mj.MRF(ZEROS, mj.Potts(weight))(labels))(0.0) == 9
    assert mj.MRF(ZEROS, mj.Pairwise([[0, np.inf], [np.inf, 0]], 0))(labels) == 0


def test_a_bad_label_under_jit_gives_nan():
    assert np.isnan(jax.jit(mj.MRF(ZEROS))(LABELS + 2))


def test_no_clique_holds_a_colour_twice():
    colours, count = grid.colouring((7, 8), [LAPLACIAN, SQUARE])
    clash = [(sites, lambda _, x: len(set(np.ravel(x))) < len(x)) for sites in (LAPLACIAN, SQUARE)]
    assert count == 5 and plain.energies([colours], np.zeros((7, 8, count)), clash) == 0
