from pathlib import Path

import nibabel
import numpy as np
import pytest

from mrfjax import io
from tests.io.scans import save_nifti

# Two classes share a grey value, so only position, and thus orientation, tells them apart.
TRUTH = np.zeros((24, 28), np.uint8)
TRUTH[4:20, 2:10], TRUTH[4:20, 18:26] = 10, 255


def scan(seed):
    return np.rint(60 + 100 * (TRUTH > 0) + np.random.default_rng(seed).normal(0, 10, TRUTH.shape))


@pytest.fixture
def training_set(save):
    for seed in range(2):
        save(f"images/{seed}.png", scan(seed))
        save(f"labels/{seed}.bmp", TRUTH)
    return "--images images --labels labels"


def test_a_model_predicts_the_users_labels_under_the_inputs_names(training_set, mrfjax, save):
    assert "labels 0, 10, 255" in mrfjax(f"train {training_set} --recipe paper -o model").stdout
    save("new/a [1].png", scan(7))
    save("new/b.jpg", scan(8))
    # The same view, stored with its rows running the other way.
    save_nifti("new/c.nii", scan(9).T[::-1], np.diag([1, -1, 1, 1]))
    np.save("new/volume.npy", np.ones((4, 4, 4)))
    mrfjax("predict model new -o out", fails="volume.npy: the image has shape (4, 4, 4)")

    assert sorted(path.name for path in Path("out").iterdir()) == ["a [1].png", "b.png", "c.nii"]
    for name in ("a [1].png", "b.png"):
        assert (io.read_labels(f"out/{name}").values != TRUTH).mean() < 0.02
    assert (nibabel.load("out/c.nii").get_fdata()[::-1].T != TRUTH).mean() < 0.02
    mrfjax("predict model new -o new", fails="overwrite the input")


def test_training_stops_on_any_bad_pair(training_set, mrfjax, save):
    mrfjax(f"train {training_set} -o labels/0.bmp", fails="overwrite the input")
    mrfjax(f"train {training_set} --radius -1 -o model", fails="radius")
    mrfjax("train --images images --labels gone -o model", fails="gone: no such file")
    save("images/extra.png", scan(5))
    mrfjax(f"train {training_set} -o model", fails="no label file for extra.png")
    save("labels/extra.png", TRUTH[1:])
    mrfjax(f"train {training_set} -o model", fails="23x28, but the image's is 24x28")
    assert not Path("model").exists()


@pytest.mark.parametrize("model", ["a.png", "gone", "."])
def test_what_is_not_a_model_is_named(model, mrfjax, save):
    save("a.png", scan(0))
    mrfjax(f"predict {model} a.png -o out", fails=f"error: {model}:")
    assert not Path("out").exists()
