import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mrfjax import io
from mrfjax.io import folders
from tests.io.scans import PATIENT, dataset, ramp, save_dicom, save_series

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


@pytest.mark.parametrize("name", ["MR_truncated.dcm", "rtplan.dcm"])
def test_samples_without_usable_pixels_are_refused(name):
    with pytest.raises(io.FileError, match=name):
        io.read_image(SAMPLES / name)


@pytest.mark.parametrize("tags", [{"PixelSpacing": [0.5, 0.8]}, {"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}])
def test_a_slice_on_another_grid_is_named(tags, tmp_path):
    save_series(tmp_path, ramp())
    save_series(tmp_path, ramp()[:1], prefix="t", **tags)
    with pytest.raises(io.FileError, match=r"t0\.dcm differs from s0\.dcm"):
        io.read_image(tmp_path)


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


def test_32_bit_big_endian_pixels_read_as_their_twins():
    little, big = (io.read_image(SAMPLES / name) for name in ("rtdose.dcm", "rtdose_expb.dcm"))
    np.testing.assert_array_equal(big.values, little.values)
    assert big.spacing == (5, 10, 10)


@pytest.mark.parametrize("name", ["JPGExtended", "SC_rgb_jpeg_gdcm", "SC_rgb_jls_lossy_line", "J2K_pixelrep_mismatch"])
def test_compressed_samples_agree_with_gdcm(name):
    expected = sitk.GetArrayFromImage(sitk.ReadImage(SAMPLES / f"{name}.dcm"))
    np.testing.assert_array_equal(io.read_image(SAMPLES / f"{name}.dcm").values, expected)


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_signed_values_survive_gdcms_lossless_codings(compressor, tmp_path):
    values = (ramp((1, 40, 40)) - 1000).astype(np.int16)
    sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / "a.dcm", True, -1, compressor=compressor)
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.dcm").values, values)


def test_12_signed_bits_in_a_deeper_jpeg_ls_stream_keep_their_sign(tmp_path):
    values = ramp((8, 9)) - 30
    file = pydicom.dcmread(save_dicom(tmp_path / "a.dcm", values, BitsStored=12, HighBit=11, PixelRepresentation=1))
    file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    file.PixelData = pydicom.encaps.encapsulate([bytes(imagecodecs.jpegls_encode(np.uint16(values & 0xFFF)))])
    file.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.dcm").squeezed(), values)


def test_a_segmentation_of_the_first_slice_is_padded(tmp_path):
    save_series(tmp_path / "scan", ramp())
    (path,) = save_series(tmp_path, ramp()[:1], Modality="SEG")
    labels = io.align(io.read_labels(path), io.read_image(tmp_path / "scan"))
    np.testing.assert_array_equal(labels, ramp() * (ramp() < 30))


def save_enhanced(path, heights):
    """Each frame stores 100, with its height plus 1 as its slope."""
    shared = dataset(
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.5, 0.75], SpacingBetweenSlices=9)],
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    own = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=z + 1, RescaleIntercept=-1)],
        )
        for z in heights
    ]
    pixels = np.full((len(heights), 4, 5), 100)
    return save_dicom(path, pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=own)


@pytest.mark.parametrize("heights", [[0, 2, 4, 6], [6, 4, 2, 0], [0, 4, 2, 6]])
def test_enhanced_frames_are_ordered_and_scaled_like_slices(heights, tmp_path):
    image = io.read_image(save_enhanced(tmp_path / "a.dcm", heights))
    assert image.values[:, 0, 0].tolist() == [99, 299, 499, 699] and image.spacing == (2, 0.5, 0.75)
    assert (image.affine @ [3, 0, 0, 1]).tolist() == [0, 0, 6, 1]


@pytest.mark.parametrize(
    ("heights", "words"),
    [([0, 2, 0, 2], "frame 1 .* frame 3 .* time series"), ([0, 0, 2, 2], "echoes"), ([0, 2, 4, 10], "gap .* 6 mm")],
)
def test_enhanced_frames_that_are_not_one_volume_are_refused(heights, words, tmp_path):
    with pytest.raises(io.FileError, match=words):
        io.read_image(save_enhanced(tmp_path / "a.dcm", heights))


