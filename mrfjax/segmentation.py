"""Unsupervised segmentation of one image: find the foreground, estimate the classes, minimise the energy."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from mrfjax.energies.likelihood import gaussian_unary
from mrfjax.energies.mrf import MRF
from mrfjax.energies.pairwise import Potts
from mrfjax.estimation import fit_mixture
from mrfjax.loop import Progress, Status
from mrfjax.solvers.base import Solver
from mrfjax.solvers.cross_entropy import CrossEntropy
from mrfjax.solvers.driver import solve

MAX_CLASSES = 255
MAX_COSTS = 2**30
"""The most sites times classes in the box around the mask: 4 GB for each array of costs."""

# The default weight makes a site that differs from all its neighbours cost twice this, in any dimension.
_COUPLING = 2.5
# The share of the image's edges that a surround must hold. Noise clipped at zero reaches about a half.
_SURROUND_SHARE = 0.75
# The share of sites at each end of the intensity range that may be stray values, such as hot pixels.
_STRAY_SHARE = 1e-3
# Beyond this many sigmas outside the means, a value's costs would only swamp the float32 energy.
_FARTHEST_SIGMAS = 30.0

_CE_DRAWS_PER_SECOND = 1e9
_CE_TYPICAL_STEPS = 150
_CE_PATIENCE_SECONDS = 120


@dataclasses.dataclass(frozen=True, eq=False)
class Segmentation:
    """What `segment` found.

    Attributes:
        labels: uint8, in the image's shape: 0 outside the mask, and 1..K by ascending mean.
        means: The class means, in the image's units.
        sigma: The classes' shared standard deviation.
        weight: The Potts weight that was used.
        surround: The constant value that was left outside, if one was found.
        num_not_finite: How many NaN or infinite sites were left outside.
        energy: The energy of the labels.
        status: Why the solver stopped.
        num_steps: How many steps it took.
    """

    labels: np.ndarray
    means: np.ndarray
    sigma: float
    weight: float
    surround: float | None
    num_not_finite: int
    energy: float
    status: Status
    num_steps: int


def segment(
    image: ArrayLike,
    num_classes: int = 3,
    mask: ArrayLike | Literal["none"] | None = None,
    spacing: Sequence[float] | None = None,
    *,
    means: Sequence[float] | None = None,
    sigma: float | None = None,
    weight: float | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    progress: Progress | None = None,
) -> Segmentation:
    """Label an image with Gaussian classes under a Potts prior. This runs on the host, not under `jit`.

    Args:
        image: One real value per site, in any number of dimensions.
        num_classes: K, the number of classes inside the mask.
        mask: Non-zero where sites are to be classified. With None, a constant surround is left outside,
            provided that K other values remain. With "none", every site is classified. NaN and infinite
            sites are always outside.
        spacing: The distance between neighbours along each axis. Distant neighbours are coupled less.
        means: The K class means. By default, those of a mixture fitted to the histogram.
        sigma: The classes' shared standard deviation. By default, that of the same mixture.
        weight: The cost of an edge between two classes, along the finest axis.
        solver: By default, the one that `solve` chooses.
        key: For a solver that draws samples.
        progress: Called a few times a second while the solver runs.

    Raises:
        ValueError: An argument is out of range, or the mask holds fewer distinct values than classes.
    """
    image = np.asarray(image)
    spacing = (1.0,) * image.ndim if spacing is None else spacing
    _check_image(image, spacing)
    check_settings(num_classes, means, sigma, weight)

    wanted = _given_mask(mask, image.shape)
    inside = wanted & np.isfinite(image)
    num_not_finite = np.count_nonzero(wanted) - np.count_nonzero(inside)
    if not inside.any():
        raise ValueError("the image has no finite values" if num_not_finite else "the mask is empty")
    surround = _find_surround(image, inside, num_classes) if mask is None else None
    core = inside if surround is None else inside & (image != surround)
    box = _bounding_box(core)
    if core[box].size * num_classes > MAX_COSTS:
        raise ValueError(
            f"{core[box].size:,} sites times {num_classes} classes is over the limit of {MAX_COSTS:,}; "
            "give a tighter mask or a smaller image"
        )

    # Axes of length 1 go, so that a slice is treated alike however it is stored.
    axes = [axis for axis, size in enumerate(core[box].shape) if size > 1] or [0]
    grid = tuple(core[box].shape[axis] for axis in axes)
    within = inside[box].reshape(grid)
    if surround is not None:
        within = within & _fill_holes(core[box].reshape(grid))
    values = image[box].reshape(grid)[within].astype(np.float64)
    centres, spread = _class_model(values, num_classes, means, sigma)

    # Standardising in float64 makes the costs the same at any scale and offset.
    standard = np.zeros(grid, np.float32)
    targets = (centres - centres[0]) / spread
    standard[within] = np.clip(
        (values - centres[0]) / spread, -_FARTHEST_SIGMAS, targets[-1] + _FARTHEST_SIGMAS
    )
    steps = np.array([spacing[axis] for axis in axes], np.float64)
    steps /= steps.min()
    weight = _COUPLING / float(np.sum(1 / steps)) if weight is None else weight

    _warn_if_slow(solver, standard.size)
    unary = gaussian_unary(standard, targets.astype(np.float32), 1.0)
    mrf = MRF(unary, Potts(weight, spacing=tuple(steps.tolist())), mask=within)
    result = solve(mrf, solver, key=key, progress=progress)

    labels = np.zeros(image.shape, np.uint8)
    labels[box] = np.where(within, np.asarray(result.labels).astype(np.uint8) + 1, 0).reshape(
        labels[box].shape
    )
    return Segmentation(
        labels=labels,
        means=centres,
        sigma=spread,
        weight=weight,
        surround=None if surround is None else float(surround),
        num_not_finite=int(num_not_finite),
        energy=float(result.energy),
        status=Status(int(result.status)),
        num_steps=int(result.num_steps),
    )


def check_settings(
    num_classes: int, means: Sequence[float] | None, sigma: float | None, weight: float | None
) -> None:
    """Raise a `ValueError` for a setting of `segment` that no image could use."""
    if not 1 <= num_classes <= MAX_CLASSES:
        raise ValueError(f"the number of classes must be from 1 to {MAX_CLASSES}, not {num_classes}")
    if means is not None and (np.shape(means) != (num_classes,) or len(np.unique(means)) < num_classes):
        raise ValueError(f"{num_classes} classes need {num_classes} different means, not {means}")
    if means is not None and not np.isfinite(means).all():
        raise ValueError(f"the means must be finite, not {means}")
    if sigma is not None and not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be positive and finite, not {sigma}")
    if weight is not None and not 0 <= weight < math.inf:
        raise ValueError(f"the weight must be finite and at least 0, not {weight}")


def _check_image(image: np.ndarray, spacing: Sequence[float]) -> None:
    if not np.can_cast(image.dtype, np.longdouble) or image.ndim == 0 or image.size == 0:
        raise ValueError(f"expected a grid of real numbers, not {image.dtype} of shape {image.shape}")
    if np.shape(spacing) != (image.ndim,) or not all(0 < step < math.inf for step in spacing):
        raise ValueError(f"the spacing must be {image.ndim} positive numbers, one per axis, not {spacing}")


def _given_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    if mask is None or (isinstance(mask, str) and mask == "none"):
        return np.ones(shape, bool)
    if isinstance(mask, str):
        raise ValueError(f"the mask must be an array, None or 'none', not {mask!r}")
    if np.shape(mask) != shape:
        raise ValueError(f"the mask has shape {np.shape(mask)}, but the image has shape {shape}")
    return np.nan_to_num(np.asarray(mask)) != 0


def _find_surround(image: np.ndarray, inside: np.ndarray, num_classes: int) -> np.generic | None:
    """The value that fills most of the image's edges, unless the classes cannot do without it.

    The edges of a volume are its twelve lines, not its faces, which in a thin slab cut through the object.
    """
    grid = image.squeeze()
    if grid.ndim < 2:
        return None
    ends = itertools.product((0, -1), repeat=grid.ndim - 1)
    edges = np.concatenate([np.moveaxis(grid, axis, -1)[end] for end in ends for axis in range(grid.ndim)])
    values, counts = np.unique(edges[np.isfinite(edges)], return_counts=True)
    if not counts.size or counts.max() < _SURROUND_SHARE * edges.size:
        return None
    value = values[counts.argmax()]
    return value if len(np.unique(image[inside & (image != value)])) >= num_classes else None


def _bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    axes = set(range(mask.ndim))
    hits = (np.flatnonzero(mask.any(axis=tuple(axes - {axis}))) for axis in range(mask.ndim))
    return tuple(slice(found[0], found[-1] + 1) for found in hits)


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """The mask with every false region that is cut off from the border made true."""
    # A flood from a layer around the mask, which a second layer keeps inside the array.
    dry = np.ascontiguousarray(np.pad(~mask, 2))
    front = np.flatnonzero(np.pad(np.pad(np.zeros_like(mask), 1, constant_values=True), 1))
    flat = dry.reshape(-1)
    while front.size:
        reached = []
        for step in (sign * stride for stride in dry.strides for sign in (1, -1)):
            neighbours = front + step
            reached.append(neighbours[flat[neighbours]])
            flat[reached[-1]] = False
        front = np.concatenate(reached)
    return mask | dry[(slice(2, -2),) * mask.ndim]


def _class_model(
    values: np.ndarray, num_classes: int, means: Sequence[float] | None, sigma: float | None
) -> tuple[np.ndarray, float]:
    """The ascending means and the sigma: as given, or else from a mixture fitted to the histogram."""
    given = None if means is None else np.sort(np.asarray(means, np.float64))
    if given is not None and sigma is not None:
        return given, float(sigma)

    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1:
        if num_classes == 1:
            return distinct if given is None else given, sigma or 1.0
        raise ValueError(
            f"the image is constant ({distinct[0]:g}), so it has no {num_classes} classes to find"
        )
    if len(distinct) < num_classes:
        raise ValueError(f"the image has {len(distinct)} distinct values, too few for {num_classes} classes")

    low, high = _plausible_range(distinct, counts, num_classes)
    num_bins = max(256, 4 * num_classes)
    kept = (low <= distinct) & (distinct <= high)
    histogram = _histogram((distinct[kept] - low) / (high - low), counts[kept], num_bins)
    fixed = None if given is None else (given - low) / (high - low)
    fit = fit_mixture(np.linspace(0, 1, num_bins), histogram, num_classes, means=fixed)
    fitted = low + (high - low) * np.asarray(fit.means, np.float64)
    return fitted if given is None else given, float(sigma or (high - low) * float(fit.sigma))


def _plausible_range(distinct: np.ndarray, counts: np.ndarray, num_classes: int) -> tuple[float, float]:
    """The range of the values, without the few that lie far beyond all the others."""
    shares = np.cumsum(counts) / counts.sum()
    first, last = np.searchsorted(shares, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    reach = 2 * (distinct[last] - distinct[first])
    near = distinct[(distinct[first] - reach <= distinct) & (distinct <= distinct[last] + reach)]
    near = near if len(near) >= max(num_classes, 2) else distinct
    return near[0], near[-1]


def _histogram(values: np.ndarray, counts: np.ndarray, num_bins: int) -> np.ndarray:
    """Share each value in [0, 1] between its two nearest bins, so that rounding never moves it whole."""
    position = values * (num_bins - 1)
    below = np.minimum(position.astype(np.intp), num_bins - 2)
    upper = counts * (position - below)
    return np.bincount(below, counts - upper, num_bins) + np.bincount(below + 1, upper, num_bins)


def _warn_if_slow(solver: Solver | None, num_sites: int) -> None:
    if not isinstance(solver, CrossEntropy):
        return
    draws = solver.samples_per_site * num_sites**2 * min(_CE_TYPICAL_STEPS, solver.max_steps)
    seconds = draws / _CE_DRAWS_PER_SECOND
    if seconds > _CE_PATIENCE_SECONDS:
        units = (("days", 86400), ("hours", 3600), ("minutes", 60))
        name, length = next(unit for unit in units if seconds >= 2 * unit[1])
        warnings.warn(
            f"the paper's CE on {num_sites:,} sites takes roughly {seconds / length:,.0f} {name} on a CPU; "
            "tiled CE (--solver tiled-ce, or TiledCrossEntropy) takes time linear in the sites",
            stacklevel=3,
        )
