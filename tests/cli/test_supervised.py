from pathlib import Path

import nibabel
import numpy as np
import pytest

from mrfjax import icpc, io
from mrfjax.cli import supervised
from mrfjax.io.models import load_model
from tests.icpc.conftest import quick_compilation  # noqa: F401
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


def test_scribbled_scans_train_in_millimetres_and_give_probabilities(mrfjax, monkeypatch):
    monkeypatch.setattr(supervised, "_BYTES_TO_KEEP", 0)
    for folder, values in {
        "images": scan(0),
        "labels": np.where(np.indices(TRUTH.shape).sum(axis=0) % 3, 7, TRUTH),
    }.items():
        Path(folder).mkdir()
        save_nifti(f"{folder}/a.nii", values.astype(np.uint8), np.diag([0.5, 2, 1, 1]))
    mrfjax("train --images images --labels labels --unlabelled 7 --recipe paper --classifier fisher -o model")
    assert sorted(load_model("model").spacing) == [0.5, 2]
    mrfjax("predict model images -o out --probabilities maps")
    labels = io.read_labels("out/a.nii").values
    assert (labels != TRUTH).mean() < 0.02
    np.testing.assert_array_equal(np.take([0, 10, 255], np.load("maps/a.nii.probabilities.npy").argmax(-1)), labels)


@pytest.mark.parametrize(
    ("options", "recipe"),
    [
        ("", icpc.default()),
        ("--no-position --classifier svm", icpc.default(position=False, classifier=icpc.SVM())),
        ("--radius 2 --order raster", icpc.paper(2, order="raster")),
        ("--context-radius 1.5 --neighbours 3", icpc.paper(1, 1.5, classifier=icpc.NearestNeighbours(3))),
        (
            "--recipe paper --context wide --features derivatives --scales 1,3 --reduction pca --components 4",
            icpc.Recipe([icpc.Position(), icpc.GaussianDerivatives([1, 3])], icpc.WideContext(), reduction=icpc.PCA(4)),
        ),
        ("--context labels --max-samples 99", icpc.default().replace(context=icpc.LabelContext(), max_samples=99)),
    ],
)
def test_options_make_the_recipe(options, recipe, training_set, mrfjax, monkeypatch):
    def fit(images, labels, chosen, **_):
        raise ValueError("as expected" if chosen == recipe else f"got {chosen}")

    monkeypatch.setattr(icpc, "fit", fit)
    mrfjax(f"train {training_set} {options} -o model", fails="as expected")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--classifier tree", "expected one of fisher, knn, mlp, quadratic, svm"),
        ("--classifier mlp --neighbours 3", "--neighbours belongs to"),
        ("--context wide --order raster", "belong to --context labels"),
        ("--components 2", "needs --reduction"),
        ("--recipe paper --scales 1,2", "needs --features"),
        ("--features rings --radius 2", "--radius belongs to"),
        ("--scales 1;2", "numbers with commas"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message, training_set, mrfjax):
    mrfjax(f"train {training_set} {options} -o model", fails=message)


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


def test_swapped_folders_and_another_scale_get_a_warning(training_set, mrfjax, save):
    options = "--recipe paper --classifier fisher -o model"
    save("few/0.png", TRUTH)
    save("many/0.png", scan(0) // 3)
    assert "swapped?" in mrfjax(f"train --images few --labels many {options}").stderr
    assert "warning" not in mrfjax(f"train {training_set} {options}").stderr
    save("large.png", scan(3).repeat(3, 0).repeat(3, 1))
    assert "84 pixels long, and the training images were 28;" in mrfjax("predict model large.png -o out").stderr
