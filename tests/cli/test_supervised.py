import re
from pathlib import Path

import nibabel
import numpy as np
import pytest

from mrfjax import icpc, io
from mrfjax.cli import training_files
from mrfjax.io.models import load_model
from tests.io.scans import save_nifti

# Two classes share a grey value, so only position, and thus orientation, tells them apart.
TRUTH = np.zeros((24, 28), np.uint8)
TRUTH[4:20, 2:10], TRUTH[4:20, 18:26] = 10, 255
QUICK = "--recipe paper --classifier fisher -o model"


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
    assert "finished already" in mrfjax("predict model new/b.jpg -o out --skip-finished").stdout
    Path("model").touch()
    assert "finished already" not in mrfjax("predict model new/b.jpg -o out --skip-finished").stdout


def test_scribbled_scans_train_in_millimetres_and_give_probabilities(mrfjax, monkeypatch):
    monkeypatch.setattr(training_files, "_BYTES_TO_KEEP", 0)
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
        (
            "--effort 2.5",
            icpc.default(classifier=icpc.MLP(max_steps=7500)).replace(
                augmentation=icpc.Augmentation(1000), max_samples=750_000
            ),
        ),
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
        ("--radius 2 --effort 2", "--effort belongs to"),
        ("--effort 0", "effort must lie"),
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


def test_views_lie_on_the_inputs_grid_and_another_grey_scale_is_converted_or_named(training_set, mrfjax, save):
    mrfjax(f"train {training_set} {QUICK}")
    io.write_image("deep.png", scan(4).astype(int) * 257)
    mrfjax("predict model deep.png -o out --save overlay,probabilities,doubt")
    maps = np.stack([io.read_image(f"out/deep_probability_{value}.tif").values for value in (0, 10, 255)])
    assert (np.take([0, 10, 255], maps.argmax(axis=0)) != TRUTH).mean() < 0.02
    np.testing.assert_allclose(io.read_image("out/deep_doubt.tif").values, 1 - maps.max(axis=0), atol=1e-6)
    assert ((np.ptp(io.read_image("out/deep_overlay.png").values, axis=-1) > 0) != (TRUTH > 0)).mean() < 0.02
    mrfjax("predict model deep.png -o out --save edges", fails="--save takes overlay, probabilities, doubt or all")
    save("out/deep_doubt.tif", scan(4))
    mrfjax("predict model deep.png out/deep_doubt.tif -o out --save doubt", fails="overwrite the input")

    np.save("other.npy", scan(4) * 16)
    mrfjax("predict model other.npy -o out", fails="but the model was trained on")
    mrfjax("predict model other.npy -o out --gain 0.0625")
    assert (np.load("out/other.npy") != TRUTH).mean() < 0.02
    save("colour.png", np.dstack([scan(4), scan(5), scan(6)]))
    assert "luminance" in mrfjax("predict model colour.png -o out").stderr


def test_colours_and_further_channels_are_used(mrfjax, save):
    def noisy(signal, seed):
        return 100 + signal + np.random.default_rng(seed).normal(0, 4, TRUTH.shape)

    # Red and green cancel in the luminance.
    for seed in range(2):
        hue, plain = (TRUTH > 0) * 1.0, noisy(0, seed)
        save(f"colour/{seed}.png", np.dstack([plain + 59 * hue, noisy(-30 * hue, seed + 2), noisy(0, seed + 4)]))
        for folder, values in {"plain": plain, "second": noisy(40 * hue, seed + 6), "labels": hue}.items():
            save(f"{folder}/{seed}.png", values)
    for images, options in (("colour", ""), ("plain", "--channel second")):
        assert (
            "warning" not in mrfjax(f"train --images {images} --labels labels {options} {QUICK} --no-position").stderr
        )
        mrfjax(f"predict model {images} -o out {options}")
        assert (io.read_labels("out/0.png").values != (TRUTH > 0)).mean() < 0.02
    mrfjax("predict model plain/0.png -o out", fails="needs 2 channels, but got 1")
    save("colour/1.png", scan(1))
    mrfjax(f"train --images colour --labels labels {QUICK} --no-position")
    assert load_model("model").colour


def test_a_tenth_of_the_images_is_held_out_but_never_the_only_one_with_a_label(mrfjax, save):
    for seed in range(10):
        save(f"images/{seed}.png", scan(seed))
        save(f"labels/{seed}.png", TRUTH)
    line = f"train --images images --labels labels {QUICK}"
    assert re.search(r"on 9 images.*\nheld-out Dice on 5.png: (0.9|1.0).* for label 255\n", mrfjax(line).stdout)
    assert "on 10 images" in mrfjax(f"{line} --unlabelled 7").stdout
    mrfjax(f"{line} --hold-out 10", fails="fewer than the 10 images")
    pairs = [training_files.Pair(Path(), list, None, 1, frozenset(values)) for values in ([0], [0, 1], [0])]
    assert training_files.split(pairs, 1) == (pairs, [])


def test_swapped_folders_and_another_scale_get_a_warning(training_set, mrfjax, save):
    save("few/0.png", TRUTH)
    save("many/0.png", scan(0) // 3)
    assert "swapped?" in mrfjax(f"train --images few --labels many {QUICK}").stderr
    assert "warning" not in mrfjax(f"train {training_set} {QUICK}").stderr
    save("large.png", scan(3).repeat(3, 0).repeat(3, 1))
    assert "84 pixels long, and the training images were 28;" in mrfjax("predict model large.png -o out").stderr
