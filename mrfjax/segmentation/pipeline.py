"""`segment`."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from mrfjax.core.loop import Progress
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.settings import as_spacing
from mrfjax.energies.mrf import MRF
from mrfjax.segmentation import checks
from mrfjax.segmentation.em.estimate import estimate
from mrfjax.segmentation.foreground import Foreground
from mrfjax.segmentation.result import Segmentation
from mrfjax.segmentation.units import Units
from mrfjax.solvers.base import Solver, require_solver
from mrfjax.solvers.solve import solve

# Up to this many sites times classes, EM is over in a few seconds, and is faster if it never pauses to report.
_QUICK_COSTS = 2**24


@with_progress_bar
def segment(
    image: ArrayLike,
    num_classes: int = 3,
    mask: ArrayLike | Literal["none"] | None = None,
    spacing: Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    atlas: ArrayLike | None = None,
    seeds: ArrayLike | None = None,
    means: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    covariances: ArrayLike | None = None,
    weight: float | None = None,
    bias_degree: int | None = None,
    gain: ArrayLike | None = None,
    partial_volume: bool | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    progress: Progress | None = None,
) -> Segmentation:
    """Label an image with Gaussian classes under a bias field and a Potts prior, estimating all three.

    This runs on the host. `mrfjax.estimate` is its pure core, for `jit` and `vmap`.

    Args:
        image: Real values on a grid of any number of axes.
        num_classes: K, the number of classes inside the mask.
        mask: Non-zero where sites are to be classified. With None, padding around the object is left outside,
            provided that K other values remain. With "none", every site is classified. NaN and infinite
            sites are always outside.
        spacing: The distance between neighbours along each axis. Distant neighbours are coupled less.
        channel_axis: The axis of `image` that holds colours or modalities. The first channel orders the classes.
        atlas: `(*grid, K)` prior probabilities, at any scale. Class k is then that of map k.
        seeds: Labels from 1 to K that sites must take, and 0 elsewhere. They number the classes too.
        means: Fix the class means: `(K,)`, or `(K, C)` for C channels.
        sigma: Fix the standard deviation: one number, or one for each class. With `means` too, the
            likelihood is Wu and Chung's Eq. 5: classes are equally likely, and by default there is no bias.
        covariances: Instead of `sigma`: `(C, C)` or `(K, C, C)`.
        weight: Fix the cost of an edge between two classes, along the finest axis.
        bias_degree: The degree of the bias field's polynomial, by default 4. With 0 there is no field.
        gain: Fix the bias field: the image is divided by it, and by default no other is estimated.
        partial_volume: Whether borders are gradual. If so, the image is denoised and deblurred first.
        solver: Minimise the fitted energy with this. By default each site takes its likeliest class.
        key: For a solver that draws samples.
        progress: Called a few times a second during a long EM, and while the solver runs.

    Raises:
        ValueError: An argument is out of range, or the mask holds fewer distinct values than classes.
    """
    require_solver(solver)
    checks.check_settings(num_classes, means, sigma, weight, bias_degree)
    image = checks.channels_last(image, channel_axis)
    shape = image.shape[:-1]
    steps = np.ones(len(shape)) if spacing is None else np.array(as_spacing(spacing, len(shape)))
    foreground = Foreground.find(image, mask, num_classes)
    window, inside = foreground.window, foreground.mask
    checks.check_size(window.tight, num_classes, image.shape[-1])

    values = window.crop(image)
    if means is None:
        checks.check_distinct(values, inside, num_classes)
    if gain is not None:
        gain = np.where(inside, window.crop(checks.on_grid("the gain", gain, shape)), 1)
        if not np.all((gain > 0) & np.isfinite(gain)):
            raise ValueError("the gain must be positive and finite inside the mask")
        values, bias_degree = values / gain[..., None], bias_degree or 0
    units = Units.of(values, inside)

    options = _standard_parameters(units, means, sigma, covariances)
    if atlas is not None:
        maps = window.crop(checks.on_grid("the atlas", atlas, shape, num_classes))
        options["atlas"] = window.pad(maps.astype(np.float32))
    if seeds is not None:
        options["seeds"] = window.pad(window.crop(checks.checked_seeds(seeds, shape, num_classes))) - 1
    if solver is not None:
        solver.announce(int(np.count_nonzero(inside)), inside.size)
    fit = estimate(
        np.moveaxis(window.pad(units.standard(values, rounded=True)), -1, 0),
        int(num_classes),
        window.pad(inside),
        steps[window.axes] / steps[window.axes].min(),
        channel_axis=0,
        weight=weight,
        bias_degree=bias_degree,
        partial_volume=partial_volume,
        progress=progress if math.prod(window.padded) * num_classes > _QUICK_COSTS else None,
        **options,
    )

    solution, classes = None, np.asarray(fit.labels.block_until_ready())[window.core]
    if solver is not None:
        padded = fit.mrf
        mrf = MRF(np.asarray(padded.unary.block_until_ready())[window.core], *padded.priors, mask=inside)
        solution = solve(mrf, solver, key=key, progress=progress)
        classes = np.asarray(solution.labels)
    labels = window.uncrop((classes.astype(np.uint8) + 1) * inside)
    return Segmentation(labels, image, channel_axis, steps, foreground, units, fit, solution)


def _standard_parameters(
    units: Units, means: ArrayLike | None, sigma: ArrayLike | None, covariances: ArrayLike | None
) -> dict[str, Any]:
    found = {}
    if means is not None:
        rows = np.asarray(means, np.float64)
        rows = rows.reshape(len(rows), -1)
        if rows.shape[1] != len(units.origin):
            raise ValueError(f"each mean has {rows.shape[1]} channels, but the image has {len(units.origin)}")
        found["means"] = units.standard(rows)
    if sigma is not None:
        found["sigma"] = np.divide(sigma, units.step)
    if covariances is not None:
        found["covariances"] = np.divide(covariances, units.step) / units.step
        checks.check_covariances(found["covariances"])
    return found
