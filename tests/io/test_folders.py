import pytest

from mrfjax.io import FileError, folders
from tests.io.scans import ramp, save_series


def fill(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text("x")
    return folder


def test_a_listing_holds_each_image_once_and_no_clutter(tmp_path):
    fill(tmp_path, "a.hdr", "a.img", "B [1].NII.GZ", "c.mhd", "c.raw")
    fill(tmp_path, ".DS_Store", "._a.png", "Thumbs.db", "README", "notes.docx")
    fill(tmp_path / "results", "a.png")
    save_series(tmp_path / "series.1", ramp())
    assert [path.name for path in folders.expand([tmp_path])] == [
        "B [1].NII.GZ",
        "a.hdr",
        "c.mhd",
        "series.1",
    ]


def test_a_folder_of_dicom_slices_is_one_image(tmp_path):
    for path in save_series(fill(tmp_path, "preview.png"), ramp()):
        path.rename(path.with_suffix(""))
    assert folders.expand([tmp_path]) == [tmp_path]


def test_files_pair_by_name_across_formats(tmp_path):
    images = fill(tmp_path / "images", "a.1.jpg", "a.2.NII.GZ", "caf\u00e9.png")
    labels = fill(tmp_path / "labels", "a.1.png", "a.2.seg.nrrd", "cafe\u0301.png", "spare.png")
    pairs, spare = folders.pair_up(images, labels)
    assert [label.name for _, label in pairs] == ["a.1.png", "a.2.seg.nrrd", "cafe\u0301.png"]
    assert spare == [labels / "spare.png"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a.png", "b.png", "c.png"], "no label file for b.png, c.png"),
        (["a.png", "a.tif"], "same name"),
        ([], "no images"),
    ],
)
def test_what_cannot_be_paired_is_named(names, words, tmp_path):
    with pytest.raises(FileError, match=words):
        folders.pair_up(fill(tmp_path / "images", *names), fill(tmp_path / "labels", "a.png"))
