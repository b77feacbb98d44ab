"""A k-d tree with wide nodes, laid out so that one vector operation handles a whole node."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mrfjax.icpc.parts import Part

WIDTH = 64
"""The places in a leaf, and in a node: a few vector registers, and a tree of millions has three levels."""

MIXED = -1
"""The class of a box that holds several, and of an unused place."""

_ROWS_TO_CHOOSE_A_CUT = 256  # Enough to tell the widest axis, to within a tenth of its variance.
_FEW_LEAVES = 8  # Cuts among so few go at a whole number of leaves, so that these come out full.
_END_SHARES = 8, 32  # A run is cut an 8th of a node and a 32nd of itself from its ends, or nodes would be nearly empty.


class Level(Part):
    """The nodes at one depth. Each lists its children; an unused place holds a box at infinity."""

    boxes: Float[Array, "nodes 2 axes WIDTH"]
    """The lower and the upper corner of each child."""
    classes: Int[Array, "nodes WIDTH"]
    """The class of all the prototypes in each child, or MIXED."""
    first_child: Int[Array, " nodes"]


class Cuts(Part):
    """The binary tree that made the leaves. It leads any point to one leaf, without a search."""

    axes: Int[Array, " cuts"]
    thresholds: Float[Array, " cuts"]
    sides: Int[Array, "cuts 2"]
    """What lies below the threshold, and at or above it: a later cut, or `~leaf`."""


class Tree(Part):
    """Prototypes in leaves, under levels of bounding boxes. An unused place holds a point at infinity."""

    cuts: Cuts
    levels: tuple[Level, ...]
    """From the root down."""
    points: Float[Array, "leaves axes WIDTH"]
    classes: Int[Array, "leaves WIDTH"]


def build(points: Float[np.ndarray, "points axes"], classes: Int[np.ndarray, " points"]) -> Tree:
    """Sort prototypes into a tree. Equal ones keep their order, and only the first WIDTH of them are kept."""
    cuts, rows, gaps = _leaves(points)
    used = rows >= 0
    stored = np.empty((len(rows), points.shape[1], WIDTH), np.float32)
    for axis, column in enumerate(points.T):
        stored[:, axis] = np.append(column, np.float32(np.inf))[rows]
    labelled = np.where(used, classes[rows], MIXED).astype(np.int16)

    # The class rides along as one more axis: a box is pure if it has no extent there.
    lower = np.c_[stored.min(axis=2), labelled.min(axis=1, where=used, initial=classes.max())]
    upper = np.c_[stored.max(axis=2, where=used[:, None], initial=-np.inf), labelled.max(axis=1)]
    levels: list[Level] = []
    while not levels or len(lower) > 1:
        starts = np.array(_subtrees(gaps, 0, len(gaps)), np.int32)
        children = _padded(np.diff(starts, append=len(gaps)), np.arange(len(gaps)))
        corners = np.stack([lower, upper], axis=1)[..., :-1]
        boxes = np.concatenate([corners, np.full_like(corners[:1], np.inf)])[children]
        pure = np.concatenate([np.where(lower[:, -1] == upper[:, -1], lower[:, -1], MIXED), [MIXED]])
        levels.insert(0, Level(*jax.device_put((np.moveaxis(boxes, 1, -1), pure[children].astype(np.int16), starts))))
        lower, upper, gaps = np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts), gaps[starts]
    return Tree(cuts, tuple(levels), *jax.device_put((stored, labelled)))


def _leaves(points: np.ndarray) -> tuple[Cuts, Int[np.ndarray, "leaves WIDTH"], Int[np.ndarray, " leaves"]]:
    """The cuts, the rows in each leaf, and the depth of the cut that parts each leaf from the one before."""
    # Both sides of the first cut lead to the root, so that a tree of one leaf has a cut too.
    axes, thresholds, sides = [0], [np.float32(0)], [0, 0]
    leaves: list[np.ndarray] = []
    gaps = []
    stack = [(np.arange(len(points), dtype=np.int32), 0, 0, 0)]
    while stack:
        rows, side, depth, gap = stack.pop()
        if len(rows) > WIDTH and (cut := _cut(points, rows)):
            axis, threshold, below = cut
            sides[side] = number = len(axes)
            axes.append(axis)
            thresholds.append(threshold)
            sides += [0, 0]
            stack += [(rows[~below], 2 * number + 1, depth + 1, depth), (rows[below], 2 * number, depth + 1, gap)]
        else:
            sides[side] = ~len(leaves)
            leaves.append(rows[:WIDTH])
            gaps.append(gap)
    sides[1] = sides[0]
    tables = np.array(axes, np.int32), np.array(thresholds, np.float32), np.array(sides, np.int32).reshape(-1, 2)
    counts = np.array([len(rows) for rows in leaves])
    return Cuts(*jax.device_put(tables)), _padded(counts, np.concatenate(leaves)), np.array(gaps)


def _cut(points: np.ndarray, rows: np.ndarray) -> tuple[int, np.float32, np.ndarray] | None:
    """The axis of most variance, a threshold on it, and the rows below that. None if the points are equal."""
    for stride in (max(1, len(rows) // _ROWS_TO_CHOOSE_A_CUT), 1):
        some = points.take(rows[::stride], axis=0)
        some = (some - some[0]).astype(np.float64)
        axis = (np.einsum("ij,ij->j", some, some) - np.einsum("ij->j", some) ** 2 / len(some)).argmax()
        if some[:, axis].any():
            break
    else:
        return None
    values = points[:, axis][rows]
    if len(rows) <= _FEW_LEAVES * WIDTH:
        count = WIDTH * (-(-len(rows) // WIDTH) // 2)
        threshold = np.partition(values, count)[count]
    else:
        # Unlike the median, the mean falls between clusters, such as those of different contexts.
        threshold = values.mean()
    if not 0 < np.count_nonzero(below := values < threshold) < len(rows):
        threshold = values[values > values.min()].min()
        below = values < threshold
    return int(axis), threshold, below


def _subtrees(gaps: np.ndarray, start: int, stop: int) -> list[int]:
    """Where to start runs of at most WIDTH items. `gaps[i]` is the depth of the cut just before item i."""
    if stop - start <= WIDTH:
        return [start]
    margin = max(WIDTH // _END_SHARES[0], (stop - start) // _END_SHARES[1])
    cut = start + margin + int(gaps[start + margin : stop - margin].argmin())
    return _subtrees(gaps, start, cut) + _subtrees(gaps, cut, stop)


def _padded(counts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Rows of WIDTH, filled from `items` with `counts` each, and then with -1."""
    table = np.full((len(counts), WIDTH), -1, np.int32)
    table[np.arange(WIDTH) < counts[:, None]] = items
    return table
