from pathlib import Path

import jax
import nibabel
import numpy as np
import PIL.Image
import pytest

from mrfjax.experiments import tables
from mrfjax.experiments.data import brains, folders
from mrfjax.experiments.data.cases import Case

KEY = jax.random.key(0)
GREY_OF_LABEL = np.array([0, 50, 110, 150, 200, 90, 90, 20, 110, 100])


def save_volume(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.astype(np.int16), np.eye(4)).to_filename(path)


def save_picture(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.asarray(values).astype(np.uint8)).save(path)


def head():
    """Nested balls of scalp, CSF, grey, glial and white matter, off the centre, widest in coronal slice 9."""
    distance = np.linalg.norm(np.indices((30, 20, 28)).T - (12, 9, 15), axis=-1).T
    return np.array([3, 8, 2, 1, 5, 0])[np.digitize(distance, [3.05, 4.05, 6.05, 7.05, 9])]


@pytest.fixture
def brainweb(tmp_path):
    save_volume(tmp_path / "data/brainweb/t1_icbm_normal_1mm_pn0_rf0.nii.gz", GREY_OF_LABEL[head()])
    save_volume(tmp_path / "data/brainweb/phantom_1.0mm_normal_crisp.nii.gz", head())
    return str(tmp_path / "data/brainweb")


@pytest.fixture
def ibsr(tmp_path):
    """As it unpacks: a folder for each subject, and volumes with a fourth axis."""
    tissues = np.array([0, 1, 2, 3, 0, 0, 0, 0, 2])[head()][..., None]
    for number in (2, 1):
        stem = tmp_path / f"data/ibsr/IBSR_nifti_stripped/IBSR_0{number}/IBSR_0{number}"
        save_volume(Path(f"{stem}_ana.nii.gz"), 0 * tissues)
        save_volume(Path(f"{stem}_ana_strip.nii.gz"), number * GREY_OF_LABEL[tissues])
        save_volume(Path(f"{stem}_segTRI_fill_ana.nii.gz"), tissues)
    return str(tmp_path / "data/ibsr")


def test_brainweb_has_four_classes_and_noise_in_percent_of_white_matter(brainweb):
    clean, noisy = brains.brainweb(KEY, folder=brainweb, noise=[0, 8], slices=[15]).cases
    np.testing.assert_allclose(clean.image, GREY_OF_LABEL[clean.truth])
    assert np.unique(clean.truth).tolist() == [0, 1, 2, 3]
    # Without signal, a Rician value's mean square is twice the variance.
    assert np.sqrt(np.mean(noisy.image[noisy.truth == 0] ** 2) / 2) == pytest.approx(0.08 * 150, rel=0.1)
    assert noisy.counterpart == "8%"
    for slices, words in (([28], "data.slices must lie in"), ([0], "holds no brain")):
        with pytest.raises(ValueError, match=words):
            brains.brainweb(KEY, folder=brainweb, noise=[3], slices=slices)


def test_ibsr_gives_each_subjects_largest_coronal_slice_in_three_classes(ibsr):
    first, second = brains.ibsr(KEY, folder=ibsr, count=2, shape=[15, 17]).cases
    assert (first.name, second.name) == ("IBSR_01", "IBSR_02")
    expected = np.array([0, 0, 1, 2, 0, 0, 0, 0, 1])[head()[4:21, 9, 8:23]]
    np.testing.assert_array_equal(first.truth, np.rot90(expected))
    np.testing.assert_array_equal(second.image[second.truth == 2], 300)
    with pytest.raises(ValueError, match="holds 2 subjects"):
        brains.ibsr(KEY, folder=ibsr, count=8, shape=[15, 17])
    next(Path(ibsr).rglob("IBSR_02_segTRI*")).unlink()
    with pytest.raises(ValueError, match="found no IBSR_02_segTRI_fill_ana"):
        brains.ibsr(KEY, folder=ibsr, count=2, shape=[15, 17])


def test_the_brain_studies_run_and_a_stand_in_says_that_it_is_one(study, brainweb, ibsr):
    quick = "solver=icm ~baselines.bp ~baselines.trw ~baselines.tiled-ce"
    real = study(f"experiment=ce_ibsr data.count=1 data.shape=[15,17] {quick}")
    assert [row["case"] for row in real] == ["IBSR_01"]
    (row,) = study(f"experiment=ce_ibsr data=ibsr_stand_in data.slices=[9] data.shape=[15,17] {quick}")
    assert row["case"].startswith("stand-in")
    (row,) = study(f"experiment=ce_brainweb data.slices=[15] data.noise=[7] {quick}")
    assert float(row["error_percent"]) < 5
    assert "| 6.58 | 3.57 ± 0.02 |" in Path("out/table.md").read_text(encoding="utf-8")


