"""What holds for every format."""

import subprocess
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

from mrfjax import io
from tests.io.scans import OBLIQUE, itk_points, points, ramp, save_nifti, save_series

VOLUMES = [".nii", ".nii.gz", ".mgz", ".nrrd", ".mha", ".tif", ".npy"]
WRITTEN = [*VOLUMES, ".png", ".bmp"]


def assert_refused(path, *words, read=io.read_image):
    with pytest.raises(io.FileError) as caught:
        read(path)
    message = str(caught.value)
    assert "\n" not in message and str(path) in message
    assert all(word in message for word in words), message


@pytest.fixture(params=["nifti", "nrrd", "mhd", "dicom", "slice.dcm", "plane.nrrd", "png"])
def source(request, tmp_path):
    """A ramp in one format, and where an independent reader puts each of its values."""
    kind = request.param
    if kind in ("dicom", "slice.dcm"):
        first, *_ = save_series(tmp_path / "series", ramp())
        if kind == "slice.dcm":
            return first, itk_points(first)
        affine = [[0, 0, -0.75, 10], [0, -0.5, 0, -20], [2.5, 0, 0, 30], [0, 0, 0, 1]]
        return first.parent, points(ramp(), np.array(affine))
    path = save_nifti(tmp_path / "in.nii", ramp())
    if kind in ("nrrd", "mhd", "plane.nrrd"):
        image = sitk.ReadImage(path)
        if kind == "plane.nrrd":
            image = image[:, :, 1]
            image.SetDirection((0.6, -0.8, 0.8, 0.6))
        sitk.WriteImage(image, path := tmp_path / f"in.{kind}")
    elif kind == "png":
        PIL.Image.fromarray(ramp((4, 5), np.uint8)).save(path := tmp_path / "in.png")
    return path, itk_points(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha"])
def test_an_output_overlays_its_input_in_nibabel_and_itk(source, suffix, tmp_path):
    path, expected = source
    image = io.read_image(path)
    np.testing.assert_allclose(points(image.values, image.affine), expected, atol=1e-4)

    io.write_image(output := tmp_path / f"out{suffix}", image.values.astype(int), like=image)
    if suffix != ".mgz":
        np.testing.assert_allclose(itk_points(output), expected, atol=1e-4)
    if suffix in (".nii.gz", ".mgz"):
        file = nibabel.load(output)
        np.testing.assert_allclose(points(file.get_fdata(), file.affine), expected, atol=1e-4)
    np.testing.assert_array_equal(io.align(io.read_labels(output), image), image.values)


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("name", ["scan [1].v2 é{}", "SCAN{}"])
def test_labels_survive_any_name(suffix, name, tmp_path):
    path = tmp_path / name.format(suffix.upper() if name.isupper() else suffix)
    labels = ramp((4, 5), np.int64) * 13
    io.write_image(path, labels)
    assert list(tmp_path.iterdir()) == [path]
    back = io.read_labels(path).squeezed()
    assert back.dtype == np.uint8
    np.testing.assert_array_equal(back, labels)


@pytest.mark.parametrize("suffix", VOLUMES)
@pytest.mark.parametrize("values", [ramp() - 300, ramp() * 500.0 / 7, ramp(dtype=int) * 500, ramp((3, 4, 3))])
def test_volumes_keep_their_values(suffix, values, tmp_path):
    io.write_image(path := tmp_path / f"a{suffix}", values)
    image = io.read_image(path)
    assert not image.has_channels and image.values.dtype.isnative
    np.testing.assert_allclose(image.values, values, rtol=1e-7)


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.8])
def test_a_truncated_file_is_refused(suffix, share, tmp_path):
    shape = (8, 30, 30) if suffix in VOLUMES else (80, 80)
    io.write_image(path := tmp_path / f"a{suffix}", np.random.default_rng(0).integers(0, 256, shape))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert_refused(path, "" if share else "empty")


