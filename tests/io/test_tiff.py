import numpy as np
import PIL.Image
import pytest
import tifffile

from mrfjax import io
from tests.io.scans import itk_points, points, ramp

STACK = ramp((5, 6, 7), np.uint16)
IMAGEJ = {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"}}
OME = {
    "ome": True,
    "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3},
}


@pytest.mark.parametrize("options", [IMAGEJ, OME])
def test_a_stack_keeps_its_axes_and_spacing(options, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", STACK, **options)
    image = io.read_image(tmp_path / "in.tif")
    np.testing.assert_array_equal(image.values, STACK)
    assert image.spacing == pytest.approx((0.003, 0.0005, 0.00025))

    io.write_image(tmp_path / "out.tif", STACK, like=image)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["unit"]) == ("ZYX", "um")
        assert (file.imagej_metadata["spacing"], *file.pages[0].resolution) == pytest.approx((3, 4, 2))


def test_resolution_tags_agree_with_itk(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", STACK[0], resolution=(300, 150), resolutionunit="inch")
    image = io.read_image(tmp_path / "in.tif")
    io.write_image(tmp_path / "out.tif", STACK[0], like=image)
    for name in ("in.tif", "out.tif"):
        np.testing.assert_allclose(points(image.values, image.affine), itk_points(tmp_path / name), atol=1e-6)


@pytest.mark.parametrize("metadata", [{}, None])
def test_appended_pages_are_a_stack_and_none_may_be_lost(metadata, tmp_path):
    path = tmp_path / "a.tif"
    for page in STACK:
        tifffile.imwrite(path, page, append=True, metadata=metadata)
    image = io.read_image(path)
    np.testing.assert_array_equal(image.values, STACK)
    assert image.spacing == (1, 1, 1)

    with tifffile.TiffFile(path) as file:
        last = file.pages[-1].offset
    path.write_bytes(path.read_bytes()[:last])
    with pytest.raises(io.FileError, match="truncated"):
        io.read_image(path)


@pytest.mark.parametrize(("axis", "layout"), [(-1, "contig"), (0, "separate")])
def test_samples_are_channels_without_alpha(axis, layout, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(STACK[:4], 0, axis), photometric="rgb", planarconfig=layout)
    image = io.read_image(tmp_path / "a.tif")
    assert image.shape == (6, 7)
    np.testing.assert_array_equal(image.values, np.moveaxis(STACK[:3], 0, -1))


def test_a_palette_gives_indices_only_as_labels(tmp_path):
    colours = np.tile(np.arange(256, dtype=np.uint16)[::-1] * 257, (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", STACK[0].astype(np.uint8), photometric="palette", colormap=colours)
    np.testing.assert_array_equal(io.read_labels(tmp_path / "a.tif").values, STACK[0])
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.tif").values, colours[0][STACK[0]])


def test_a_time_series_of_volumes_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([STACK, STACK]), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(io.FileError, match=r"TZYX \(2x5x6x7\)"):
        io.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits"])
def test_compressed_stacks_are_read(compression, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ramp((5, 6, 7)), compression=compression)
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.tif").values, ramp((5, 6, 7)))


@pytest.mark.parametrize(
    ("resolution", "unit", "spacing"),
    [
        (72, "inch", None),
        (110, "inch", None),
        (118.11, "centimeter", None),
        (72, "none", None),
        (254, "inch", 0.1),
        (56.69, "centimeter", None),
    ],
)
def test_a_print_resolution_is_no_spacing(resolution, unit, spacing, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], resolution=(resolution, resolution), resolutionunit=unit)
    image = io.read_image(tmp_path / "a.tif")
    assert image.calibrated == bool(spacing) and image.spacing == pytest.approx((spacing or 1,) * 2)


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"imagej": True, "metadata": {"unit": "micrometer", "zunit": "nm", "spacing": 300}}, (3e-4, 5e-4, 5e-4)),
        ({"imagej": True, "metadata": {"unit": "\\u00C5", "spacing": 3}}, (3e-7, 5e-8, 5e-8)),
        ({"metadata": {"unit": "um", "spacing": 3}}, (3e-3, 5e-4, 5e-4)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 5, "PhysicalSizeXUnit": "Å"}}, (5e-7,) * 3),
    ],
)
def test_units_are_converted_and_survive_a_write(options, spacing, tmp_path):
    options = options | {"metadata": options["metadata"] | {"axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "in.tif", STACK, resolution=(2, 2), **options)
    image = io.read_image(tmp_path / "in.tif")
    io.write_image(tmp_path / "out.ome.tif", STACK, like=image)
    np.testing.assert_allclose([image.spacing, io.read_image(tmp_path / "out.ome.tif").spacing], [spacing] * 2, 1e-5)


@pytest.mark.parametrize("layout", ["imagej", "ome"])
def test_a_time_series_of_planes_is_refused_by_name(layout, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, metadata={"axes": "TYX"}, **{layout: True})
    with pytest.raises(io.FileError, match="time series"):
        io.read_image(tmp_path / "a.tif")


def test_wells_are_not_slices(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for well in STACK:
            file.write(well)
    with pytest.raises(io.FileError, match="5 separate images"):
        io.read_image(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("flag", [0, 1])
def test_a_thumbnail_is_passed_over(flag, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(STACK[0, :2, :5], subfiletype=flag, metadata=None)
        file.write(STACK[0], metadata=None)
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.tif").values, STACK[0])


@pytest.mark.parametrize("imagej", [False, True])
def test_a_display_lut_leaves_one_channel(imagej, tmp_path):
    green = np.uint16(np.outer([0, 256, 0], np.arange(256)))
    tifffile.imwrite(tmp_path / "a.tif", np.uint8(STACK[0]), colormap=green, imagej=imagej)
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.tif").values, STACK[0])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_tag_turns_it_as_in_a_picture(orientation, tmp_path):
    exif = PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = orientation
    PIL.Image.fromarray(STACK[0]).save(tmp_path / "a.png", exif=exif)
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], extratags=tags, resolution=(10, 20), resolutionunit="centimeter")
    image = io.read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.values, io.read_image(tmp_path / "a.png").values)
    assert image.spacing == ((0.5, 1) if orientation < 5 else (1, 0.5))


@pytest.mark.parametrize("values", [STACK[0] > 9, np.uint8(STACK[0])])
def test_white_is_zero_reads_as_it_was_given_to_its_writer(values, tmp_path):
    PIL.Image.fromarray(values).save(tmp_path / "pillow.tif", tiffinfo={262: 0})
    tifffile.imwrite(tmp_path / "tifffile.tif", values)
    for name in ("pillow.tif", "tifffile.tif"):
        np.testing.assert_array_equal(io.read_labels(tmp_path / name).values, values)


def test_an_ome_stack_with_a_file_missing_is_refused(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(5)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="7" SizeY="6" SizeZ="5" SizeC="1" SizeT="1"'
    for z, plane in enumerate(STACK):
        text = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", plane, description=text, metadata=None)
    np.testing.assert_array_equal(io.read_image(tmp_path / "0.ome.tif").values, STACK)
    (tmp_path / "4.ome.tif").unlink()
    with pytest.raises(io.FileError, match="1 of its 5 planes are missing"):
        io.read_image(tmp_path / "0.ome.tif")


def test_imagejs_signed_values_lose_their_offset(tmp_path):
    notes = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "a.tif", STACK + 32668, imagej=True, metadata=notes)
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.tif").values, STACK.astype(int) - 100)


@pytest.mark.parametrize("space", ["YCBCR", "CIELAB"])
def test_colours_that_are_not_rgb_are_refused_by_name(space, tmp_path):
    colours = ramp((16, 16, 3), np.uint8)
    tifffile.imwrite(tmp_path / "in.tif", colours, photometric=space)
    with pytest.raises(io.FileError, match=space):
        io.read_image(tmp_path / "in.tif")
    tifffile.imwrite(tmp_path / "jpeg.tif", colours, compression="jpeg")
    assert io.read_image(tmp_path / "jpeg.tif").values.shape == colours.shape
