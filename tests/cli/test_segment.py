from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest

from mrfjax import io
from tests.io.scans import OBLIQUE, save_nifti, save_series

TRUTH = np.pad(1 + np.digitize(np.hypot(*np.ogrid[-12:12, -14:14]), [6, 10]), 2)
IMAGE = np.rint((TRUTH > 0) * (20 + 50 * TRUTH + np.random.default_rng(0).normal(0, 12, TRUTH.shape)))


def picture(name):
    with PIL.Image.open(name) as file:
        return np.array(file)


@pytest.mark.parametrize(
    "options", ["", "--solver tiled-ce --seed 3", "--means 70,120,170 --sigma 12 --weight 1"]
)
def test_a_picture_is_segmented_and_summarised(options, mrfjax, save):
    save("scan [1] é.png", IMAGE)
    result = mrfjax(f"segment 'scan [1] é.png' -o out.png {options}")
    assert (picture("out.png") != TRUTH).mean() < 0.01
    assert "scan [1] é.png -> out.png" in result.stdout and "constant surround (0)" in result.stdout
    assert f"{(picture('out.png') == 2).sum()} voxels" in result.stdout


def test_mask_none_classifies_the_surround(mrfjax, save):
    save("a.png", IMAGE)
    assert "surround" not in mrfjax("segment a.png --classes 4 --mask none -o out.png").stdout
    assert (picture("out.png") != TRUTH + 1).mean() < 0.01


def test_a_mask_in_another_orientation_is_aligned_and_nans_are_counted(mrfjax):
    volume, mask = np.stack([IMAGE] * 3, axis=-1), np.zeros((*IMAGE.shape, 3), np.uint8)
    mask[3:20, 4:25] = 1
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
        io.align(io.read_labels(f"out/{name}"), scan)
        for name in ("series.nii.gz", "a.nii", "b.nrrd", "c.mgz")
    )
    assert all((first == other).all() for other in others) and (first[0] != TRUTH).mean() < 0.05


def test_bad_files_in_a_batch_cost_only_their_own_results(mrfjax, save):
    save("in/a.png", IMAGE)
    save("in/c.bmp", np.stack([IMAGE, IMAGE, IMAGE // 2], axis=-1))
    Path("in/.DS_Store").write_text("junk")
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    assert "c.bmp: it is in colour" in mrfjax("segment in -o out", fails="b.png: cannot read").stderr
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
        ("a.png --mask flat.png -o out", "4x4, but the image's is 28x32"),
        ("a.png --classes 0 -o out", "from 1 to 255"),
        ("a.png --means 1;2 -o out", "--means takes numbers"),
        ("a.png --classes 3 --means 1,2 -o out", "3 different means"),
        ("a.png --solver magic -o out", "tiled-ce"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(arguments, words, mrfjax, save):
    for name, values in {"a.png": IMAGE, "other/A.png": IMAGE, "flat.png": np.ones((4, 4))}.items():
        save(name, values)
    save_nifti("volume.nii", np.ones((4, 4, 4)))
    Path("link.png").hardlink_to("a.png")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    assert mrfjax(f"segment {arguments}", fails=words).stderr.count("\n") == 1
    assert contents() == before
