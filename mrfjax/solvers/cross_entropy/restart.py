"""Random variations of a labelling, from which a local search can reach other minima."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core import grid
from mrfjax.core.grid import trailing
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import cheapest
from mrfjax.solvers import icm, sampling
from mrfjax.solvers.icm import Labels

# Steps cycle through both lists, whose lengths share no factor.
_BLURS = (4, 2, 12, 0, 32, 8, 80, 5, 20)
_LOYALTIES = (0.0, 0.3, 0.5, 0.15, 1.0)


def restart(graph: FactorGraph, labels: Labels, key: Array, index: Array) -> Labels:
    """A labelling whose regions grow, shrink, appear and vanish, at a scale that changes with `index`.

    Each label gets a score from the unary costs, a bonus for staying as in `labels`, and noise. The scores are
    blurred, the best label wins, and ICM tidies the result.
    """
    passes = jnp.array(_BLURS, jnp.int32)[index % len(_BLURS)]
    loyalty = jnp.array(_LOYALTIES, jnp.float32)[index % len(_LOYALTIES)]
    noise = (0.4 + loyalty) * jnp.sqrt(passes + 4.0) * (index > 0)
    each_label = trailing(jnp.arange(graph.num_labels, dtype=labels.dtype), labels.ndim + 1)
    uniform = unfused(lambda: sampling.field(key, graph.unary.shape))
    evidence = jnp.minimum(graph.unary / graph.coupling, 1)
    strength = jnp.maximum(2 * jnp.sum(evidence, where=graph.inside[None]) / graph.num_labels / graph.num_sites, 1e-3)
    costs = evidence + strength * (loyalty * (each_label != labels[None]) + noise * uniform)
    costs = lax.fori_loop(jnp.int32(0), passes, lambda _, costs: _blur(costs), jnp.where(graph.inside[None], costs, 0))
    start = unfused(lambda: cheapest(lambda k: jnp.where(graph.unary[k] < jnp.inf, costs[k], jnp.inf), len(costs))[0])
    return icm.sweep(graph, start, icm.mode, times=3)


def _blur(costs: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    for offset in np.eye(costs.ndim, dtype=int)[1:]:
        costs = unfused(
            lambda c, o=offset: (2 * c + grid.shift(c, o.tolist()) + grid.shift(c, (-o).tolist())) / 4, costs
        )
    return costs
