import itertools

import nibabel
import numpy as np
import PIL.Image
import pytest

from mrfjax import io
from tests.io.scans import OBLIQUE, ramp, save_nifti, save_series


def located(values, affine):
    return io.Image(values, affine, "xyz", located=True)


@pytest.mark.parametrize("shape", [(4, 4, 4), (4, 5, 6), (4, 1, 6)])
def test_all_48_orientations_align_and_stand_upright_alike(shape):
    image = located(ramp(shape), OBLIQUE)
    for axes, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        turned = nibabel.Nifti1Image(ramp(shape), OBLIQUE).as_reoriented(np.column_stack([axes, signs]))
        other = located(np.asarray(turned.dataobj), turned.affine)
        np.testing.assert_array_equal(io.align(other, image), image.values)
        np.testing.assert_array_equal(io.upright(other).values, io.upright(image).values)
        np.testing.assert_array_equal(io.align(io.upright(other), other), other.values)


@pytest.mark.parametrize(
    "change",
    [
        nibabel.affines.from_matvec(np.eye(3), [0.5, 0, 0]),
        np.diag([1, 1, 1.1, 1]),
        np.diag([-1, 1, 1, 1]),
        nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1)),
    ],
)
def test_another_grid_is_an_error_that_gives_both(change):
    with pytest.raises(ValueError, match=r"4x5x6 with affine \[.*4x5x6 with affine \[1 0 0 0; 0 1 0 0;"):
        io.align(located(ramp(), change), located(ramp(), np.eye(4)))


@pytest.mark.parametrize("is_located", [False, True])
def test_another_shape_is_an_error_that_gives_both(is_located):
    with pytest.raises(ValueError, match=r"4x5x7.*4x5x6"):
        io.align(io.Image(ramp((4, 5, 7)), located=is_located), located(ramp(), np.eye(4)))


def test_a_picture_matches_other_formats_row_by_row(tmp_path):
    plane = ramp((5, 5), np.uint8)
    PIL.Image.fromarray(plane).save(tmp_path / "a.png")
    picture = io.read_labels(tmp_path / "a.png")
    for path in (save_series(tmp_path, plane[None])[0], save_nifti(tmp_path / "a.nii", plane.T)):
        image = io.read_image(path)
        np.testing.assert_array_equal(io.align(picture, image), image.values)


def test_upright_leaves_ras_volumes_and_radiological_slices_as_they_are(tmp_path):
    np.testing.assert_array_equal(io.upright(located(ramp(), np.eye(4))).values, ramp())
    for orientation in ([1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]):
        (path,) = save_series(tmp_path, ramp()[:1], ImageOrientationPatient=orientation)
        np.testing.assert_array_equal(io.upright(io.read_image(path)).squeezed(), ramp()[0])
