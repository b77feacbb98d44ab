import numpy as np

from mrfjax.cli.canvases import Canvases


def test_a_folder_of_one_size_is_never_padded():
    canvases = Canvases()
    assert [canvases.around((250, 301)) for _ in range(2)] == [(250, 301)] * 2


def test_mixed_sizes_share_a_few_canvases_that_hold_them():
    shapes = np.random.default_rng(0).integers(100, 500, (50, 2))
    found = list(map(Canvases().around, map(tuple, shapes.tolist())))
    assert (np.array(found) >= shapes).all() and len(set(found)) <= 3


def test_padding_is_bounded_and_spares_an_axis_of_length_one():
    canvases = Canvases()
    shapes = [(181, 217, 181), (150, 217, 181), (1, 64, 64), (64, 64)]
    assert list(map(canvases.around, shapes)) == shapes
