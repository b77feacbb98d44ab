import jax
import numpy as np
import pytest
from scipy import ndimage, stats

from mrfjax import phantoms


def test_bars_alternate_at_their_width():
    np.testing.assert_array_equal(phantoms.bars((2, 8), 3), [[0, 0, 0, 1, 1, 1, 0, 0]] * 2)


def test_circles_alternate_along_every_radius():
    labels = np.asarray(phantoms.circles((17, 17), 3))
    np.testing.assert_array_equal(labels[8, 8:], [0, 0, 0, 1, 1, 1, 0, 0, 0])
    np.testing.assert_array_equal(labels, np.rot90(labels))


@pytest.mark.parametrize("shape", [(125, 125), (20, 24, 28)])
def test_shapes_hold_five_classes_and_vary_with_the_key(shape):
    stack = np.asarray(jax.vmap(lambda key: phantoms.shapes(shape, key=key))(jax.random.split(jax.random.key(0), 4)))
    assert stack.shape == (4, *shape)
    assert all(np.unique(labels).tolist() == [0, 1, 2, 3, 4] for labels in stack)
    assert (stack[0] != stack[1]).mean() > 0.2


def test_snr_is_contrast_over_sigma():
    labels = np.asarray(phantoms.bars((200, 200)))
    image = np.asarray(phantoms.noisy(labels, 4, key=jax.random.key(0)))
    contrast = image[labels == 1].mean() - image[labels == 0].mean()
    assert contrast / image[labels == 0].std() == pytest.approx(4, rel=0.02)


def test_vessels_are_one_sparse_tree_through_the_centre():
    first, second = (np.asarray(phantoms.vessels(key=jax.random.key(seed))) for seed in (0, 1))
    assert first.shape == (308, 355)
    assert 0.04 < first.mean() < 0.2
    parts, _ = ndimage.label(first, np.ones((3, 3)))
    # A twig that leaves the image can come back as a piece of its own.
    assert np.bincount(parts[parts > 0]).max() > 0.95 * first.sum()
    assert first[149:159, 172:182].any()
    assert (first != second).mean() > 0.04


def test_vessels_refuse_a_volume():
    with pytest.raises(ValueError, match="two axes"):
        phantoms.vessels((8, 8, 8), key=jax.random.key(0))


@pytest.mark.parametrize("signal", [0, 3, 40])
def test_rician_noise_follows_the_rice_distribution(signal):
    sample = phantoms.rician(np.full(5000, signal), 2, key=jax.random.key(0))
    assert stats.kstest(np.asarray(sample), stats.rice(signal / 2, scale=2).cdf).pvalue > 0.01
