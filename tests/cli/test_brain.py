import csv
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from mrfjax.cli.brain import cohort
from mrfjax.segmentation.brain import tissues
from mrfjax.segmentation.brain.head import is_whole_head
from tests.io.scans import save_nifti, save_series
from tests.segmentation.brain import heads

LABELS = heads.anatomy()
INSIDE = (LABELS > 0) & (LABELS < heads.BONE)
SCAN = heads.scan(LABELS) * heads.surface_coil(LABELS.shape)
UPRIGHT = np.diag([3.0, 3, 3, 1])


def table():
    with Path("out/volumes.csv").open(encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_a_cohort_gets_derivatives_a_table_and_a_report(mrfjax):
    Path("in/anna").mkdir(parents=True)
    # Stored with two axes swapped and one reversed, and tilted a little.
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, 0.1) @ [[0, -3, 0], [3, 0, 0], [0, 0, 3]])
    save_nifti("in/anna/t1.nii.gz", SCAN[::-1].swapaxes(0, 1), affine)
    Path("in/=<i>&.nii").write_text("damaged")
    result = mrfjax("brain in -o out", fails="=<i>&.nii: cannot read")
    assert "2 scans, 0 flagged, 1 failed" in result.stdout

    def load(ending):
        file = nibabel.load(f"out/anna_t1_{ending}.nii.gz")
        np.testing.assert_allclose(file.affine, affine, atol=1e-5)
        return file.get_fdata().swapaxes(0, 1)[::-1]

    labels, row = load("dseg"), table()["anna_t1"]
    assert (load("desc-brain_mask") == (labels > 0)).all() and row["flags"] == ""
    for label, tissue, column in [(heads.GREY, "GM", "grey_ml"), (heads.WHITE, "WM", "white_ml")]:
        assert heads.dice(labels == label, label == LABELS) > 0.93
        assert float(row[column]) == pytest.approx(0.027 * (label == LABELS).sum(), rel=0.05)
        assert float(row[column]) == pytest.approx(0.027 * load(f"label-{tissue}_probseg").sum(), rel=1e-4)
    white = load("desc-corrected_T1w")[LABELS == heads.WHITE]
    assert white.std() < 0.07 * white.mean() and float(row["contrast"]) == pytest.approx(0.35, abs=0.04)
    assert Path("out/anna_t1_dseg.tsv").read_text().splitlines()[2] == "2\tGray Matter\tGM"
    assert {"version", "parameters"} < json.loads(Path("out/anna_t1_dseg.json").read_text()).keys()
    assert table()["'=<i>&"]["flags"].startswith("failed: cannot read")

    page = Page(Path("out/report.html").read_text(encoding="utf-8"))
    assert page.texts.index("=<i>&") < page.texts.index("anna_t1") and not page.tags & {"i", "script", "link"}
    assert {link.partition(",")[0].partition("-")[0] for link in page.links} == {"#scan", "data:image/jpeg;base64"}


@pytest.fixture(scope="module")
def t2_brain():
    return tissues.segment_brain(heads.scan(LABELS, heads.T2), (3, 3, 3), ndimage.binary_erosion(INSIDE))


@pytest.fixture
def calls(monkeypatch, t2_brain):
    calls = []
    monkeypatch.setattr(tissues, "segment_brain", lambda **given: calls.append(given) or t2_brain)
    return calls


def test_a_name_passes_only_to_the_same_scan(mrfjax, calls):
    touch("anna/t1.nii", "bob/t1.nii")
    save_nifti("anna/t1.nii", np.uint8(INSIDE), UPRIGHT)
    save_nifti("bob/t1.nii", LABELS, UPRIGHT)
    mrfjax("brain anna/t1.nii -o out")
    Path("anna").rename("moved")
    mrfjax("brain bob/t1.nii -o out")
    mrfjax("brain moved/t1.nii -o out")
    assert {name: Path(row["source"]).parent.name for name, row in table().items()} == {"t1": "moved", "bob_t1": "bob"}
    assert len(calls) == 2


def test_an_edit_and_a_failure_are_kept(mrfjax, calls):
    for name in ("a.nii", "b.nii"):
        save_nifti(name, np.uint8(INSIDE), UPRIGHT)
    mrfjax("brain a.nii b.nii -o out")
    labels = Path("out/a_dseg.nii.gz")
    labels.write_bytes(b"edited")
    os.utime("a.nii", (0, 0))
    Path("out/a_contours.jpg").unlink()
    for _ in range(2):
        mrfjax("brain a.nii -o out", fails="--redo")
    assert labels.read_bytes() == b"edited"
    mrfjax("brain a.nii -o out --redo")
    assert labels.read_bytes() != b"edited"

    Path("a.nii").rename("whole.nii")
    Path("a.nii").write_text("damaged")
    mrfjax("brain a.nii -o out", fails="cannot read")
    mrfjax("brain b.nii -o out")
    assert table()["a"]["flags"].startswith("failed: cannot read") and not table()["a"]["total_ml"]
    Path("whole.nii").replace("a.nii")
    mrfjax("brain a.nii -o out")
    mrfjax("brain b.nii -o out")
    assert table()["a"]["total_ml"] and len(calls) == 3


