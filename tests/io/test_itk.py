"""NRRD and MetaImage, from headers written as other programs write them."""

import numpy as np
import pytest
import SimpleITK as sitk

from mrfjax import io
from tests.io.scans import itk_points, ramp, save_nifti

SPACE = "space: left-posterior-superior\nspace directions: {}(25,0,0) (0,25,0) (0,0,50)\n"
LAYERS = SPACE.format("none ") + "kinds: list domain domain domain\n"


def save_nrrd(path, values, fields=""):
    sizes = " ".join(map(str, values.shape[::-1]))
    header = (
        f"NRRD0004\ntype: short\ndimension: {values.ndim}\nsizes: {sizes}\n{fields}endian: little\nencoding: raw\n\n"
    )
    path.write_bytes(header.encode() + values.astype("<i2").tobytes())
    return path


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize(("unit", "length"), [("microns", 1e-3), ("µm", 1e-3), ("nm", 1e-6), ("Å", 1e-7), ("mm", 1)])
def test_units_are_converted_and_the_output_overlays_the_input(suffix, unit, length, tmp_path):
    path = save_nrrd(tmp_path / f"in{suffix}", ramp(), SPACE.format("") + "space units:" + f' "{unit}"' * 3 + "\n")
    if suffix == ".mha":
        header = (
            f"NDims = 3\nDistanceUnits = {unit}\nElementSpacing = 25 25 50\nDimSize = 6 5 4\nElementType = MET_SHORT\n"
        )
        path.write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + ramp().tobytes())
    image = io.read_image(path)
    io.write_image(output := tmp_path / f"out{suffix}", image.values, like=image)
    np.testing.assert_allclose(itk_points(output), itk_points(path))
    for spacing in (image.spacing, io.read_image(output).spacing):
        np.testing.assert_allclose(spacing, np.multiply([50, 25, 25], length))

    sitk.WriteImage(sitk.ReadImage(path) > 50, tmp_path / "mask.nii")
    np.testing.assert_array_equal(io.align(io.read_labels(tmp_path / "mask.nii"), image), ramp() > 50)


def test_a_mask_with_no_space_matches_row_by_row(tmp_path):
    mask = io.read_labels(save_nrrd(tmp_path / "a.nrrd", ramp(), "units:=ms\n"))
    assert not mask.calibrated
    np.testing.assert_array_equal(io.align(mask, io.read_image(save_nifti(tmp_path / "a.nii", ramp().T))), ramp().T)


@pytest.mark.parametrize(
    ("shape", "fields"),
    [((2, 3, 4, 3), LAYERS), ((5, 3, 4), "kinds: domain domain time\n"), ((5, 3, 4), 'units: "mm" "mm" "s"\n')],
)
def test_a_time_series_is_refused_by_name(shape, fields, tmp_path):
    with pytest.raises(io.FileError, match="time series"):
        io.read_image(save_nrrd(tmp_path / "a.seq.nrrd", ramp(shape), fields))


@pytest.mark.parametrize(("values", "expected"), [((5, 2), (5, 2)), ((1, 1), (1, 2))])
def test_slicers_layers_become_one_map_unless_they_overlap(values, expected, tmp_path):
    layers = np.stack([ramp() < 30, ramp() > 80], axis=-1)
    labels = io.read_labels(save_nrrd(tmp_path / "a.seg.nrrd", layers * values, LAYERS))
    np.testing.assert_array_equal(labels.values, layers @ expected)
    layers[0, 0, :2] = True
    with pytest.raises(io.FileError, match="segments overlap in 2 voxels"):
        io.read_labels(save_nrrd(tmp_path / "a.seg.nrrd", layers * values, LAYERS))


@pytest.mark.parametrize(("name", "start"), [("a.seg.nrrd", 0), ("a.seg.nrrd", 1), ("a.nii", 1)])
def test_cropped_labels_are_padded_and_cropped_images_are_not(name, start, tmp_path):
    image = io.read_image(path := save_nifti(tmp_path / "whole.nii", ramp()))
    box = (slice(start, 3),) * 3
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path)[box], "SLA"), tmp_path / name)
    expected = np.zeros_like(ramp())
    expected[box] = ramp()[box]
    np.testing.assert_array_equal(io.align(io.read_labels(tmp_path / name), image), expected)
    if name == "a.nii":
        with pytest.raises(ValueError, match=r"2x2x2.*4x5x6"):
            io.align(io.read_image(tmp_path / name), image)


def test_labels_cropped_under_their_old_header_are_refused(tmp_path):
    image = io.read_image(save_nifti(tmp_path / "whole.nii", ramp()))
    with pytest.raises(ValueError, match=r"3x5x6.*4x5x6"):
        io.align(io.read_labels(save_nifti(tmp_path / "cut.nii", ramp()[1:])), image)


@pytest.mark.parametrize("space", ["right-anterior-superior", "left-posterior-superior"])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr"])
def test_a_plane_in_three_dimensions_is_one_slice_in_its_place(space, suffix, tmp_path):
    fields = f"# a slice\nspace: {space}\nspace directions: (2,0,0) (0,3,4)\nkinds: domain domain\n"
    path = save_nrrd(tmp_path / f"a 1{suffix}", ramp((4, 5)), fields + 'labels: "u" "v"\nspace origin: (1,2,3)\n')
    if suffix == ".nhdr":
        header, values = path.read_bytes().split(b"\n\n", 1)
        path.write_bytes(header + b"\ndata file: a 1.raw\n")
        path.with_suffix(".raw").write_bytes(values)
    image = io.read_image(path)
    np.testing.assert_array_equal(image.values, ramp((1, 4, 5)))
    side = 1 if space.startswith("right") else -1
    np.testing.assert_allclose(image.affine @ [0, 3, 4, 1], [9 * side, 11 * side, 15, 1])


def test_blank_lines_in_a_metaimage_header_hide_no_field(tmp_path):
    fields = "NDims = 3\nDimSize = 6 5 4\nElementType = MET_SHORT\n\nOffset = 1 2 3\nDistanceUnits = cm\n"
    (tmp_path / "a.mha").write_bytes(f"{fields}ElementDataFile = LOCAL\n".encode() + ramp().tobytes())
    image = io.read_image(tmp_path / "a.mha")
    assert image.located and image.spacing == (10, 10, 10)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_an_error_holds_none_of_itks_source_locations(suffix, tmp_path):
    (tmp_path / f"a{suffix}").write_text("not an image")
    with pytest.raises(io.FileError) as caught:
        io.read_image(tmp_path / f"a{suffix}")
    assert not any(word in str(caught.value) for word in (".cxx", "0x", "ERROR"))
