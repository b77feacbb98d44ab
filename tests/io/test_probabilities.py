import numpy as np
import pytest

from mrfjax import io


def scores(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(
    "store", [lambda p: p, lambda p: np.moveaxis(p, -1, 0), lambda p: np.moveaxis(p, -1, 0)[None], np.transpose]
)
def test_the_images_shape_finds_the_class_axis(tmp_path, store):
    wanted = scores(4, 5, 6, 3)
    np.save(tmp_path / "p.npy", store(wanted))
    found = io.read_probabilities(tmp_path / "p.npy", io.Image(wanted[..., 0], order="xyz"))
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("key", ["probabilities", "softmax"])
def test_nnu_nets_axes_are_known_even_in_a_cube(tmp_path, key):
    stored = scores(4, 4, 4, 4)
    np.savez_compressed(tmp_path / "p.npz", **{key: stored, "other": 1})
    for order, wanted in {"xyz": stored.T, "zyx": np.moveaxis(stored, 0, -1)}.items():
        np.testing.assert_array_equal(
            io.read_probabilities(tmp_path / "p.npz", io.Image(stored[0], order=order)), wanted
        )


def test_an_ambiguous_axis_must_be_named(tmp_path):
    stored, image = scores(3, 3, 3), io.Image(scores(3, 3))
    np.save(tmp_path / "p.npy", stored)
    with pytest.raises(io.FileError, match=r"ambiguous.*--class-axis"):
        io.read_probabilities(tmp_path / "p.npy", image)
    np.testing.assert_array_equal(io.read_probabilities(tmp_path / "p.npy", image, 0), np.moveaxis(stored, 0, -1))
    with pytest.raises(io.FileError, match="3x3x3, is not the image's 3x4"):
        io.read_probabilities(tmp_path / "p.npy", io.Image(scores(3, 4)))


def test_pictures_of_classes_share_one_scale(tmp_path):
    faint = np.eye(4, 5, dtype=np.uint8)
    io.write_image(tmp_path / "a.png", 255 - faint)
    io.write_image(tmp_path / "b.png", faint)
    found = io.read_probabilities([tmp_path / "a.png", tmp_path / "b.png"], io.Image(faint))
    np.testing.assert_allclose(found, np.stack([255 - faint, faint], axis=-1) / 255)


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "p.npz", probabilities=np.array([{}]))
    with pytest.raises(io.FileError, match="pickle"):
        io.read_probabilities(tmp_path / "p.npz", io.Image(scores(3, 4)))


def test_a_label_map_is_not_a_faint_probability(tmp_path):
    labels = np.eye(3, dtype=np.uint8).cumsum(0, np.uint8).cumsum(1, np.uint8).repeat(8, 0).repeat(8, 1)
    faint = np.uint8(40 * scores(*labels.shape))
    io.write_image(tmp_path / "labels.png", labels)
    io.write_image(tmp_path / "faint.png", faint)
    with pytest.raises(io.FileError, match="labels up to 3"):
        io.read_probabilities(tmp_path / "labels.png", io.Image(faint))
    np.testing.assert_allclose(io.read_probabilities(tmp_path / "faint.png", io.Image(faint))[..., 0], faint / 255)