def region(centimetres, unit=3):
    units = {"PhysicalUnitsXDirection": unit, "PhysicalUnitsYDirection": 3}
    return dataset(PhysicalDeltaX=centimetres, PhysicalDeltaY=2 * centimetres, **units)


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({}, None),
        ({"PixelSpacing": [0, 0]}, None),
        ({"PixelSpacing": [0.1, 0.12], "ImagerPixelSpacing": [0.2, 0.24]}, (0.1, 0.12)),
        ({"PixelSpacing": "", "ImagerPixelSpacing": [0.2, 0.24]}, (0.2, 0.24)),
        ({"ImagerPixelSpacing": [0.2, 0.24], "EstimatedRadiographicMagnificationFactor": 2}, (0.1, 0.12)),
        ({"SequenceOfUltrasoundRegions": [region(0.5, unit=4), region(0.03)]}, (0.6, 0.3)),
        ({"SequenceOfUltrasoundRegions": [region(0.0)]}, None),
        ({"SequenceOfUltrasoundRegions": [region(0.05), region(0.03)]}, None),
    ],
)
def test_a_projection_has_its_calibrated_spacing_or_none(tags, spacing, tmp_path):
    image = io.read_image(save_dicom(tmp_path / "a.dcm", ramp((4, 5)), **tags))
    assert not image.located and image.calibrated == bool(spacing)
    assert image.spacing[1:] == pytest.approx(spacing or (1, 1))


@pytest.mark.parametrize(
    "tags",
    [
        {"FrameIncrementPointer": "FrameTime", "FrameTime": 33},
        {"Modality": "XA"},
        {"FrameIncrementPointer": ["DetectorVector", "AngularViewVector"]},
        {"FrameIncrementPointer": ["TimeSlotVector", "SliceVector"], "TimeSlotVector": [1, 1, 2, 2]},
    ],
)
def test_frames_in_time_are_refused_by_name(tags, tmp_path):
    with pytest.raises(io.FileError, match=r"4 frames .* time series"):
        io.read_image(save_dicom(tmp_path / "a.dcm", ramp(), **tags))


def test_a_tomogram_steps_by_its_signed_spacing(tmp_path):
    detector = dataset(ImagePositionPatient=[0, 0, 1], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    tags = {"FrameIncrementPointer": "SliceVector", "SpacingBetweenSlices": -4, "PixelSpacing": [4, 4]}
    image = io.read_image(save_dicom(tmp_path / "a.dcm", ramp(), DetectorInformationSequence=[detector], **tags))
    np.testing.assert_array_equal(image.values, ramp())
    assert (image.affine @ [3, 0, 0, 1]).tolist() == [0, 0, -11, 1]


def test_a_modality_lut_gives_the_values(tmp_path):
    table = dataset()
    table.add_new("LUTDescriptor", "US", [20, 0, 16])
    table.add_new("LUTData", "US", [index**2 for index in range(20)])
    image = io.read_image(save_dicom(tmp_path / "a.dcm", ramp((4, 5)), ModalityLUTSequence=[table]))
    np.testing.assert_array_equal(image.squeezed(), ramp((4, 5)) ** 2)


def test_what_is_exported_with_a_series_is_passed_over(tmp_path):
    first, *_ = save_series(tmp_path, ramp(), SpacingBetweenSlices=0)
    for name in ("rtplan.dcm", "rtstruct.dcm", "rtdose.dcm", "test-SR.dcm", "dicomdirtests/DICOMDIR"):
        shutil.copy(SAMPLES / name, tmp_path)
    series = pydicom.dcmread(first).SeriesInstanceUID
    save_dicom(
        tmp_path / "scout", ramp((9, 9)), SeriesInstanceUID=series, ImageType=["DERIVED", "PRIMARY", "LOCALIZER"]
    )
    np.testing.assert_array_equal(io.read_image(tmp_path).values, ramp())


def test_files_named_img_or_without_a_preamble_are_dicom(tmp_path):
    for path in save_series(tmp_path, ramp()):
        file = pydicom.Dataset(pydicom.dcmread(path))
        path.unlink()
        file.save_as(path.with_suffix(".IMG"), implicit_vr=True)
    assert folders.expand([tmp_path]) == [tmp_path]
    np.testing.assert_array_equal(io.read_image(tmp_path).values, ramp())
    np.testing.assert_array_equal(io.read_image(path.with_suffix(".IMG")).squeezed(), ramp()[-1])


def test_a_dose_is_in_its_own_units():
    file = pydicom.dcmread(SAMPLES / "rtdose.dcm")
    expected = file.pixel_array * float(file.DoseGridScaling)
    np.testing.assert_allclose(io.read_image(SAMPLES / "rtdose.dcm").values, expected, rtol=1e-6)


def test_a_small_change_of_spacing_that_adds_up_is_refused(tmp_path):
    heights = np.cumsum([3.0] * 12 + [3.25] * 12).tolist()
    with pytest.raises(io.FileError, match="uneven"):
        io.read_image(save_enhanced(tmp_path / "a.dcm", heights))


def test_thin_slices_at_positions_rounded_to_one_decimal_are_even(tmp_path):
    heights = [round(0.625 * z, 1) for z in range(25)]
    assert io.read_image(save_enhanced(tmp_path / "a.dcm", heights)).spacing[0] == pytest.approx(0.625)


def test_a_mosaic_is_refused_by_name(tmp_path):
    with pytest.raises(io.FileError, match="mosaic"):
        io.read_image(save_dicom(tmp_path / "a.dcm", ramp((8, 8)), ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]))
