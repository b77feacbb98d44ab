import heapq
import itertools

import numpy as np
import pytest
from scipy.sparse import csgraph

import mrfjax as mj
from mrfjax.segmentation.geodesic import geodesic_distances
from mrfjax.segmentation.watershed import watershed

ROWS, COLUMNS = np.indices((56, 64))
LEFT, RIGHT = (np.hypot(ROWS - 28, COLUMNS - centre) < 11 for centre in (16, 46))
NOISE = np.random.default_rng(0).normal(size=(*ROWS.shape, 5))
SEEDS = np.zeros(ROWS.shape, np.uint8)
SEEDS[5, 8:56], SEEDS[24:33, 16] = 1, 2
IMAGE = (LEFT | RIGHT) + 0.1 * NOISE[..., 0]


def test_geodesic_distances_are_near_dijkstras():
    rng = np.random.default_rng(0)
    slowness, spacing = rng.random((4, 6, 5)) ** 3 + 0.01, np.array([2.5, 1, 1.2])
    sources = rng.random((*slowness.shape, 2)) < 0.02
    steps = np.argwhere(slowness)[:, None] - np.argwhere(slowness)
    times = np.linalg.norm(steps * spacing, axis=-1) * np.add.outer(slowness.ravel(), slowness.ravel()) / 2
    paths = csgraph.dijkstra(times * (np.abs(steps).max(-1) == 1))
    wanted = np.stack([paths[own].min(0) for own in sources.reshape(-1, 2).T], axis=-1)
    np.testing.assert_allclose(geodesic_distances(sources, slowness, spacing).reshape(-1, 2), wanted, rtol=0.05)


def test_the_watershed_is_a_plain_flood():
    heights = np.random.default_rng(0).permutation(180).reshape(12, 15).astype(np.float32).T
    markers = np.zeros(heights.shape, int)
    markers[[1, 7, 13], [2, 10, 4]] = 1, 2, 3
    wanted, age = markers.copy(), itertools.count()
    queue = sorted((heights[site], next(age), site) for site in zip(*markers.nonzero(), strict=True))
    while queue:
        level, _, (row, column) = heapq.heappop(queue)
        for site in (row + 1, column), (row, column + 1), (row - 1, column), (row, column - 1):
            if 0 <= site[0] < 15 and 0 <= site[1] < 12 and not wanted[site]:
                wanted[site] = wanted[row, column]
                heapq.heappush(queue, (max(level, heights[site]), next(age), site))
    np.testing.assert_array_equal(watershed(heights, markers), wanted)


@pytest.mark.parametrize(("noise", "errors"), [(0, 0), (0.1, 4), (0.6, 120)])
def test_colour_finds_an_object_without_a_stroke(noise, errors):
    labels = mj.cut((LEFT | RIGHT) + noise * NOISE[..., 0], SEEDS).labels
    assert np.count_nonzero(labels != 1 + (LEFT | RIGHT)) <= errors


def test_without_colour_only_stroked_objects_are_found():
    assert np.mean(mj.cut(IMAGE, SEEDS, appearance=0).labels != 1 + LEFT) < 0.02


def test_a_dot_fills_a_region_that_only_an_outline_marks():
    outline = np.abs(np.hypot(ROWS - 28, COLUMNS - 16) - 11) < 1
    seeds = np.zeros_like(SEEDS)
    seeds[2, 60], seeds[28, 16] = 1, 2
    labels = mj.cut(outline + 0.05 * NOISE[..., 0], seeds).labels
    assert np.mean(labels[LEFT] == 2) > 0.85
    assert np.mean(labels[~LEFT] == 2) < 0.06


def test_labels_that_look_alike_keep_their_values_and_every_seed_holds():
    seeds = np.array([0, 255, 7])[SEEDS]
    seeds[28, 46] = 1000
    labels = mj.cut(IMAGE, seeds).labels
    assert np.mean(labels != np.select([LEFT, RIGHT], [7, 1000], 255)) < 0.01
    seeds[6, 30] = 7
    np.testing.assert_array_equal(mj.cut(IMAGE, seeds, smoothness=100).labels[seeds > 0], seeds[seeds > 0])


def test_the_form_of_the_image_changes_nothing():
    hot, wanted = IMAGE.copy(), mj.cut(IMAGE, SEEDS).labels
    hot[50, 5] = 1e30
    for found in (
        mj.cut(IMAGE * -1e-6, SEEDS.astype(float), (0.01, 0.01)).labels,
        mj.cut(np.asfortranarray(IMAGE + 1e9)[:, None], SEEDS[:, None], (1, 1e-3, 1)).labels[:, 0],
        mj.cut(IMAGE.T, SEEDS.T).labels.T,
        mj.cut(hot, SEEDS).labels,
    ):
        assert np.mean(found != wanted) < 0.005


def test_sites_that_are_not_finite_are_left_out():
    labels = mj.cut(np.where(ROWS > 50, np.nan, IMAGE), SEEDS).labels
    assert np.count_nonzero(labels != (1 + (LEFT | RIGHT)) * (ROWS <= 50)) <= 4


def test_a_volume_of_thick_slices_and_many_channels():
    truth = np.stack([0 * LEFT, LEFT, LEFT, 0 * LEFT])[:, 12:44, :32]
    image = truth[..., None] * [1, -1, 0, 5, 0] + np.random.default_rng(1).normal(0, 0.2, (*truth.shape, 5))
    seeds = np.zeros(truth.shape, int)
    seeds[1, 1, 2:30], seeds[1, 10:22, 16] = 1, 2
    assert np.mean(mj.cut(image, seeds, (6, 1, 1), channel_axis=-1).labels != 1 + truth) < 0.005


@pytest.mark.parametrize(
    ("seeds", "message"),
    [(SEEDS == 2, "background"), (0 * SEEDS, "have 0"), (SEEDS / 4, "0.25"), (SEEDS - 1.0, "-1"), (SEEDS.T, "shape")],
)
def test_bad_seeds_are_named(seeds, message):
    with pytest.raises(ValueError, match=message):
        mj.cut(IMAGE, seeds)


def test_an_edge_does_not_take_the_label_whose_colour_lies_between():
    seeds = SEEDS.copy()
    seeds[24:33, 46] = 3
    labels = mj.cut(2 * LEFT + RIGHT + 0.1 * NOISE[..., 0], seeds).labels
    assert np.count_nonzero(labels != 1 + LEFT + 2 * RIGHT) <= 8
