import numpy as np
from scipy import ndimage

from mrfjax import io
from tests.segmentation.test_cut import IMAGE, LEFT, RIGHT, SEEDS

GREY = np.uint8(60 + 120 * IMAGE)
PAINT = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]])[SEEDS]


def test_strokes_in_every_form(mrfjax, save):
    save("images/a.png", GREY)
    painted = SEEDS[..., None] > 0
    for strokes in (SEEDS, PAINT, np.where(painted, PAINT, 255), np.where(painted, PAINT, GREY[..., None])):
        save("strokes/a.png", strokes)
        assert "label 2: " in mrfjax("cut images --seeds strokes -o out").stdout
        assert np.count_nonzero(io.read_labels("out/a.png").values != 1 + (LEFT | RIGHT)) <= 4


def test_useless_strokes_are_refused(mrfjax, save):
    save("a.png", GREY)
    for strokes, message in [(SEEDS + 1, "every voxel"), (SEEDS == 2, "background"), (SEEDS.T, "does not fit")]:
        save("strokes.png", strokes)
        mrfjax("cut a.png --seeds strokes.png -o out.png", fails=message)
    mrfjax("cut a.png --seeds strokes.png -o strokes.png", fails="overwrite")


def test_black_strokes_are_refused_and_not_lost(mrfjax, save):
    save("a.png", GREY)
    painted, one_colour = SEEDS[..., None] > 0, PAINT * [0, 1, 0]
    for ground in (255, GREY[..., None]):
        save("strokes.png", np.where(painted, one_colour, ground))
        mrfjax("cut a.png --seeds strokes.png -o out.png", fails="strokes are black")
    save("strokes.png", np.choose(SEEDS, [GREY, 0, 255]))
    mrfjax("cut a.png --seeds strokes.png -o out.png", fails="strokes are black")


def test_greys_are_told_from_the_image_and_the_ground(mrfjax, save):
    around = 255 * ~ndimage.binary_dilation(LEFT | RIGHT, iterations=2)
    for image, strokes in [
        (GREY, np.choose(SEEDS, [GREY, 1, 255])),
        (GREY, np.where(SEEDS == 2, 2, around)),
        (GREY // 14, SEEDS),
    ]:
        save("a.png", image)
        save("strokes.png", strokes)
        mrfjax("cut a.png --seeds strokes.png -o out.png")
        found = io.read_labels("out.png").values
        assert np.count_nonzero((found != found[0, 0]) != (LEFT | RIGHT)) <= 4