def test_a_rerun_does_only_what_is_out_of_date(mrfjax, calls):
    def runs(line):
        calls.clear()
        mrfjax(f"brain {line} -o out")
        return len(calls)

    touch("a/t1.nii", "b/t1.nii", "masks/b_t1.nii")
    for name in ("a/t1.nii", "b/t1.nii", "b/t2.nii", "masks/b_t1.nii"):
        save_nifti(name, np.uint8(INSIDE), UPRIGHT)
    both = "a/t1.nii b/t1.nii"
    assert runs(both) == 2 and runs(both) == 0
    Path("out/a_t1_label-GM_probseg.nii.gz").unlink()
    assert runs(both) == 1
    os.utime("a/t1.nii", (0, 0))
    assert runs(both) == 1
    assert runs(f"{both} --mask masks") == 1 and (calls[0]["mask"] == INSIDE).all()
    assert runs("b/t1.nii --channel {folder}/t2.nii") == 1 and calls[0]["image"].shape[-1] == 2
    assert runs("a/t1.nii --redo") == 1 and list(table()) == ["a_t1", "b_t1"]

    # A T2 is never reported as fine, even when it is skipped.
    assert "surface" in table()["a_t1"]["flags"] and "warning: a/t1.nii" in mrfjax("brain a/t1.nii -o out").stderr
    mrfjax("brain a/t1.nii --channel {folder}/t2.nii -o out", fails="has no file for a_t1")
    mrfjax("brain a/t1.nii --mask masks -o out", fails="no file for any scan")
    mrfjax("brain a/t1.nii --mask out/a_t1_desc-brain_mask.nii.gz -o out", fails="would overwrite the input")
    np.save("bare.npy", SCAN)
    mrfjax("brain bare.npy -o out", fails="voxels' size")
    mrfjax("brain missing.nii -o out", fails="missing.nii: cannot read")


def test_scans_are_found_and_get_distinct_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def names(*arguments, earlier=None, options=()):
        return [scan.name for scan in cohort.find_scans([*map(Path, arguments)], earlier or {}, options)]

    touch("bids/sub-1/anat/sub-1_T1w.nii.gz", "bids/sub-1/anat/sub-1_T2w.nii.gz", "bids/sub-1/func/sub-1_bold.nii")
    touch("bids/sub-2/ses-a/anat/sub-2_ses-a_T1w.nii", "bids/derivatives/sub-1/anat/sub-1_desc-preproc_T1w.nii")
    touch("bids/sub-1/anat/sub-1_T1w.nii.gz.bak", "bids/sub-3/anat/sub-3_T2w.nii")
    assert names("bids") == ["sub-1", "sub-2_ses-a"] and names("bids/sub-2") == ["sub-2_ses-a"]
    assert "no T1w scan in sub-3" in capsys.readouterr().err

    touch(*(f"words/p/{name}.nii" for name in ("patient1_flair", "REST1", "patient1_t1", "sT1W", "3dt1")))
    assert set(names("words")) == {"p_patient1_t1", "p_sT1W", "p_3dt1"}
    touch("flat/a.nii", "flat/a_T2w.nii", "flat/flair.nii", "flat/masks/a.nii")
    assert names("flat", options=["flat/masks", "flat/flair.nii", "{folder}/{name}_T2w.nii"]) == ["a"]

    touch("in/x.nii", "in/X.mgz", "in/x_dseg.nii.gz", "in/photo.png", "in/a/t1.nii", "in/a/labels.nii", "in/b/v/t1.nii")
    save_series(Path("in/b/dicom"), np.ones((2, 2, 2)))
    Path("in/b/loop").symlink_to("..")
    assert names("in", "in/x.nii") == ["X", "x_2", "a_t1", "b_dicom", "b_v_t1"]
    assert names("in/a/t1.nii", "in/b/v/t1.nii") == ["a_t1", "v_t1"]
    earlier = {"t1": (cohort.place(Path("in/a/t1.nii")), ""), "x": (Path("moved/x.nii"), "of another scan")}
    assert names("in/b/v/t1.nii", "in/a/t1.nii", "in/x.nii", earlier=earlier) == ["v_t1", "t1", "in_x"]


def test_a_whole_head_is_told_from_a_brain():
    assert is_whole_head(SCAN, (3, 3, 3), np.ones_like(INSIDE)) and not is_whole_head(SCAN * INSIDE, (3, 3, 3), INSIDE)
    assert not is_whole_head(np.ones_like(SCAN), (3, 3, 3), np.ones_like(INSIDE))


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "brain.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    save_nifti("t1.nii.gz", SCAN, UPRIGHT)
    exec(re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert (names["brain"].mask == names["mask"]).all() and "flags=[]" in repr(names["brain"])
