import jax
import numpy as np
import pytest

from mrfjax import phantoms


def test_bars_alternate_at_their_width():
    np.testing.assert_array_equal(phantoms.bars((2, 8), 3), [[0, 0, 0, 1, 1, 1, 0, 0]] * 2)


def test_circles_alternate_along_every_radius():
    labels = np.asarray(phantoms.circles((17, 17), 3))
    np.testing.assert_array_equal(labels[8, 8:], [0, 0, 0, 1, 1, 1, 0, 0, 0])
    np.testing.assert_array_equal(labels, np.rot90(labels))


@pytest.mark.parametrize("shape", [(125, 125), (20, 24, 28)])
def test_shapes_hold_five_classes_and_vary_with_the_key(shape):
    stack = np.asarray(
        jax.vmap(lambda key: phantoms.shapes(shape, key=key))(jax.random.split(jax.random.key(0), 4))
    )
    assert stack.shape == (4, *shape)
    assert all(np.unique(labels).tolist() == [0, 1, 2, 3, 4] for labels in stack)
    assert (stack[0] != stack[1]).mean() > 0.2


def test_snr_is_contrast_over_sigma():
    labels = np.asarray(phantoms.bars((200, 200)))
    image = np.asarray(phantoms.noisy(labels, 4, key=jax.random.key(0)))
    contrast = image[labels == 1].mean() - image[labels == 0].mean()
    assert contrast / image[labels == 0].std() == pytest.approx(4, rel=0.02)
