"""Tissue fractions and outliers, from a fitted model.

Where borders are gradual, a site holds its likeliest class alone, or that and one other in any proportion (Santago and
Gage, 1993). The neighbours say how likely each of these is, and the fractions are the posterior mean.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import trailing
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import least, likeliest, pick, total
from mrfjax.segmentation.em.algebra import ratio
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE, Gaussians, outlier_distance
from mrfjax.segmentation.em.model import Design, Model, Problem, State

# The prior odds that a site is mixed with a class, against pure: for a class that all its neighbours have, and for one
# that none has. The first is 1 for each of the six neighbours in a volume.
_ODDS_BESIDE, _ODDS_APART = 6.0, 0.02
# Further than this many sigma beyond the end of a ramp, float32 loses the tail of the error function.
_TAIL = 3.0


def unmix(
    problem: Problem, design: Design, state: State, order: Int[Array, " K"]
) -> tuple[Float[Array, "*grid K"], Bool[Array, "*grid"]]:
    """The fractions of the classes in this order, and the outliers. With crisp borders they are the probabilities."""
    classes, mask = state.model.classes, problem.mask

    def part(values: Array, probabilities: Array, agreement: Array) -> tuple[Array, Array]:
        distances = unfused(classes.distances, values)
        fractions, misses = lax.cond(
            state.partial_volume,
            lambda: _mixed(classes, distances, probabilities, agreement),
            lambda: (probabilities, least(distances.__getitem__, len(distances))),
        )
        return jnp.moveaxis(fractions[order], 0, -1), misses > outlier_distance(len(values))

    arrays = (
        unfused(Model.corrected, state.model, design, state.values),
        state.probabilities,
        unfused(state.model.prior.agreement, state.probabilities, mask),
    )
    if mask.ndim < 3:
        fractions, outliers = part(*arrays)
    else:
        # A plane at a time, since a dozen arrays of K values for each site would double EM's memory.
        fractions, outliers = lax.map(lambda plane: part(*(each[:, plane] for each in arrays)), jnp.arange(len(mask)))
    return jnp.where(mask[..., None], fractions, 0), mask & outliers


def _mixed(classes: Gaussians, distances: Array, probabilities: Array, agreement: Array) -> tuple[Array, Array]:
    """The fractions, and the squared distance to the nearest ramp from the site's own class to another."""
    labels = unfused(likeliest, probabilities)
    own = unfused(pick, distances, labels)[None]
    # In units of sigma: how long the ramp to each other class is, and how far along it the site lies.
    squares = pick(classes.distances(classes.means.T).T, jnp.broadcast_to(labels, distances.shape))
    lengths = jnp.sqrt(squares + LEAST_VARIANCE)
    along = (own + squares - distances) / (2 * lengths)
    evidence, shares = _ramp(along, lengths)

    is_own = labels[None] == trailing(jnp.arange(len(distances), dtype=labels.dtype), distances.ndim)
    odds, shares = unfused(lambda: (jnp.where(is_own, 0, (_ODDS_APART + _ODDS_BESIDE * agreement) * evidence), shares))
    others = odds * shares * unfused(lambda: 1 / (1 + total(odds)))[None]
    nearest = jnp.clip(along, 0, lengths)
    misses = own + nearest * (nearest - 2 * along)
    return jnp.where(is_own, 1 - unfused(total, others)[None], others), least(misses.__getitem__, len(misses))


def _ramp(along: Array, lengths: Array) -> tuple[Array, Array]:
    """For a site anywhere on a ramp, under unit noise: its likelihood over a pure site's, and its mean share."""
    start = jnp.clip(along, -_TAIL, lengths + _TAIL)
    end = start - lengths
    mass = np.sqrt(np.pi / 2) * (lax.erf(start / np.sqrt(2)) - lax.erf(end / np.sqrt(2)))
    pure, other = jnp.exp(-(start**2) / 2), jnp.exp(-(end**2) / 2)
    return ratio(mass, lengths * pure), jnp.clip((start + ratio(pure - other, mass)) / lengths, 0, 1)
