import numpy as np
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
