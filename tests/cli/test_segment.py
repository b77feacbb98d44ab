import json
import re
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest

import mrfjax as mj
from mrfjax import io
from tests.io.scans import OBLIQUE, save_nifti, save_series
from tests.segmentation import scenes

TRUTH = np.pad(scenes.TRUTH, 2)
IMAGE = np.pad(np.rint(20 + 50 * scenes.TRUTH + 12 * scenes.NOISE[0]), 2)


def picture(name):
    with PIL.Image.open(name) as file:
        return np.array(file)


@pytest.mark.parametrize("options", ["", "--solver tiled-ce --seed 3", "--means 70,120,170 --sigma 12 --weight 1"])
def test_a_picture_is_segmented_and_summarised(options, mrfjax, save):
    save("scan [1] é.png", IMAGE)
    result = mrfjax(f"segment 'scan [1] é.png' -o out.png {options}")
    assert (picture("out.png") != TRUTH).mean() < 0.01
    assert "scan [1] é.png -> out.png" in result.stdout and "the surround (0)" in result.stdout
    assert f"{(picture('out.png') == 2).sum()} voxels" in result.stdout


def test_mask_none_classifies_the_surround(mrfjax, save):
    save("a.png", IMAGE * (TRUTH < 3))
    assert "surround" not in mrfjax("segment a.png --mask none -o out.png").stdout
    assert (picture("out.png") != TRUTH % 3 + 1).mean() < 0.01


def test_outliers_are_counted_and_saved(mrfjax, save):
    odd = np.zeros_like(TRUTH)
    odd[5:8, 5:8] = 1
    np.save("a.npy", IMAGE + 500 * odd)
    assert "9 voxels are outliers" in mrfjax("segment a.npy --save outliers -o out.png").stdout
    np.testing.assert_array_equal(picture("out_outliers.png"), odd)


def test_a_named_solver_makes_the_labels(mrfjax, save):
    save("a.png", IMAGE)
    output = mrfjax("segment a.png --means 70,120,170 --sigma 25 --weight 6 --solver icm -o out.png").stdout
    mrf = mj.MRF(mj.gaussian_unary(IMAGE, [70, 120, 170], 25), mj.Potts(6.0), mask=TRUTH > 0)
    assert f"energy {mj.solve(mrf, mj.ICM()).energy:,.1f}; icm converged" in output


def test_everything_can_be_saved_in_the_images_space(mrfjax):
    shaded = np.stack([IMAGE * np.pad(scenes.GAIN, 2)] * 3, axis=-1)
    nibabel.Nifti1Image(shaded, OBLIQUE).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename("a.nii")
    output = mrfjax("segment a.nii --save all -o out").stdout
    scan = io.read_image("a.nii")
    labels, corrected, *chances = (
        io.align(io.read_image(f"out/a{name}.nii"), scan)
        for name in ("", "_corrected", "_probability_1", "_probability_2", "_probability_3")
    )
    np.testing.assert_array_equal(np.argmax([labels == 0, *chances], axis=0), labels)
    assert corrected[labels == 3].std() < 0.6 * scan.values[labels == 3].std()
    volume = json.loads(Path("out/a_parameters.json").read_text())["volumes"][1]
    assert volume == pytest.approx((labels == 2).sum() * np.prod(scan.spacing)) and f"{volume:,.7g} mm³" in output
    grey = io.read_image("out/a_fraction_2.nii").values.sum(dtype=float) * np.prod(scan.spacing)
    assert float(re.findall(r"by fractions ([\d,.]+) mm³", output)[1].replace(",", "")) == pytest.approx(grey, rel=1e-5)
    assert io.read_image("out/a_overlay.png").has_channels


def test_channels_and_masks_come_from_folders(mrfjax, save):
    for name, flip in {"a.png": 1, "b.png": -1}.items():
        save(f"t1/{name}", (IMAGE - 50 * (TRUTH == 3))[::flip])
        save(f"t2/{name}", (IMAGE - 50 * (TRUTH > 1))[::flip])
        save(f"masks/{name}", (TRUTH > 0)[::flip])
    mrfjax("segment t1 --channel t2 --mask masks --means 70:70,120:70,120.1:120 --save corrected,overlay -o out")
    assert (picture("out/a.png") != TRUTH).mean() < 0.01 > (picture("out/b.png")[::-1] != TRUTH).mean()
    np.testing.assert_allclose(picture("out/a_corrected_2.tif"), picture("t2/a.png"), atol=2)
    Path("masks/b.png").unlink()
    mrfjax("segment t1/b.png --mask masks -o out", fails="masks: no file for b.png")


def test_an_atlas_and_a_known_gain_are_read(mrfjax, save):
    np.save("a.npy", IMAGE * np.pad(scenes.GAIN, 2))
    np.save("gain.npy", np.pad(scenes.GAIN, 2))
    for label in (1, 2, 3):
        save(f"{label}.png", 100 + 100 * (label == TRUTH))
    mrfjax("segment a.npy --atlas 3.png --atlas 2.png --atlas 1.png --bias gain.npy -o out.npy")
    assert (np.load("out.npy") != -TRUTH % 4).mean() < 0.01