def test_missing_and_unknown_files_are_refused(tmp_path):
    assert_refused(tmp_path / "gone.png", "No such file")
    (tmp_path / "notes.txt").write_text("not an image")
    assert_refused(tmp_path / "notes.txt", "unknown format", ".nii.gz")


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".npy", ".tif"])
def test_a_header_over_the_limit_is_refused_before_its_voxels(suffix, tmp_path):
    path = tmp_path / f"huge{suffix}"
    with path.open("wb") as file:
        if suffix == ".nii":
            header = nibabel.Nifti1Header()
            header.set_data_shape((30000,) * 3)
            header.write_to(file)
        elif suffix == ".nrrd":
            file.write(b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 30000\nencoding: raw\n\n0")
        elif suffix == ".mha":
            file.write(b"NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_UCHAR\n")
            file.write(b"ElementDataFile = LOCAL\n0")
        elif suffix == ".npy":
            header = {"descr": "|u1", "fortran_order": False, "shape": (30000,) * 3}
            np.lib.format.write_array_header_1_0(file, header)
        else:
            tifffile.imwrite(file, np.zeros((2, 2), np.uint8), metadata=None)
    if suffix == ".tif":
        with tifffile.TiffFile(path, mode="r+b") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages[0].tags[tag].overwrite(30000)
    assert_refused(path, "30000x30000", f"{io.MAX_VOXELS:,}")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.full((2, 2), 0.5), "holds 0.5"),
        (np.full((2, 2), np.nan), "holds nan"),
        (np.full((2, 2), np.inf), "holds inf"),
        (ramp((100, 100)), "4,096 labels"),
        (np.ones((2, 2), complex), "not real"),
        (np.ones((2, 2), object), "allow_pickle"),
        (np.ones(5), "shape is (5)"),
        (np.ones((2, 2, 2, 3)), "3 volumes"),
    ],
)
def test_values_that_are_not_labels_are_refused(values, words, tmp_path):
    np.save(tmp_path / "a.npy", values)
    assert_refused(tmp_path / "a.npy", words, read=io.read_labels)


def test_an_archive_must_hold_one_array(tmp_path):
    np.savez_compressed(tmp_path / "one.npz", scan=np.asfortranarray(ramp(dtype=">i2")))
    np.testing.assert_array_equal(io.read_image(tmp_path / "one.npz").values, ramp())
    np.savez(tmp_path / "two.npz", scan=ramp(), mask=ramp())
    assert_refused(tmp_path / "two.npz", "scan", "mask")


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("a.jpg", ramp((4, 5)), "write .png"),
        ("a.hdr", ramp(), "write .nii.gz"),
        ("a.xyz", ramp(), "unknown output format"),
        ("a.png", ramp(), "cannot hold a volume"),
        ("a.png", ramp((4, 5)) - 1, "from -1 to 18"),
        ("a.bmp", ramp((4, 5)) * 100, "from 0 to 1900"),
        ("gone/a.nii", ramp(), "No such file"),
        ("gone/a.nrrd", ramp(), "cannot write"),
    ],
)
def test_a_refused_write_leaves_nothing(name, values, words, tmp_path):
    assert_refused(tmp_path / name, words, read=lambda path: io.write_image(path, values))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_leaves_earlier_outputs_whole(tmp_path):
    paths = [tmp_path / f"a{suffix}" for suffix in WRITTEN]
    for path in paths:
        io.write_image(path, ramp((4, 5)))
    script = """
import resource, sys, numpy as np
from mrfjax import io
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[1:]:
    for size in (50, 300):
        try:
            io.write_image(path, np.random.default_rng(0).integers(0, 256, (size, size)))
        except io.FileError:
            continue
        sys.exit(f"{path} was written")
"""
    done = subprocess.run([sys.executable, "-B", "-c", script, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    for path in paths:
        np.testing.assert_array_equal(io.read_labels(path).squeezed(), ramp((4, 5)))


def test_values_must_fit_the_grid(tmp_path):
    image = io.Image(ramp(), OBLIQUE)
    with pytest.raises(io.FileError, match=r"\(6, 5, 4\).*\(4, 5, 6\)"):
        io.write_image(tmp_path / "a.nii", ramp().T, like=image)
