import csv
from pathlib import Path

import numpy as np

from tests.io.scans import save_nifti


def test_two_files_are_scored(mrfjax, save):
    save("guess.png", [[0, 255, 255, 255]])
    save("true.png", [[0, 0, 255, 255]])
    assert mrfjax("evaluate guess.png true.png").stdout.split("\n") == [
        "error 25.00% of 4 voxels in 1 file",
        "error 0.00% of the 2 voxels whose true label is not 0",
        "  label    Dice Jaccard  Hausdorff95  mean surface",
        "      0  0.6667  0.5000          0.9        0.3333",
        "    255  0.8000  0.6667            1           0.5",
        "",
    ]


def test_folders_pool_errors_and_average_overlaps(mrfjax, save):
    save("guess/=1+1.png", [[0, 1, 1, 1]])
    save("true/=1+1.bmp", [[0, 0, 1, 1]])
    for name in ("guess/b.png", "true/b.png", "true/spare.png"):
        save(name, np.zeros((4, 4)))
    result = mrfjax("evaluate guess true --csv scores.csv")
    assert "error 5.00% of 20 voxels in 2 files" in result.stdout and "spare.png" in result.stderr
    assert "0  0.8333  0.7500" in result.stdout and "1  0.8000  0.6667" in result.stdout
    assert list(csv.reader(Path("scores.csv").read_text().splitlines()))[2:] == [
        ["'=1+1.png", "1", "0.8", "0.666667", "1", "0.5", "0.25", "0"],
        ["b.png", "0", "1", "1", "0", "0", "0", ""],
    ]


def test_distances_are_in_millimetres_and_a_missed_label_is_noted(mrfjax):
    for name, values in {"guess.nii": [1, 0, 0, 0], "true.nii": [0, 0, 1, 2]}.items():
        save_nifti(name, np.uint8(values).reshape(1, 4, 1), np.diag([1, 2.5, 1, 1]))
    *_, moved, missed = mrfjax("evaluate guess.nii true.nii").stdout.splitlines()
    assert moved.split() == ["1", "0.0000", "0.0000", "5", "5"]
    assert missed.split()[3:5] == ["-", "-"] and "in only one map of 1 pair" in missed


def test_a_bad_pair_is_named_and_leaves_no_report(mrfjax, save):
    for name, size in {"guess/a.png": 2, "true/a.png": 2, "guess/b.png": 2, "true/b.png": 3}.items():
        save(name, np.eye(size))
    result = mrfjax("evaluate guess true --csv scores.csv", fails="2x2, but the image's is 3x3")
    assert "in 1 file" in result.stdout and not Path("scores.csv").exists()
    mrfjax("evaluate guess true/a.png", fails="two files or two folders")
    mrfjax("evaluate guess true --csv true/a.png", fails="overwrite the input")


def test_a_file_scores_the_same_after_one_of_another_size(mrfjax, save):
    random = np.random.default_rng(0)
    for name, shape in {"a": (9, 12), "b": (7, 10)}.items():
        for folder in ("guess", "true"):
            save(f"{folder}/{name}.png", random.integers(3, size=shape))
    mrfjax("evaluate guess true --csv both.csv")
    mrfjax("evaluate guess/b.png true/b.png --csv one.csv")
    assert Path("both.csv").read_text().splitlines()[-3:] == Path("one.csv").read_text().splitlines()[1:]


def test_what_was_saved_beside_a_result_is_skipped(mrfjax, save):
    for name in ("guess/a.png", "guess/a_overlay.png", "guess/a_probability_1.tif", "true/a.png"):
        save(name, np.eye(3))
    np.save("guess/a.png.probabilities.npy", np.ones((3, 3, 2)))
    assert "in 1 file" in mrfjax("evaluate guess true").stdout
    save("guess/b_overlay.png", np.eye(3))
    mrfjax("evaluate guess true", fails="no label file for b_overlay.png")


def test_masks_of_1_of_255_and_in_red_are_the_same(mrfjax, save):
    mask = np.array([[0, 0, 1, 1]])
    for name, values in {"one.png": mask, "white.png": 255 * mask, "red.png": mask[..., None] * [255, 0, 0]}.items():
        save(name, values)
    for pair in ("one.png white.png", "white.png red.png"):
        assert "error 0.00% of 4 voxels" in mrfjax(f"evaluate {pair}").stdout


def test_either_map_may_be_cropped_to_its_box(mrfjax):
    save_nifti("whole.nii", np.uint8([0, 1, 1, 0]).reshape(1, 4, 1), np.eye(4))
    save_nifti("box.nii", np.ones((1, 2, 1), np.uint8), np.eye(4) + np.outer([0, 1, 0, 0], [0, 0, 0, 1]))
    for pair in ("whole.nii box.nii", "box.nii whole.nii"):
        assert "error 0.00% of 4 voxels" in mrfjax(f"evaluate {pair}").stdout