def test_a_mask_in_another_orientation_is_aligned_and_nans_are_counted(mrfjax):
    volume, mask = np.stack([IMAGE] * 3, axis=-1), np.zeros((*IMAGE.shape, 3), np.uint8)
    mask[3:40, 4:42] = 1
    volume[10, 10, 1] = np.nan
    save_nifti("a.nii.gz", volume)
    nibabel.Nifti1Image(mask, OBLIQUE).as_reoriented([[1, -1], [2, 1], [0, -1]]).to_filename("mask.nii")
    assert "1 NaN or infinite" in mrfjax("segment a.nii.gz --mask mask.nii -o out").stdout
    file = nibabel.load("out/a.nii.gz")
    np.testing.assert_allclose(file.affine, OBLIQUE, atol=1e-6)
    np.testing.assert_array_equal(file.get_fdata() > 0, mask & np.isfinite(volume))
    assert (file.get_fdata() != mask * TRUTH[..., None]).mean() < 0.01

    save_nifti("moved.nii", mask, np.eye(4))
    mrfjax("segment a.nii.gz --mask moved.nii -o x.nii", fails="moved.nii does not fit a.nii.gz")


def test_every_format_of_one_scan_gives_the_same_labels(mrfjax):
    save_series(Path("series"), np.stack([IMAGE, IMAGE[::-1], IMAGE]))
    scan = io.read_image("series")
    for name in ("a.nii", "b.nrrd", "c.mgz"):
        io.write_image(name, scan.values, like=scan)
    mrfjax("segment series a.nii b.nrrd c.mgz -o out")
    first, *others = (
        io.align(io.read_labels(f"out/{name}"), scan) for name in ("series.nii.gz", "a.nii", "b.nrrd", "c.mgz")
    )
    assert all((first == other).all() for other in others) and (first[0] != TRUTH).mean() < 0.05


def test_bad_files_in_a_batch_cost_only_their_own_results(mrfjax, save):
    save("in/a.png", IMAGE)
    save("in/c.bmp", np.stack([IMAGE, IMAGE, IMAGE // 2], axis=-1))
    Path("in/.DS_Store").write_text("junk")
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    assert re.search(r"mean [\d.]+:[\d.]+:[\d.]+,", mrfjax("segment in -o out", fails="b.png: cannot read").stdout)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "c.bmp"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.png -o a.png", "overwrite the input a.png"),
        ("a.png -o link.png", "overwrite the input a.png"),
        ("a.png -o .", "overwrite the input a.png"),
        ("a.png --mask other/A.png -o other/A.png", "overwrite the input"),
        ("a.png other/A.png -o out", "both a.png and other"),
        ("a.png flat.png -o out.png", "need a folder"),
        ("a.png -o out.jpg", "out.jpg: JPEG"),
        ("a.png -o gone/out.png", "out.png: cannot write"),
        ("a.png -o flat.png/out", "cannot write"),
        ("volume.nii -o out.png", "cannot hold a volume"),
        ("gone.png -o out", "gone.png: cannot read the image: No such file"),
        ("flat.png -o out", "flat.png: the image is constant"),
        ("a.png --mask flat.png -o out", "4x4, but the image's is 44x48"),
        ("a.png --classes 0 -o out", "from 1 to 255"),
        ("a.png --means 1;2 -o out", "--means takes numbers"),
        ("a.png --classes 3 --means 1,2 -o out", "3 different means"),
        ("a.png --save everything -o out", "--save takes"),
        ("a.png --mask a_overlay.png --save overlay -o a.tif", "overwrite the input a_overlay.png"),
        ("a.png a_overlay.png --save overlay -o out", "both a_overlay.png and a.png"),
        ("a.png --atlas a.png -k 3 -o out", "need --atlas 3 times, not 1"),
        ("a.png --seeds a.png -o out", "seeds must be labels from 1 to 3"),
        ("a.png --channel gone.png -o out", "gone.png: no such file"),
        ("a.png --atlas a.png -o out", "once for each class"),
        ("a.png --bias off -o out", "--bias takes"),
        ("a.png -o new/out.png", "there is no folder new"),
        ("a.png --bias 9 -o out", "from 0 to 8"),
        ("a.png --solver magic -o out", "tiled-ce"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(arguments, words, mrfjax, save):
    for name, values in {
        "a.png": IMAGE,
        "other/A.png": IMAGE,
        "a_overlay.png": IMAGE,
        "flat.png": np.ones((4, 4)),
    }.items():
        save(name, values)
    save_nifti("volume.nii", np.ones((4, 4, 4)))
    Path("link.png").hardlink_to("a.png")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    assert mrfjax(f"segment {arguments}", fails=words).stderr.count("\n") == 1
    assert contents() == before


def test_finished_files_are_skipped_and_keep_their_row_of_volumes(mrfjax, save):
    def skipped(options=""):
        result = mrfjax(f"segment in -o out --save parameters --csv out/volumes.csv {options}")
        return re.findall(r"(\w).png: finished", result.stdout)

    save("in/a.png", IMAGE)
    save("in/b.png", IMAGE[::-1])
    assert skipped() == [] and skipped() == []
    table = Path("out/volumes.csv").read_text()
    assert table.splitlines()[1].startswith(f"in/a.png,voxels,{(picture('out/a.png') == 1).sum()},")
    assert skipped("--skip-finished") == ["a", "b"] and Path("out/volumes.csv").read_text() == table
    Path("out/a_parameters.json").unlink()
    assert skipped("--skip-finished") == ["b"]
    save("in/b.png", IMAGE + 1)
    assert skipped("--skip-finished") == ["a"] and skipped("--skip-finished --seed 1") == []
    mrfjax("segment in -o out --csv in/a.png", fails="would overwrite the input")
