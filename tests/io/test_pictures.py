import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from mrfjax import io
from tests.io.scans import ramp

GREY = ramp((8, 16), np.uint8) * 2


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_reads_as_one_channel_however_it_was_saved(mode, tmp_path):
    PIL.Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.png").values, GREY)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bits_are_kept(channels, tmp_path):
    deep = ramp((8, 16), np.uint16) * 301
    values = np.stack([deep] * channels, axis=-1)
    if channels in (2, 4):
        values[..., -1] = 65535
    sitk.WriteImage(sitk.GetImageFromArray(values.squeeze(), isVector=channels > 1), tmp_path / "a.png")
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.png").values, deep)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:-30])
    with pytest.raises(io.FileError):
        io.read_image(tmp_path / "a.png")


def test_a_palette_gives_indices_as_labels_and_colours_as_an_image(tmp_path):
    indices, palette = GREY % 3, np.array([[0, 0, 0], [200, 0, 0], [0, 100, 0]], np.uint8)
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(palette.tobytes())
    picture.save(tmp_path / "a.png", transparency=bytes([0, 128, 255]))
    np.testing.assert_array_equal(io.read_labels(tmp_path / "a.png").values, indices)
    image = io.read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(image.values, palette[indices])
    np.testing.assert_allclose(image.grey().values, np.array([0, 59.8, 58.7])[indices], rtol=1e-6)


def test_one_bit_masks_are_zeros_and_ones(tmp_path):
    PIL.Image.fromarray(GREY > 99).save(tmp_path / "a.png")
    np.testing.assert_array_equal(io.read_labels(tmp_path / "a.png").values, (GREY > 99).astype(int))


def test_a_jpeg_is_read_as_it_is_shown_and_never_as_labels(tmp_path):
    exif = PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6
    PIL.Image.fromarray(GREY).convert("RGB").save(tmp_path / "a.jpg", quality=100, exif=exif)
    np.testing.assert_allclose(io.read_image(tmp_path / "a.jpg").values, np.rot90(GREY, -1).astype(int), atol=2)
    with pytest.raises(io.FileError, match="JPEG compression"):
        io.read_labels(tmp_path / "a.jpg")
