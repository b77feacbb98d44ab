"""Whether the borders between classes are crisp or gradual, and the restored image for gradual ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrfjax.core.grid import trailing
from mrfjax.energies.labelwise import total
from mrfjax.segmentation.em.algebra import dot, ratio
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, outlier_distance
from mrfjax.segmentation.em.model import Design, Problem, State, unless_given
from mrfjax.segmentation.em.wiener import Patches

# Averaging over a voxel blurs a step by an eighth of its second difference. To undo all of that rings on sharp scans.
# Labels follow the noise, and so hide about half of the blur.
_MOST_BLUR, _BLUR_SEEN = 0.1, 0.5
# Borders are crisp, however irregular, if a site's own class leaves less than this share of the linear filter's error.
_LEAST_UNEXPLAINED = 0.1
# Only near a border can the filter change a label, so it is fitted there. Other sites count for this much.
_INTERIOR_SAY = 0.01
# A site counts towards its class's interior as the share of its neighbours that agree, to this power. One stranger
# among six then costs it nine tenths of its weight. A class with no interior still has the least share.
_INTERIOR_POWER, _LEAST_AGREEMENT = 12, 0.05


def interior(agreement: Float[Array, "K N"]) -> Float[Array, "K N"]:
    return jnp.maximum(agreement, _LEAST_AGREEMENT) ** _INTERIOR_POWER


def restored(
    problem: Problem, design: Design, state: State, pure: Float[Array, "K C C"]
) -> tuple[State, Float[Array, " C"]]:
    """The state with its borders judged, and the variance of the white noise."""
    agreement, inliers, flat, residuals = _survey(problem, design, state)
    patches, of_residuals = (
        Patches.of(problem, values, inliers, np.float32(np.inf), flat) for values in (state.values, residuals)
    )
    gradual, emphasis, blur = _judge(problem, state, agreement, residuals, patches, of_residuals)
    values = patches.filtered(state.values, jnp.where(gradual, patches.fit(emphasis, blur), 0))
    # Noise and mixed sites have widened the classes. With the `pure` covariances, a lesion close by is an outlier.
    classes = state.model.classes
    model = state.model._replace(classes=classes._replace(covariances=jnp.where(gradual, pure, classes.covariances)))
    return state._replace(model=model, values=values, partial_volume=gradual), patches.noise


@jax.jit
def _survey(problem: Problem, design: Design, state: State) -> tuple[Array, Array, Array, Array]:
    """The neighbours' agreement, the sites that are no outliers, how far each is interior, and the residual image."""
    classes, bias, prior = state.model
    agreement = problem.sites.take(prior.agreement(state.probabilities, problem.mask))
    reach = jnp.sqrt(outlier_distance(len(state.values)) * jnp.diagonal(classes.covariances, axis1=1, axis2=2))
    field = jnp.where(problem.sites.weight[None] > 0, dot(bias.coefficients, design.terms), 0)
    low, high = (classes.means - reach).min(0)[:, None], (classes.means + reach).max(0)[:, None]
    low, high = (
        trailing(end, state.values.ndim) for end in (bias.add(low, field).min(1), bias.add(high, field).max(1))
    )
    inliers = problem.mask & ((state.values >= low) & (state.values <= high)).all(0)
    fitted = total(trailing(classes.means, state.values.ndim + 1) * state.probabilities[:, None])
    residuals = state.model.corrected(design, state.values) - fitted
    return agreement, inliers, total(interior(agreement)) * design.flatness, residuals


@jax.jit
def _judge(
    problem: Problem, state: State, agreement: Array, residuals: Array, patches: Patches, of_residuals: Patches
) -> tuple[Array, ...]:
    """Borders are gradual if a linear filter predicts a site from its neighbours better than the MRF does.

    The MRF's guess is a class, plus what the neighbours' residuals tell of correlated noise.
    The other results are for the filter: where it matters, and the blur that it should undo.
    """
    model, probabilities = state.model, problem.sites.take(state.probabilities)
    by_mrf = dot(model.classes.means.T, probabilities - model.prior.conditional(agreement)) + of_residuals.misses()
    misses = jnp.stack([patches.misses(), by_mrf, of_residuals.misses()])
    linear, mrf, given_class = jnp.log(dot(misses**2, patches.weight) + LEAST_VARIANCE).mean(1)
    gradual = (linear < mrf) & (given_class > linear + np.log(_LEAST_UNEXPLAINED))
    gradual = unless_given(gradual, problem.given.partial_volume) > 0

    # Blur pulls a value towards its neighbours' classes, by some multiple of the second differences.
    shares = ratio(agreement, total(agreement)[None])
    pulls = 2 * problem.mask.ndim * dot(model.classes.means.T, shares - probabilities)
    blur = ratio(*dot(total(pulls[:, None] * jnp.stack([problem.sites.take(residuals), pulls], 1)), patches.weight))
    return gradual, jnp.maximum(1 - total(shares**2), 0) + _INTERIOR_SAY, jnp.clip(blur / _BLUR_SEEN, 0, _MOST_BLUR)
