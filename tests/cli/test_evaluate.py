import csv
from pathlib import Path

import numpy as np


def test_two_files_are_scored(mrfjax, save):
    save("guess.png", [[0, 255, 255, 255]])
    save("true.png", [[0, 0, 255, 255]])
    assert mrfjax("evaluate guess.png true.png").stdout.split("\n") == [
        "error 25.00% of 4 voxels in 1 file",
        "error 0.00% of the 2 voxels whose true label is not 0",
        "  label    Dice Jaccard",
        "      0  0.6667  0.5000",
        "    255  0.8000  0.6667",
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
        ["'=1+1.png", "1", "0.8", "0.666667", "0.25", "0"],
        ["b.png", "0", "1", "1", "0", ""],
    ]


def test_a_bad_pair_is_named_and_leaves_no_report(mrfjax, save):
    for name, size in {"guess/a.png": 2, "true/a.png": 2, "guess/b.png": 2, "true/b.png": 3}.items():
        save(name, np.eye(size))
    result = mrfjax("evaluate guess true --csv scores.csv", fails="2x2, but the image's is 3x3")
    assert "in 1 file" in result.stdout and not Path("scores.csv").exists()
    mrfjax("evaluate guess true/a.png", fails="two files or two folders")
    mrfjax("evaluate guess true --csv true/a.png", fails="overwrite the input")
