import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from nibabel.testing import data_path

from mrfjax import io
from tests.io.scans import OBLIQUE, itk_points, ramp, save_nifti


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Image, "a.nii.gz"),
        (nibabel.Nifti2Image, "a.nii"),
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.AnalyzeImage, "a.img"),
        (nibabel.MGHImage, "a.mgz"),
    ],
)
def test_values_and_geometry_are_nibabels(kind, name, tmp_path):
    values = ramp(dtype=np.float32) / 3
    values[1, 2, 3] = np.nan
    kind(values, OBLIQUE).to_filename(tmp_path / name)
    image = io.read_image(tmp_path / name)
    np.testing.assert_array_equal(image.values, values)
    np.testing.assert_allclose(image.spacing, (0.8, 1.1, 2.5), rtol=1e-6)

    io.write_image(tmp_path / "out.nii", ramp(), like=image)
    np.testing.assert_allclose(nibabel.load(tmp_path / "out.nii").affine, nibabel.load(tmp_path / name).affine)


@pytest.mark.parametrize("name", ["tiny.mnc", "minc1_1_scale.mnc", "small.mnc", "anatomical.nii", "standard.nii.gz"])
def test_nibabels_samples(name):
    image, file = io.read_image(data_path / name), nibabel.load(data_path / name)
    np.testing.assert_array_equal(image.values, file.get_fdata())
    np.testing.assert_array_equal(image.affine, file.affine)


def test_a_fourth_axis_must_hold_one_volume(tmp_path):
    assert io.read_image(save_nifti(tmp_path / "one.nii", ramp((4, 5, 6, 1)))).shape == (4, 5, 6)
    with pytest.raises(io.FileError, match="2 volumes"):
        io.read_image(save_nifti(tmp_path / "two.nii", ramp((4, 5, 6, 2))))


def test_a_header_without_its_data_names_the_missing_file():
    with pytest.raises(io.FileError, match=r"analyze\.img, which is missing"):
        io.read_image(data_path / "analyze.hdr")


def test_a_sheared_sform_and_its_qform_are_both_kept(tmp_path):
    sheared = OBLIQUE.copy()
    sheared[0, 1] += 0.2
    file = nibabel.Nifti1Image(ramp(), None)
    file.set_qform(OBLIQUE, "scanner")
    file.set_sform(sheared, "mni")
    file.header["descrip"] = b"private"
    file.to_filename(tmp_path / "in.nii")

    image = io.read_image(tmp_path / "in.nii")
    np.testing.assert_allclose(image.affine, sheared, atol=1e-6)
    io.write_image(tmp_path / "out.nii", ramp(), like=image)
    before, after = (nibabel.load(tmp_path / name).header for name in ("in.nii", "out.nii"))
    np.testing.assert_equal(after.get_sform(coded=True), before.get_sform(coded=True))
    np.testing.assert_equal(after.get_qform(coded=True), before.get_qform(coded=True))
    np.testing.assert_array_equal(itk_points(tmp_path / "out.nii"), itk_points(tmp_path / "in.nii"))
    assert b"private" not in (tmp_path / "out.nii").read_bytes()


def test_scaled_labels_are_read_and_written_as_exact_integers(tmp_path):
    labels = ramp() % 3
    nibabel.Nifti1Image(labels.astype(float), OBLIQUE, dtype=np.uint8).to_filename(tmp_path / "in.nii")
    scaled = nibabel.load(tmp_path / "in.nii")
    assert scaled.dataobj.slope != 1 and (scaled.get_fdata() != labels).any()
    np.testing.assert_array_equal(io.read_labels(tmp_path / "in.nii").values, labels)

    image = io.read_image(tmp_path / "in.nii")
    np.testing.assert_array_equal(image.values, scaled.get_fdata())
    io.write_image(tmp_path / "out.nii", labels, like=image)
    stored = nibabel.load(tmp_path / "out.nii").dataobj
    assert (stored.slope, stored.inter, stored.dtype) == (1, 0, np.uint8)
    np.testing.assert_array_equal(stored, labels)


def test_microns_become_millimetres(tmp_path):
    file = nibabel.Nifti1Image(ramp(), np.diag([100.0, 100, 500, 1]))
    file.header.set_xyzt_units("micron")
    file.to_filename(tmp_path / "in.nii")
    image = io.read_image(tmp_path / "in.nii")
    assert image.spacing == pytest.approx((0.1, 0.1, 0.5))
    io.write_image(tmp_path / "out.nrrd", ramp(), like=image)
    np.testing.assert_allclose(itk_points(tmp_path / "out.nrrd"), itk_points(tmp_path / "in.nii"), atol=1e-6)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize(("kind", "name"), [(nibabel.AnalyzeImage, "a.hdr"), (nibabel.Nifti1Image, "a.nii")])
def test_a_file_with_no_position_overlays_its_output_and_its_mask_in_itk(kind, name, suffix, tmp_path):
    file = kind(ramp(), None)
    file.header.set_zooms((0.8, 1.1, 2.5))
    file.to_filename(path := tmp_path / name)
    image = io.read_image(path)
    assert image.calibrated and not image.located
    io.write_image(output := tmp_path / f"out{suffix}", image.values, like=image)
    np.testing.assert_allclose(itk_points(output), itk_points(path), atol=1e-5)
    sitk.WriteImage(sitk.ReadImage(path) > 50, output)
    np.testing.assert_array_equal(io.align(io.read_labels(output), image), ramp() > 50)


def test_a_mask_that_itk_drew_on_the_qform_fits(tmp_path):
    file = nibabel.Nifti1Image(ramp(), np.eye(4))
    file.set_qform(OBLIQUE, "scanner")
    file.set_sform(np.eye(4), "aligned")
    file.to_filename(tmp_path / "a.nii")
    mask = io.read_labels(save_nifti(tmp_path / "mask.nii", ramp(), OBLIQUE))
    np.testing.assert_array_equal(io.align(mask, io.read_image(tmp_path / "a.nii")), ramp())


def test_minc_matches_a_tiff_mask_voxel_for_voxel(tmp_path):
    image = io.read_image(data_path / "tiny.mnc")
    tifffile.imwrite(tmp_path / "mask.tif", np.uint8(image.values > 0.5))
    np.testing.assert_array_equal(io.align(io.read_labels(tmp_path / "mask.tif"), image), image.values > 0.5)
