import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import mrfjax as mj
from mrfjax.segmentation.brain import coarse, plausibility, tissues
from mrfjax.segmentation.brain.head import Head
from mrfjax.segmentation.surround import fill_holes
from tests.segmentation.brain import heads

LABELS = heads.anatomy()
SCAN = heads.scan(LABELS)


def assert_is_the_brain(mask, labels):
    assert mask[(labels == heads.GREY) | (labels == heads.WHITE)].mean() > 0.99
    assert np.isin(labels[mask], [heads.AIR, heads.BONE, heads.FAT, heads.MUSCLE]).mean() < 0.01


def test_a_defaced_head_with_a_detached_cerebellum_gets_one_mask_however_it_is_stored():
    labels = heads.anatomy(thin_stalk=True)
    image = heads.scan(labels)
    image[:, 42:, :20] = 0
    mask = mj.find_brain(image, (3, 3, 3))
    assert_is_the_brain(mask, labels)
    stored = (image.astype(float) * 1e-6 - 5)[::-1].transpose(2, 0, 1)
    stored[0, 5, 5], stored[2, 4, 4] = np.nan, 1e9
    assert heads.dice(mj.find_brain(stored, (3, 3, 3)).transpose(1, 2, 0)[::-1], mask) > 0.999


def test_an_oblique_head_in_thick_noisy_slices_under_a_surface_coil():
    spacing = (2, 5, 2)
    labels = heads.anatomy(spacing, Rotation.from_rotvec([0.5, -0.4, 0.8]).as_matrix())
    assert_is_the_brain(mj.find_brain(heads.scan(labels, noise=6) * heads.surface_coil(labels.shape), spacing), labels)


def test_a_stripped_and_standardised_scan_keeps_its_mask():
    inside = (LABELS > 0) & (LABELS < heads.BONE)
    image = np.where(inside, (SCAN - SCAN[inside].mean()) / SCAN[inside].std(), 0)
    assert (mj.find_brain(image, (3, 3, 3)) == ndimage.binary_fill_holes(inside)).all()


@pytest.mark.parametrize(
    ("image", "spacing", "words"),
    [
        (SCAN[0], (3, 3), "three axes"),
        (SCAN, (3, 3), "spacing must be 3"),
        (SCAN, (0.003,) * 3, "in millimetres"),
        (SCAN[:, :, 30:31], (3, 3, 3), "whole scan"),
        (np.ones_like(SCAN), (3, 3, 3), "blank"),
        (np.full_like(SCAN, np.nan), (3, 3, 3), "blank"),
        (SCAN > 50, (3, 3, 3), "only a mask"),
        (np.random.default_rng(0).normal(100, 1, (30, 30, 30)).clip(99), (2, 2, 2), "white matter"),
    ],
)
def test_what_cannot_be_a_head_is_refused(image, spacing, words):
    with pytest.raises(ValueError, match=words):
        mj.find_brain(image, spacing)


def test_the_coarse_grids_fast_paths_match_scipy():
    rng = np.random.default_rng(0)
    values = rng.random((12, 14, 16), np.float32)
    np.testing.assert_allclose(coarse.blur(values, 5), ndimage.gaussian_filter(values, 2.5, mode="constant"), atol=1e-5)
    np.testing.assert_allclose(
        coarse.blur(values, 15), ndimage.gaussian_filter(values, 7.5, mode="constant"), rtol=2e-3
    )
    assert (fill_holes(values > 0.3) == ndimage.binary_fill_holes(values > 0.3)).all()
    ball = np.linalg.norm(np.indices((5, 5, 5)) - 2, axis=0) <= 2
    closed = ndimage.binary_closing(np.pad(values > 0.95, 3), ball)[3:-3, 3:-3, 3:-3]
    assert (coarse.closing(values > 0.95, 4) == closed).all()
    means = values.reshape(6, 2, 14, 4, 4).mean(axis=(1, 4))
    np.testing.assert_allclose(coarse.Grids(values.shape, (1, 2, 0.5)).down(values), means, atol=1e-5)


def test_a_channel_with_bright_fluid_takes_bone_out_of_the_mask():
    brain = (LABELS > 0) & (LABELS < heads.BONE)
    loose = brain | (ndimage.binary_dilation(brain) & (LABELS == heads.BONE))
    head = Head.of(SCAN, (3, 3, 3), loose)
    for values, expected in ((heads.T2, brain), (heads.T1, loose)):
        channels = np.stack([heads.T1[LABELS], values[LABELS]], axis=-1)
        kept = tissues._without_bone(loose, channels, [100, values[heads.WHITE]], head)
        assert kept[brain].all() and heads.dice(kept, expected) > 0.999


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_channel_is_levelled_and_flagged_where_it_has_data_for_part_of_the_brain(fill, monkeypatch):
    brain = (LABELS > 0) & (LABELS < heads.BONE)
    channels = np.stack([SCAN, heads.scan(LABELS, heads.T2)], axis=-1)
    cut = int(np.quantile(np.nonzero(brain)[2], 0.25))
    channels[:, :, :cut, 1] = fill
    monkeypatch.setattr(tissues, "segment", lambda levelled, *_, **__: levelled)
    found = tissues.segment_brain(channels, (3, 3, 3), brain, channel_axis=-1)
    white = found.segmentation[..., 1][LABELS[found.box] == heads.WHITE]
    assert np.nanstd(white) < 1.1 * channels[:, :, cut:, 1][LABELS[:, :, cut:] == heads.WHITE].std()
    assert found._uncovered == pytest.approx(brain[:, :, :cut].sum() / brain.sum())
    assert plausibility.flags(FINE, BRAIN, (3, 3, 3), 2, found._uncovered)[0].startswith("coverage")


FINE = plausibility.Measures(200, 700, 500, 1400, noise=0.03, contrast=0.3, outliers=0.001)
BRAIN = np.where(LABELS < heads.BONE, LABELS, 0)


@pytest.mark.parametrize(
    ("changes", "labels", "flags"),
    [
        ({}, BRAIN, []),
        ({"grey_ml": 1400, "white_ml": 900}, BRAIN, ["size"]),
        ({"grey_ml": 150, "white_ml": 1050}, BRAIN, ["tissues"]),
        ({"csf_ml": 1000, "total_ml": 2200}, BRAIN, ["fluid"]),
        ({"contrast": 0.02}, BRAIN, ["contrast", "noise"]),
        ({"outliers": 0.04}, BRAIN, ["outliers"]),
        ({}, np.array([0, 3, 2, 1], np.uint8)[BRAIN], ["order", "surface"]),
        ({}, np.array([0, 1, 3, 2], np.uint8)[BRAIN], ["order"]),
        ({}, BRAIN[:, :, :42], ["view", "surface"]),
        ({}, BRAIN[:24], ["view", "shape", "surface"]),
    ],
)
def test_each_implausible_result_is_flagged(changes, labels, flags):
    assert [flag.split(":")[0] for flag in plausibility.flags(FINE._replace(**changes), labels, (3, 3, 3))] == flags
