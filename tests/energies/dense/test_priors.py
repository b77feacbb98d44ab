import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import mrfjax as mj
from mrfjax.energies.dense.numbering import first_equal

SHAPE, K = (18, 21), 3
RNG = np.random.default_rng(0)
TRUTH = np.digitize(np.hypot(*np.indices(SHAPE)), [10, 18])
IMAGE = np.float32(np.eye(K)[TRUTH] + RNG.normal(0, 0.1, (*SHAPE, K)))
UNARY = np.float32(RNG.normal(0, 1, (*SHAPE, K)) - np.eye(K)[TRUTH])
MASK = RNG.random(SHAPE) < 0.9
TABLE = np.float32([[0, 1, 3], [1, 0, 1], [3, 1, 0.5]])


def plain_pairs(mask, scale, channels=None, contrast=1.0):
    """The normalised kernel between every two sites."""
    features = np.indices(mask.shape).reshape(mask.ndim, -1).T / scale
    if channels is not None:
        features = np.hstack([features, channels.reshape(mask.size, -1) / contrast])
    kernel = np.exp(-((features[:, None] - features) ** 2).sum(-1) / 2) * np.outer(mask, mask)
    degrees = np.maximum(kernel.sum(1), 1)
    return kernel / np.sqrt(np.outer(degrees, degrees)) * (1 - np.eye(mask.size))


@jax.jit
def pairs_of(prior, mask):
    """The same, as a prior of weight 1 has it."""
    (term,) = prior.factors(mask, 2)
    alone = jnp.eye(mask.size).reshape(-1, 1, *mask.shape) * jnp.float32([1, 0]).reshape(1, 2, *[1] * mask.ndim)
    return jax.vmap(term.expected_costs)(alone * mask[None, None])[:, 1].reshape(mask.size, -1)


def test_the_gaussian_kernel_is_the_plain_one():
    mask = np.random.default_rng(1).random((5, 1, 12)) < 0.9
    scale = np.array([4.0, 1.0, 1.5])
    np.testing.assert_allclose(pairs_of(mj.DenseGaussian(1.0, scale), mask), plain_pairs(mask, scale), atol=1e-4)


@pytest.mark.parametrize(("shape", "channels"), [(SHAPE, 3), ((7, 8, 6), 1)])
def test_the_lattice_is_symmetric_and_near_the_plain_kernel(shape, channels):
    image, mask = IMAGE.ravel()[: np.prod(shape) * channels].reshape(*shape, channels), np.resize(MASK, shape)
    scale = np.array([5.0, 3.0, 4.0][: len(shape)])
    found = np.asarray(pairs_of(mj.DenseBilateral(image, 1.0, scale, 0.4, channel_axis=-1), mask))
    wanted = plain_pairs(mask, scale, image, 0.4)
    np.testing.assert_allclose(found, found.T, atol=1e-6)
    assert found.min() > -1e-6
    assert found.diagonal().max() < 0.03
    assert np.corrcoef(found.ravel(), wanted.ravel())[0, 1] > 0.98
    np.testing.assert_allclose(found.sum(1), wanted.sum(1), atol=0.1)


def test_sites_like_no_other_or_not_finite_pair_with_none():
    image = IMAGE.copy()
    image[3, 4], image[5, 6, 1], image[7, 8], image[9, 9] = 40, np.nan, np.inf, -1e30
    found = pairs_of(mj.DenseBilateral(image, 1.0, [5, 3], 0.4, channel_axis=-1), np.ones(SHAPE, bool))
    found = np.abs(found).sum(1).reshape(SHAPE)
    assert np.isfinite(found).all()
    assert found[[3, 5, 7, 9], [4, 6, 8, 9]].max() < 1e-6


def energy(parameters, image):
    appearance = mj.DenseBilateral(image, parameters[0], 5.0, parameters[2], channel_axis=-1)
    return mj.MRF(UNARY, appearance, mj.DenseGaussian(parameters[1], 1.5, table=TABLE), mask=MASK)


def test_the_energy_and_mean_field_agree_with_sums_over_all_pairs():
    mrf = energy([2.0, 0.7, 0.4], IMAGE)
    terms = [(2 * plain_pairs(MASK, 5.0, IMAGE, 0.4), 1 - np.eye(K)), (0.7 * plain_pairs(MASK, 1.5), TABLE)]
    labels, unary = UNARY.argmin(-1).ravel(), UNARY.reshape(-1, K)
    paired = sum((pairs * table[np.ix_(labels, labels)]).sum() / 2 for pairs, table in terms)
    assert mrf(labels.reshape(SHAPE)) - UNARY.min(-1)[MASK].sum() == pytest.approx(paired, rel=0.02)

    wanted = softmax(-unary, axis=1)
    for _ in range(5):
        wanted = softmax(-unary - sum(pairs @ wanted @ table for pairs, table in terms), axis=1)
    found = np.exp(mj.mean_field_logits(mrf, 4))
    np.testing.assert_allclose(found[MASK], wanted[MASK.ravel()], atol=0.04)


def test_gradients_match_differences_where_the_lattice_is_traced():
    def loss(parameters):
        return mj.mean_field_loss(energy(parameters, IMAGE), TRUTH, 1)

    both, start, step = jax.jit(jax.value_and_grad(loss)), np.float32([2.0, 0.7, 0.4]), np.float32(2e-3)
    gradient = both(start)[1]
    moves = step * np.eye(3, dtype=np.float32)[:2]
    differences = [(both(start + move)[0] - both(start - move)[0]) / (2 * step) for move in moves]
    np.testing.assert_allclose(gradient[:2], differences, rtol=0.01)
    # Vertices come and go as the contrast changes, so differences say nothing of its gradient.
    assert np.isfinite(gradient[2])
    assert gradient[0] < -0.01


@pytest.mark.parametrize("distinct", [1, 40, 3000])
def test_equal_keys_are_found(distinct):
    rng = np.random.default_rng(distinct)
    keys = np.uint32([rng.integers(distinct, size=2000), rng.integers(2, size=2000) << 31])
    _, first, inverse = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(jax.jit(first_equal)(keys), first[inverse])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mj.DenseGaussian(1.0, 0), "scale must lie"),
        (lambda: mj.DenseGaussian(np.nan, 1), "weight must lie"),
        (lambda: mj.DenseGaussian(1.0, [1, 2, 3]), "one for each axis"),
        (lambda: mj.DenseGaussian(1.0, 1, table=np.triu(TABLE)), "symmetric"),
        (lambda: mj.DenseGaussian(1.0, 1, table=np.eye(2)), "3 labels"),
        (lambda: mj.DenseBilateral(IMAGE, 1.0, 5, [1, 2], channel_axis=-1), "one for each channel"),
        (lambda: mj.DenseBilateral(IMAGE.swapaxes(0, 1), 1.0, 5, 0.4, channel_axis=-1), "the MRF has"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        mj.MRF(UNARY, make())(TRUTH)
