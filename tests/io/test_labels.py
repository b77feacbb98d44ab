"""What label files and masks mean, as editors save them."""

import numpy as np
import PIL.Image
import pytest

from mrfjax import io

ROWS, COLUMNS = np.indices((48, 48))
DISC = np.hypot(ROWS - 20, COLUMNS - 25) < 11
RED, ORANGE, TEAL = (255, 0, 0), (255, 127, 39), (0, 128, 128)


@pytest.fixture
def labels_of(tmp_path):
    def read(picture, suffix=".png", read=io.read_labels):
        picture = PIL.Image.fromarray(np.uint8(picture)) if isinstance(picture, np.ndarray) else picture
        picture.save(tmp_path / f"a{suffix}")
        return read(tmp_path / f"a{suffix}").values

    return read


def smoothed(inside, resampling, paint=255):
    """A shape drawn four times as large, and then shrunk."""
    large = inside(*(np.indices((192, 192)) - 1.5) / 4)
    picture = PIL.Image.fromarray(np.uint8(np.multiply.outer(large, paint)))
    return picture.resize((48, 48), resampling)


@pytest.mark.parametrize(("suffix", "quantised"), [(".png", 0), (".png", 1), (".gif", 0), (".tif", 0), (".tif", 1)])
def test_a_colour_has_one_label_whatever_else_its_file_holds(suffix, quantised, labels_of):
    found = {}
    for colours in ([RED], [TEAL, RED], [ORANGE, TEAL, (255, 255, 255)]):
        indices = DISC * (1 + COLUMNS % len(colours))
        picture = PIL.Image.fromarray(np.uint8([(0, 0, 0), *colours])[indices])
        labels = labels_of(picture.quantize() if quantised else picture, suffix)
        np.testing.assert_array_equal(labels != 0, DISC)
        for index, colour in enumerate(colours, 1):
            assert (labels[indices == index] == found.setdefault(colour, labels[indices == index][0])).all()
    assert len(set(found.values())) == 4 and found[RED] == 1 and max(found.values()) < 2**16


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("paint", "hidden"), [((0,), (0,)), ((255,), (255,)), (RED, RED), (TEAL, (255, 255, 255))])
@pytest.mark.parametrize("opacity", [255, 100])
def test_paint_on_a_transparent_layer_is_the_label(suffix, paint, hidden, opacity, labels_of):
    layer = np.where(DISC[..., None], (*paint, opacity), (*hidden, 0))
    for read in (io.read_labels, io.read_mask):
        np.testing.assert_array_equal(labels_of(layer, suffix, read) != 0, DISC)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("white", [DISC, ~DISC, DISC | True, DISC & False])
def test_black_is_0_wherever_a_palette_has_it(suffix, white, labels_of):
    picture = PIL.Image.fromarray(np.uint8(white) * 255).convert("RGB").quantize()
    np.testing.assert_array_equal(labels_of(picture, suffix), white * 255)


@pytest.mark.parametrize("palette", [[*TEAL, *RED, *ORANGE, 0, 0, 0], [0] * 3 + [255] * 9, [0] * 12])
@pytest.mark.parametrize("labels", [DISC * 3, DISC * (1 + COLUMNS % 2)])
def test_a_palette_that_someone_numbered_keeps_its_indices(palette, labels, labels_of):
    picture = PIL.Image.fromarray(np.uint8(labels))
    picture.putpalette(palette)
    np.testing.assert_array_equal(labels_of(picture), labels)


def test_a_faint_thin_line_gets_the_label_of_its_white_paint(labels_of):
    line = np.clip(240 - 200 * np.abs(ROWS - 0.3 * COLUMNS - 9), 0, None).astype(int)
    np.testing.assert_array_equal(labels_of(line), (line >= 120) * 255)


@pytest.mark.parametrize("resampling", ["BOX", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize(("paint", "label"), [(255, 255), (RED, 1)])
@pytest.mark.parametrize(
    "inside", [lambda y, x: np.hypot(y - 20, x - 25) < 11, lambda y, x: np.abs(y - 24 - 9 * np.sin(x / 6)) < 1.2]
)
def test_an_anti_aliased_rim_is_two_classes(resampling, paint, label, inside, labels_of):
    picture = smoothed(inside, PIL.Image.Resampling[resampling], paint)
    bright = np.atleast_3d(picture)[..., 0]
    np.testing.assert_array_equal(labels_of(picture), (bright >= 128) * label)


def test_smoothed_edges_between_more_labels_are_refused(labels_of):
    picture = smoothed(lambda y, x: 1 * (np.hypot(y - 20, x - 25) < 17) + (np.hypot(y - 20, x - 25) < 8), 2, 120)
    with pytest.raises(io.FileError, match="anti-aliasing"):
        labels_of(picture)


@pytest.mark.parametrize(
    "labels",
    [
        np.digitize(np.hypot(ROWS - 20, COLUMNS - 25), [10, 11]) * 127,
        np.where(ROWS % 8 == 0, ROWS // 8, 255),
        np.where(ROWS % 8 == 1, 255 - ROWS // 8 * 40, 0),
        np.clip(ROWS - 20, 0, 9),
        ROWS // 3 * 16 + COLUMNS // 3,
    ],
    ids=["trimap", "scribbles", "lines", "layers", "instances"],
)
def test_thin_or_many_classes_are_not_a_rim(labels, labels_of):
    np.testing.assert_array_equal(labels_of(labels), labels)


@pytest.mark.parametrize("outside", [0, np.nan, -3e-6])
def test_a_mask_may_hold_any_numbers(outside, tmp_path):
    np.save(tmp_path / "a.npy", np.where(DISC, np.random.default_rng(0).uniform(0.01, 900, DISC.shape), outside))
    np.testing.assert_array_equal(io.read_mask(tmp_path / "a.npy").values, DISC)


@pytest.mark.parametrize("suffix", [".png", ".gif"])
@pytest.mark.parametrize("paint", [None, (0, 0, 0), RED], ids=["grey", "black", "red"])
def test_a_transparent_value_is_outside_whatever_its_number(suffix, paint, tmp_path):
    picture = PIL.Image.fromarray(np.uint8(~DISC) * 255)
    if paint:
        picture.putpalette([*paint, *[255] * 765])
    picture.save(tmp_path / f"a{suffix}", transparency=255)
    np.testing.assert_array_equal(io.read_mask(tmp_path / f"a{suffix}").values, DISC)


def test_labels_divided_by_255_are_not_rounded_away(tmp_path):
    np.save(tmp_path / "a.npy", DISC * (1 + COLUMNS % 3) / 255)
    with pytest.raises(io.FileError, match="whole numbers"):
        io.read_labels(tmp_path / "a.npy")
