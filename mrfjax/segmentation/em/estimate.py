"""EM for a hidden Potts field with Gaussian classes, a bias field and outliers.

It follows Van Leemput et al. (IEEE TMI 18(10), 1999, and 20(8), 2001). The E step is mean field on the whole grid, and
the M step uses a sample of the sites. At first each site is taken to hold one class. If borders then prove gradual, as
with partial volume, EM goes on with a restored image, and takes each class's parameters from its interior.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from mrfjax.core import loop
from mrfjax.core.ambient import outside_ambient_mesh
from mrfjax.core.loop import Iterate, Progress
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.settings import require_count, shaped
from mrfjax.core.values import as_float, as_mask, is_concrete
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em import borders, start
from mrfjax.segmentation.em.algebra import dot
from mrfjax.segmentation.em.gaussians import Gaussians, weighted_covariances, weighted_means
from mrfjax.segmentation.em.inputs import Inputs, given_parameters
from mrfjax.segmentation.em.model import Design, Model, Problem, State, unless_given
from mrfjax.segmentation.em.result import Estimate
from mrfjax.solvers.mean_field import mean_field_sweep

# Van Leemput et al.'s degree.
_BIAS_DEGREE = 4
# EM has converged when less than this share of every class moves in a step. Before the borders are judged, it need
# only come close, and for no more than these steps, or a rare class would widen to take in the mixed sites.
# After the filter, little is left for the prior to do.
_ROUGH_TOLERANCE, _MOST_ROUGH_STEPS = 3e-2, 3
_CRISP_TOLERANCE, _FILTERED_TOLERANCE = 2e-3, 6e-3
# The filter has already consulted the neighbours, so the prior hears them a second time, and at half weight.
_TIMES_HEARD = 2
# What a site on a gradual border counts for in its class's mean, beside a flat one.
_EDGE_SAY = 0.15


@with_progress_bar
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
        shaped("the mask", jnp.asarray(np.ones(shape, bool) if mask is None else as_mask(mask)), shape),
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
    # The parts are separate programs, so that each runs while the next is being traced.
    problem, design, state, pure = start.first_state(inputs, _ROUGH_TOLERANCE)

    def run(iterate: Iterate, limit: int) -> Iterate:
        return loop.run(functools.partial(_advance, problem, design, np.int32(limit)), iterate, max_steps, progress)

    rough = run(Iterate.first(state), min(_MOST_ROUGH_STEPS, max_steps // 2))
    state, noise = borders.restored(problem, design, rough.state, pure)
    tolerance = jnp.where(state.partial_volume, _FILTERED_TOLERANCE, np.float32(_CRISP_TOLERANCE))
    state = state._replace(tolerance=tolerance)
    last = run(Iterate.first(state)._replace(num_steps=rough.num_steps), max_steps)
    return Estimate.of(inputs, problem, design, noise, last)


_run_whole = jax.jit(_run, static_argnames=("max_steps", "progress"))


@functools.partial(jax.jit, donate_argnames="iterate")
def _advance(problem: Problem, design: Design, limit: Array, iterate: Iterate, until: Array) -> Iterate:
    sites = problem.sites

    def step(state: State, index: Array) -> tuple[State, Array, Array]:
        before = sites.take(state.probabilities)
        state = state._replace(model=m_step(problem, design, state))
        state = state._replace(probabilities=e_step(problem, design, state))
        after = sites.take(state.probabilities)
        change = jnp.max(dot(jnp.abs(after - before), sites.weight) / (dot(after, sites.weight) + 1))
        return state, change, loop.converged_if(change < state.tolerance)

    return loop.advance(step, iterate, until, limit)


def e_step(problem: Problem, design: Design, state: State) -> Array:
    """Each site's probabilities, after one more sweep of mean field."""
    unary = unfused(Model.unary, state.model, problem, design, state.values)
    return mean_field_sweep(state.model.prior.graph(unary, problem.mask), state.probabilities)


def m_step(problem: Problem, design: Design, state: State) -> Model:
    """The prior, the classes and the bias field that best explain the sampled sites. Outliers move none of them."""
    sites, given, model, gradual = problem.sites, problem.given, state.model, state.partial_volume
    observed, probabilities, agreement = unfused(
        lambda: (
            sites.take(state.values),
            sites.take(state.probabilities),
            sites.take(model.prior.agreement(state.probabilities, problem.mask)),
        )
    )
    # Where classes mix, the border between two lies half way, whatever their shares and their spreads.
    prior = model.prior.refit(
        sites,
        probabilities,
        agreement * jnp.where(gradual, _TIMES_HEARD, 1),
        weight=jnp.isnan(given.weight),
        class_costs=~given.whole_likelihood & (problem.atlas_costs is None) & ~gradual,
    )

    typicality = model.classes.typicality(model.corrected_sample(design, observed))
    interior = jnp.where(gradual, borders.interior(agreement), 1)
    weights = unfused(lambda: sites.weight[None] * probabilities * typicality * interior)

    # The field takes hard labels. Soft ones would pull each region's share of the classes towards the whole image's.
    members = (weights == weights.max(0, keepdims=True)) * weights * design.flatness[None]
    free_means = jnp.isnan(given.means).any()
    bias = model.bias.refit(design.basis, design.terms, observed, model.classes, members, free_means=free_means)

    values = model._replace(bias=bias).corrected_sample(design, observed)
    # Mixed sites would draw the means together.
    plateaus = jnp.where(gradual, design.flatness**2 + _EDGE_SAY, 1)
    means = unless_given(weighted_means(values, weights * plateaus[None], model.classes.means), given.means)
    covariances = unless_given(weighted_covariances(values, weights, means, shared=gradual), given.covariances)
    return Model(Gaussians(means, covariances), bias, prior)
