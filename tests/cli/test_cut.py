import numpy as np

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
