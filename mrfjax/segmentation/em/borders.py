"""Whether the borders between classes are crisp or gradual, and the restored image for gradual ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrfjax.core import grid
from mrfjax.energies.labelwise import total
from mrfjax.segmentation.em.algebra import dot, least_squares, ratio
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, outlier_distance
from mrfjax.segmentation.em.model import Design, Problem, State, unless_given
from mrfjax.segmentation.em.wiener import Patches

# Averaging over a voxel blurs a step by an eighth of its second difference. To undo much more would ring.
_MOST_BLUR = 0.15
# Only near a border can the filter change a label, so it is fitted there. Other sites count for this much.
_INTERIOR_SAY = 0.02
# A site counts towards its class's interior as the share of its neighbours that agree, to this power. One stranger
# among six then costs it three quarters of its weight. A class with no interior still has the least share.
_INTERIOR_POWER, _LEAST_AGREEMENT = 8, 0.02


def interior(agreement: Float[Array, "K N"]) -> Float[Array, "K N"]:
    return jnp.maximum(agreement, _LEAST_AGREEMENT) ** _INTERIOR_POWER


def restored(problem: Problem, design: Design, state: State) -> tuple[State, Float[Array, " C"]]:
    """The state with its borders judged, and the variance of the white noise."""
    agreement, fences, flat = _survey(problem, design, state)
    patches = Patches.of(problem, state.values, fences, np.float32(np.inf), flat)
    gradual, emphasis, blur = _judge(problem, design, state, agreement, patches)
    values = patches.filtered(state.values, jnp.where(gradual, patches.fit(emphasis, blur), 0))
    return state._replace(values=values, partial_volume=gradual), patches.noise


@jax.jit
def _survey(problem: Problem, design: Design, state: State) -> tuple[Array, Float[Array, "2 C"], Float[Array, " N"]]:
    """The neighbours' agreement, the extreme values that any class explains, and how far each site is interior."""
    classes, bias, prior = state.model
    agreement = problem.sites.take(prior.agreement(state.probabilities, problem.mask))
    reach = jnp.sqrt(outlier_distance(len(state.values)) * jnp.diagonal(classes.covariances, axis1=1, axis2=2))
    field = jnp.where(problem.sites.weight[None] > 0, dot(bias.coefficients, design.terms), 0)
    low, high = (classes.means - reach).min(0)[:, None], (classes.means + reach).max(0)[:, None]
    fences = jnp.stack([bias.add(low, field).min(1), bias.add(high, field).max(1)])
    return agreement, fences, total(interior(agreement)) * design.flatness


@jax.jit
def _judge(problem: Problem, design: Design, state: State, agreement: Array, patches: Patches) -> tuple[Array, ...]:
    """Borders are gradual if a linear filter predicts a site from its neighbours better than the MRF does.

    The other results are for the filter: where it matters, and the blur that it should undo.
    """
    sites, model, means = problem.sites, state.model, state.model.classes.means.T
    values = model.corrected_sample(design, sites.take(state.values))
    misses = values - dot(means, model.prior.conditional(agreement))
    potts_error = ratio(dot(misses**2, patches.weight), patches.weight.sum())
    gradual = jnp.log((patches.prediction_error() + LEAST_VARIANCE) / (potts_error + LEAST_VARIANCE)).sum() < 0
    gradual = unless_given(gradual, problem.given.partial_volume) > 0

    # Blur pulls a value towards its neighbours' classes, by some multiple of the second difference along each axis.
    ndim = problem.mask.ndim
    changes, _ = sites.differences(state.probabilities, grid.ball(1, ndim, centre=False), problem.mask)
    pulls = jnp.tensordot(means, changes[:, :ndim] + changes[:, ndim:][:, ::-1], 1, precision="highest")
    residuals = values - dot(means, sites.take(state.probabilities))
    blur = jax.vmap(least_squares, (0, 0, None))(pulls, residuals, patches.weight)

    at_border = 1 - total(ratio(agreement, total(agreement)[None]) ** 2)
    return gradual, jnp.maximum(at_border, 0) + _INTERIOR_SAY, jnp.clip(blur, 0, _MOST_BLUR)
