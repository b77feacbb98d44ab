"""EM for a hidden Potts field with Gaussian classes under a bias field.

The E step is mean field on the whole grid, and the M step uses a sample of the sites. The first stage takes
each site to hold one class. If a linear filter then predicts a site from its neighbours better than that
model does, borders are gradual, as with partial volume. The second stage then works on the restored image,
and takes each class's parameters from its interior.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from mrfjax.core import loop
from mrfjax.core.ambient import outside_ambient_mesh
from mrfjax.core.loop import Iterate, Progress
from mrfjax.core.settings import require_count, shaped
from mrfjax.core.values import as_float, is_concrete
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann
from mrfjax.segmentation.em import restoration, start
from mrfjax.segmentation.em.algebra import dot, least_squares
from mrfjax.segmentation.em.inputs import Inputs, given_parameters, pose
from mrfjax.segmentation.em.model import Model, Problem, State, unless_given
from mrfjax.segmentation.em.restoration import Patches
from mrfjax.segmentation.em.result import Estimate
from mrfjax.segmentation.em.smoothing import Smoothing, neighbours

# The sum of the weights along the axes that EM starts from.
_FIRST_COUPLING = 2.0
_MOST_FIRST_STAGE_STEPS = 10
# A stage ends when less than this share of every class moves in a step. The first need only come close,
# and after the filter little is left for smoothing to do.
_FIRST_TOLERANCE, _CRISP_TOLERANCE, _FILTERED_TOLERANCE = 3e-2, 2e-3, 6e-3
# A site counts towards its class's interior as the share of its neighbours that agree, to this power.
_INTERIOR_POWER = 8
# The filter has already consulted the neighbours, so the prior hears them a second time, and at half weight.
_TIMES_HEARD = 2
_MOST_BLUR = 0.15
_BIAS_DEGREE = 4


@outside_ambient_mesh
def estimate(
    image: ArrayLike,
    num_classes: int,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    means: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    covariances: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias_degree: int | None = None,
    atlas: ArrayLike | None = None,
    seeds: ArrayLike | None = None,
    partial_volume: bool | None = None,
    max_steps: int = 40,
    progress: Progress | None = None,
) -> Estimate:
    """Fit Gaussian classes, a bias field and a Potts prior to an image. It is pure: use `jit` and `vmap` freely.

    The arguments are those of `mrfjax.segment`, except that no surround is looked for, values are not checked,
    and classes count from 0, so `seeds` is negative where there is none. `num_classes`, `channel_axis`,
    `bias_degree`, `partial_volume` and `max_steps` are static.
    """
    image = as_float(image)
    image = image[None] if channel_axis is None else jnp.moveaxis(image, channel_axis, 0)
    shape = image.shape[1:]
    require_count("num_classes", num_classes)
    require_count("max_steps", max_steps)
    if not shape or image.size == 0:
        raise ValueError(f"expected a grid with at least one site, but got shape {shape}")
    given = given_parameters((num_classes, len(image)), means, sigma, covariances, weight, partial_volume)
    if bias_degree is None:
        bias_degree = _BIAS_DEGREE if means is None or (sigma is None and covariances is None) else 0
    if atlas is not None:
        atlas = jnp.moveaxis(shaped("the atlas", as_float(atlas), (*shape, num_classes)), -1, 0)
    inputs = Inputs(
        image,
        shaped("the mask", jnp.asarray(np.ones(shape, bool) if mask is None else mask, bool), shape),
        shaped("the spacing", as_float([1] * len(shape) if spacing is None else spacing), (len(shape),)),
        given,
        atlas,
        None if seeds is None else shaped("the seeds", jnp.asarray(seeds, jnp.int32), shape),
        np.int32(bias_degree),
        max(bias_degree, _BIAS_DEGREE),
    )

    with jax.enable_x64(False):
        # Under `vmap`, the steps could not reuse each other's buffers, so there they are one program.
        return (_run if is_concrete(inputs) else _run_whole)(inputs, max_steps, progress)


def _run(inputs: Inputs, max_steps: int, progress: Progress | None) -> Estimate:
    # The steps are separate programs, so that each runs while the next is being traced.
    problem, patches, values, taps, filtered = _survey(inputs)
    state = _start(inputs, problem, patches, values, taps, filtered)
    del values, filtered

    def run(iterate: Iterate, limit: int) -> Iterate:
        return loop.run(functools.partial(_advance, problem, np.int32(limit)), iterate, max_steps, progress)

    first = run(Iterate.first(state), min(_MOST_FIRST_STAGE_STEPS, max_steps // 2))
    second = Iterate.first(_next_stage(problem, patches, first.state))._replace(num_steps=first.num_steps)
    return Estimate.of(inputs, problem, patches.noise, run(second, max_steps))


_run_whole = jax.jit(_run, static_argnames=("max_steps", "progress"))


@jax.jit
def _survey(inputs: Inputs) -> tuple[Problem, Patches, Array, Array, Array]:
    """Sample the image and filter its noise. The arrays are the standard values, the filter and its result."""
    problem, values = pose(inputs)
    sites = problem.sites

    # Classes that overlap in the histogram come apart once the noise is filtered. A fine pattern of exact
    # values looks like noise too, but noise cannot much exceed the spread within classes.
    patches = Patches.of(values, problem.mask, sites)
    problem = problem._replace(flatness=patches.flatness)
    spread = start.channel_mixtures(sites.take(values), sites, inputs.num_classes).sigma
    patches = eqx.tree_at(lambda p: p.noise, patches, jnp.minimum(patches.noise, (2 * spread) ** 2))
    no_blur = jnp.zeros((len(values), problem.mask.ndim), jnp.float32)
    taps = patches.fit(sites.weight, no_blur)
    return problem, patches, values, taps, restoration.apply(values, problem.mask, taps)


@functools.partial(jax.jit, donate_argnames="values")
def _start(inputs: Inputs, problem: Problem, patches: Patches, values: Array, taps: Array, filtered: Array) -> State:
    sites = problem.sites
    observed = sites.take(values)

    def risk(guesses: Array, slopes: Array) -> Array:
        return patches.risk(sites, taps, observed - guesses, slopes)

    closeness = inputs.spacing.min() / inputs.spacing
    weight = unless_given(_FIRST_COUPLING / closeness.sum(), problem.given.weight)
    smoothing = Smoothing(weight, closeness, jnp.zeros(inputs.num_classes, jnp.float32))
    guide = functools.partial(start.guided, values, inputs.hints(problem.mask)) if inputs.names_classes else None
    model = start.first_model(problem, filtered, risk, smoothing, guide)
    probabilities = jnp.where(problem.mask[None], boltzmann(unfused(Model.unary, model, problem, filtered)), 0)
    model = model._replace(smoothing=smoothing)
    return State(model, values, probabilities, jnp.bool_(False), jnp.bool_(False))


@functools.partial(jax.jit, donate_argnames="iterate")
def _advance(problem: Problem, limit: Array, iterate: Iterate, until: Array) -> Iterate:
    sites, given = problem.sites, problem.given
    observed = sites.take(iterate.state.values)

    def step(state: State, index: Array) -> tuple[State, Array, Array]:
        model, before = state.model, sites.take(state.probabilities)
        votes = model.smoothing.votes(neighbours(sites, state.probabilities))
        smoothing = model.smoothing.refit(
            sites,
            before,
            votes * jnp.where(state.partial_volume, _TIMES_HEARD, 1),
            weight=jnp.isnan(given.weight),
            classes=~given.whole_likelihood & (problem.prior is None),
        )
        agreement = votes / (2 * smoothing.closeness.sum())
        interior = jnp.where(state.partial_volume, (0.98 * agreement + 0.02) ** _INTERIOR_POWER, 1)
        # Where classes mix, the border between two lies half way, whatever their spreads.
        model = model.refit(problem, observed, before * interior, shared=state.partial_volume)
        model = model._replace(smoothing=smoothing)

        probabilities = smoothing.sweep(
            unfused(Model.unary, model, problem, state.values), problem.mask, state.probabilities
        )
        after = sites.take(probabilities)
        change = jnp.max(dot(jnp.abs(after - before), sites.weight) / (dot(after, sites.weight) + 1))
        tolerance = jnp.where(state.partial_volume, _FILTERED_TOLERANCE, _CRISP_TOLERANCE)
        settled = change < jnp.where(state.second_stage, tolerance, _FIRST_TOLERANCE)
        return state._replace(model=model, probabilities=probabilities), change, loop.converged_if(settled)

    return loop.advance(step, iterate, until, limit)


@functools.partial(jax.jit, donate_argnames="state")
def _next_stage(problem: Problem, patches: Patches, state: State) -> State:
    state = state._replace(second_stage=jnp.bool_(True))
    sites, model = problem.sites, state.model
    observed, own = sites.take(state.values), sites.take(state.probabilities)
    values, means = model.corrected(problem, observed), model.classes.means.T
    around = neighbours(sites, state.probabilities)
    votes = model.smoothing.votes(around)

    potts_error = sites.mean((values - dot(means, model.smoothing.prior(votes))) ** 2)
    gradual = jnp.log((patches.prediction_error(sites.weight) + 1e-9) / (potts_error + 1e-9)).sum() < 0
    gradual = unless_given(gradual, problem.given.partial_volume) > 0

    # Blur pulls a value towards its neighbours' classes, by some multiple of the second difference.
    expected, pairs = dot(means, own), around[:, 0] + around[:, 1]
    pulls = jnp.tensordot(means, pairs, 1, precision="highest") - expected[:, None] * pairs.sum(0)[None]
    blur = jax.vmap(least_squares, (0, 0, None))(pulls, values - expected, sites.weight)
    # Only near a border can the filter change a label.
    at_border = 1 - ((votes / jnp.maximum(votes.sum(0, keepdims=True), 1e-9)) ** 2).sum(0)
    taps = patches.fit(sites.weight * (at_border + 0.02), jnp.clip(blur, 0, _MOST_BLUR))
    filtered = restoration.apply(state.values, problem.mask, jnp.where(gradual, taps, 0))
    return state._replace(values=filtered, partial_volume=gradual)
