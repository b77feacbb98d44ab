"""The studies' own work: inputs, geometry and scores. Stand-ins take the place of the tools, which have their tests."""

from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import PIL.Image
import pytest

import mrfjax as mj
from mrfjax.experiments import charts, tables
from mrfjax.experiments.data.predictions import FLAWS

TRUTH = np.uint8(np.indices((12, 10))[1] >= 6)
FOLDER = "data=folder data.folder=set"


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.uint8(values)).save(path)


@pytest.fixture
def pictures(command, monkeypatch):
    """One picture in colour, whose red channel is bright where the label is 7."""
    monkeypatch.setattr(charts, "FORMATS", ())
    save("set/images/a.png", np.dstack([200 * TRUTH, 0 * TRUTH, 9 + 0 * TRUTH]))
    save("set/labels/a.png", 7 * TRUTH)


def test_a_cut_gets_the_colours_and_new_true_strokes_in_each_repeat(study, pictures, monkeypatch):
    calls = []

    def cut(image, seeds, **settings):
        calls.append((seeds, settings))
        return SimpleNamespace(labels=1 + (image[..., 0] > 0) * (np.arange(10) > 6))

    monkeypatch.setattr(mj, "cut", cut)
    rows = study(f"experiment=cut {FOLDER} repeats=2 experiment.smoothness=3")
    assert [(float(row["error_percent"]), round(float(row["dice"]), 5)) for row in rows] == [(10, round(6 / 7, 5))] * 2
    (first, settings), (second, _) = calls[-2:]
    assert settings == {"spacing": (1, 1), "channel_axis": -1, "smoothness": 3, "appearance": 1}
    assert set(first.ravel()) == {0, 1, 2} and (first == TRUTH + 1)[first > 0].all() and (first != second).any()

    save("seeds/a.png", first)
    assert len(study(f"experiment=cut {FOLDER} experiment.seeds=seeds")) == 1
    np.testing.assert_array_equal(calls[-1][0], first)


def test_a_refinement_is_scored_beside_the_prediction_that_it_was_given(study, command, pictures, monkeypatch):
    monkeypatch.setattr(mj, "refine", lambda given, image, **_: SimpleNamespace(labels=np.uint8(image[..., 0] > 0)))
    given, refined = study(f"experiment=refine {FOLDER} repeats=1 experiment.flaw=noise")
    assert float(given["error_percent"]) > 0 == float(refined["error_percent"])

    save("set/labels/a.png", TRUTH)
    Path("mine").mkdir()
    np.save("mine/a.npy", np.stack([0.6 + 0 * TRUTH, 0.4 + 0 * TRUTH]))
    rows = study(f"experiment=refine {FOLDER} experiment.probabilities=mine")
    assert [(row["solver"], float(row["error_percent"])) for row in rows] == [("given", 40), ("refine", 0)]
    command(f"mrfjax-experiment experiment=refine {FOLDER} experiment.flaw=fog", fails="blotches")


def test_a_segmentations_classes_are_matched_by_their_means_and_unlabelled_sites_do_not_count(study, monkeypatch):
    truth = np.broadcast_to(np.uint8([0, 1, 1, 2]), (4, 4, 4))
    Path("scans/1").mkdir(parents=True)
    for name, values in (("t1", np.uint8([50, 90, 20])[truth]), ("labels", truth)):
        nibabel.Nifti1Image(values, np.diag([1, 2, 3, 1])).to_filename(f"scans/1/{name}.nii.gz")

    def segment(image, num_classes, spacing, **_):
        assert (num_classes, spacing) == (2, (1, 2, 3))
        return SimpleNamespace(labels=1 + (image > 40))

    monkeypatch.setattr(mj, "segment", segment)
    (row,) = study("experiment=segment data=oasis data.folder=scans")
    assert (row["case"], float(row["error_percent"]), float(row["dice"])) == ("1/t1.nii.gz", 0, 1)


@pytest.mark.parametrize("shape", [(12, 10), (6, 7, 8)])
def test_every_flaw_gives_probabilities(shape):
    sure = np.eye(2)[(np.indices(shape)[0] > 2) * 1]
    for spoil in FLAWS.values():
        np.testing.assert_allclose(spoil(sure, np.random.default_rng(0)).sum(-1), np.ones(shape))


def test_a_users_text_stays_text_in_latex():
    latex = tables.latex(["# a\n\\input{x}", [{"a_b": r"[50%] & \input{x} $~^#", "n": "-1.5 ± 2"}]])
    assert latex.splitlines()[:6] == [
        r"% a \input{x}",
        "",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & n \\",
        r"\midrule",
    ]
    escaped = r"{[}50\%] \& \textbackslash{}input\{x\} \$\textasciitilde{}\textasciicircum{}\#"
    assert latex.splitlines()[6] == escaped + r" & $-$1.5 $\pm$ 2 \\"
