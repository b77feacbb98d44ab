"""Differentiable measures of how well an MRF explains a labelling."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.settings import require_count, shaped
from mrfjax.energies.conditional import conditional_costs, expected_costs
from mrfjax.energies.labelwise import above_least, boltzmann, for_each_label, pick, soft_least
from mrfjax.energies.mrf import MRF
from mrfjax.learning.constraints import constraints_apart
from mrfjax.solvers.mean_field import mean_field_sweep

# A gradient needs a loop of fixed length. Meshes take about seven colours; beyond these, some neighbours move together.
_COLOURS = 8


def pseudo_likelihood_loss(mrf: MRF, labels: ArrayLike) -> Float[Array, ""]:
    """The mean of `-log P(a site's label | all other labels)` over the mask (Besag, 1975).

    It takes any priors, needs no inference, and its minimum tends to the true parameters as data grow.
    A label outside 0..K-1 gives NaN.
    """
    labels = _known(mrf, labels)
    return _surprise(mrf, _log_probabilities(conditional_costs(mrf.graph()[0], labels)), labels)


@functools.partial(jax.jit, static_argnames="sweeps")
def mean_field_logits(mrf: MRF, sweeps: int = 5) -> Float[Array, "*grid K"]:
    """Each site's log probabilities after some sweeps of mean field, as a layer to differentiate through.

    The priors must be pairwise. A forbidden pair costs `-log` of the chance that the neighbour avoids it.
    """
    require_count("sweeps", sweeps)
    graph, _ = mrf.graph()
    if len(graph.edges) < len(graph.factors):
        raise ValueError("mean field cannot handle cliques other than pairs; pseudo_likelihood_loss can")
    graph = constraints_apart(dataclasses.replace(graph, num_colours=_COLOURS))
    # Only each sweep's input is kept for the backward pass.
    sweep = jax.checkpoint(mean_field_sweep)
    probabilities = lax.fori_loop(0, sweeps, lambda _, previous: sweep(graph, previous), boltzmann(graph.unary))
    return jnp.moveaxis(_log_probabilities(expected_costs(graph, probabilities)), 0, -1)


def mean_field_loss(mrf: MRF, labels: ArrayLike, sweeps: int = 5) -> Float[Array, ""]:
    """The cross entropy of `mean_field_logits`, as a mean over the mask. A label outside 0..K-1 gives NaN.

    It tunes the energy for this very inference, which makes up for the faults of the model.
    """
    return _surprise(mrf, jnp.moveaxis(mean_field_logits(mrf, sweeps), -1, 0), _known(mrf, labels))


def _log_probabilities(costs: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    costs = above_least(costs)
    return for_each_label(soft_least(costs), len(costs)) - costs


def _known(mrf: MRF, labels: ArrayLike) -> Array:
    return jnp.where(mrf.inside, shaped("the labels", jnp.asarray(labels, jnp.int32), mrf.shape), 0)


def _surprise(mrf: MRF, log_probabilities: Float[Array, "K *grid"], labels: Array) -> Array:
    total = -jnp.sum(pick(log_probabilities, labels), where=mrf.inside)
    valid = jnp.all((labels >= 0) & (labels < mrf.num_labels))
    return jnp.where(valid, total / jnp.maximum(mrf.inside.sum(), 1), jnp.nan)