def test_gaussians_come_from_the_true_classes_whatever_their_values():
    case = Case("a", np.array([[1.0, 3], [9, 11]]), np.array([[255, 255], [7, 7]])).with_gaussians()
    assert (case.truth.tolist(), case.means.tolist(), case.sigma) == ([[1, 1], [0, 0]], [10, 2], 1)


def test_an_angiogram_is_projected_and_its_name_stays_text(study, tmp_path):
    volume = np.random.default_rng(0).integers(10, 20, (8, 8, 5))
    volume[2:5, :, 3] += 100
    save_volume(tmp_path / "scans/=HYPERLINK(1)|$a^$.nii.gz", volume)
    (case,) = folders.angiograms(KEY, folder="scans").cases
    np.testing.assert_array_equal(case.image, np.rot90(volume.max(2)))
    np.testing.assert_allclose(case.means, [18, 115], atol=2)
    (row,) = study("experiment=solve solver=graph-cut data=mra data.folder=scans")
    assert (row["case"], row["error_percent"]) == ("'=HYPERLINK(1)|$a^$.nii.gz", "")


def test_a_labelled_folder_keeps_its_split_or_gets_one_from_the_key(tmp_path):
    for number in range(7):
        for root in ("flat", "split/train" if number < 4 else "split/test"):
            save_picture(tmp_path / root / f"images/{number}.png", np.full((4, 4), number))
            save_picture(tmp_path / root / f"labels/{number}.bmp", np.full((4, 4), 10 * number))

    def numbers(folder, key=KEY, num_train=None, num_test=None):
        data = folders.labelled(key, folder=str(tmp_path / folder), num_train=num_train, num_test=num_test, source="")
        assert all((case.truth == 10 * case.image).all() for case in [*data.training, *data.cases])
        return [[int(case.name[0]) for case in cases] for cases in (data.training, data.cases)]

    assert numbers("split") == [[0, 1, 2, 3], [4, 5, 6]]
    train, test = numbers("flat")
    assert (len(test), sorted(train + test)) == (2, list(range(7)))
    assert numbers("flat", jax.random.key(1)) != [train, test]
    assert list(map(len, numbers("flat", num_train=3))) == [3, 4]
    with pytest.raises(ValueError, match="only 4 images"):
        numbers("flat", num_train=5, num_test=3)


def test_the_montgomery_download_is_reduced_and_its_masks_merged(tmp_path):
    columns = np.indices((12, 8))[1]
    for number in range(3):
        save_picture(tmp_path / f"CXR_png/{number}.png", 10 * columns)
        save_picture(tmp_path / f"ManualMask/leftMask/{number}.png", columns < 2)
        save_picture(tmp_path / f"ManualMask/rightMask/{number}.png", 255 * (columns >= 4))
    data = folders.montgomery_download(KEY, folder=str(tmp_path), num_train=2, num_test=1, side=4)
    assert sorted(case.name for case in [*data.training, *data.cases]) == ["0.png", "1.png", "2.png"]
    np.testing.assert_allclose(data.cases[0].image, [[5, 25, 45, 65]] * 4)
    np.testing.assert_array_equal(data.cases[0].truth, [[1, 0, 2, 2]] * 4)


@pytest.mark.parametrize(
    ("overrides", "source"),
    [
        ("experiment=ce_brainweb", "brainweb.bic.mni.mcgill.ca"),
        ("experiment=ce_ibsr", "nitrc.org/projects/ibsr"),
        ("experiment=ce_vessels data=mra", "niivue-images"),
        ("experiment=icpc_lungs", "nlm.nih.gov"),
        ("experiment=icpc_lungs data=montgomery_download", "nlm.nih.gov"),
    ],
)
def test_missing_data_says_where_to_get_it_and_which_setting_names_it(command, overrides, source):
    assert source in command(f"mrfjax-experiment {overrides}", fails="data.folder=").err


def test_text_that_looks_like_a_formula_is_quoted_and_numbers_are_not(tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@x", "\t=1", "-1.5", "-1e-3", -2.5, "a,b\n"]
    tables.write_csv(tmp_path / "t.csv", [{"=name": cell} for cell in cells])
    expected = ["'=1+1", "'+A1", "'-2+3", "'@x", "'\t=1", "-1.5", "-1e-3", "-2.5", "a,b\n"]
    assert [row["'=name"] for row in tables.read_csv(tmp_path / "t.csv")] == expected
