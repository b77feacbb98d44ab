from pathlib import Path

import numpy as np
import pydicom
import pytest

from mrfjax import io
from tests.io.scans import PATIENT, ramp, save_series

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.mark.parametrize("compress", [False, True])
def test_slices_are_ordered_by_position_and_scaled_one_by_one(compress, tmp_path):
    slopes = [1, 0.5, 2.25, 1]
    save_series(tmp_path, ramp((4, 32, 33)), slopes=slopes, compress=compress)
    (tmp_path / "Thumbs.db").write_text("junk")
    (tmp_path / "._s0.dcm").write_text("junk")
    image = io.read_image(tmp_path)
    np.testing.assert_array_equal(image.values, ramp((4, 32, 33)) * np.reshape(slopes, (-1, 1, 1)))
    assert image.spacing == (2.5, 0.5, 0.75)


def test_files_need_no_suffix(tmp_path):
    for path in save_series(tmp_path, ramp()):
        last = path.rename(path.with_suffix(""))
    np.testing.assert_array_equal(io.read_image(tmp_path).values, ramp())
    np.testing.assert_array_equal(io.read_image(last).squeezed(), ramp()[-1])


def test_a_tilted_gantry_keeps_its_shear(tmp_path):
    save_series(tmp_path, ramp(), tilt=0.5)
    np.testing.assert_allclose(io.read_image(tmp_path).affine @ [3, 0, 0, 1], [10, -21.5, 37.5, 1])


def test_monochrome1_reads_as_its_twin(tmp_path):
    save_series(tmp_path, 65535 - ramp(dtype=int), PhotometricInterpretation="MONOCHROME1")
    np.testing.assert_array_equal(io.read_image(tmp_path).values, ramp())


@pytest.mark.parametrize("coding", ["", "_RLE", "_bigendian", "_implicit", "_jp2klossless", "_jpeg_ls_lossless"])
def test_every_coding_of_a_sample_gives_its_values(coding):
    expected = pydicom.dcmread(SAMPLES / "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(io.read_image(SAMPLES / f"MR_small{coding}.dcm").squeezed(), expected)


@pytest.mark.parametrize("name", ["MR_truncated.dcm", "rtplan.dcm", "SC_rgb_rle_16bit.dcm"])
def test_samples_without_usable_pixels_are_refused(name):
    with pytest.raises(io.FileError, match=name):
        io.read_image(SAMPLES / name)


def test_a_missing_slice_names_the_gap(tmp_path):
    paths = save_series(tmp_path, ramp())
    paths[2].unlink()
    with pytest.raises(io.FileError, match=f"{paths[1].name} and {paths[3].name} is 5 mm .* 2.5 mm"):
        io.read_image(tmp_path)


@pytest.mark.parametrize("kept_bytes", [0, 200, -10])
def test_a_damaged_last_slice_is_not_passed_over(kept_bytes, tmp_path):
    last = save_series(tmp_path, ramp())[-1]
    last.write_bytes(last.read_bytes()[:kept_bytes])
    with pytest.raises(io.FileError, match=last.name):
        io.read_image(tmp_path)


@pytest.mark.parametrize(("series", "words"), [(2, r"2 series.*\(4 files.*\(4 files"), (1, "same position")])
def test_two_volumes_in_one_folder_are_refused(series, words, tmp_path):
    save_series(tmp_path, ramp())
    save_series(tmp_path, ramp(), series=series, prefix="t")
    with pytest.raises(io.FileError, match=words):
        io.read_image(tmp_path)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".tif"])
def test_outputs_hold_no_patient_details(suffix, tmp_path):
    first, *_ = save_series(tmp_path, ramp())
    assert PATIENT.encode() in first.read_bytes()
    io.write_image(output := tmp_path / f"out{suffix}", ramp()[:1], like=io.read_image(first))
    assert PATIENT.encode() not in output.read_bytes()


def test_a_one_bit_segmentation_is_zeros_and_ones():
    path = pydicom.data.get_testdata_file("liver_1frame.dcm", download=False)
    np.testing.assert_array_equal(io.read_labels(path).squeezed(), pydicom.dcmread(path).pixel_array)


def test_32_bit_big_endian_pixels_are_refused_not_misread():
    with pytest.raises(io.FileError, match="big-endian"):
        io.read_image(SAMPLES / "rtdose_expb.dcm")
