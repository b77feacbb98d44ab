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

# Passes of blurring, and the bonus for keeping a label. Steps cycle through both lists, whose lengths share no factor,
# so that regions of every size meet restarts of every strength.
_BLURS = (4, 2, 12, 0, 32, 8, 80, 5, 20)
_INERTIAS = (0.0, 0.3, 0.5, 0.15, 1.0)
# The noise grows with the bonus that it must overcome, and with the root of the blur, which averages it away.
_LEAST_NOISE, _UNBLURRED = 0.4, 4.0
# Enough to mend what the blur does to borders.
_ICM_SWEEPS = 3


def restart(graph: FactorGraph, labels: Labels, key: Array, index: Array) -> Labels:
    """A labelling whose regions grow, shrink, appear and vanish, at a scale that changes with `index`.

    Each label gets a score from the unary costs, a bonus for staying as in `labels`, and noise. The scores are
    blurred, the best label wins, and ICM tidies the result.
    """
    passes = jnp.array(_BLURS, jnp.int32)[index % len(_BLURS)]
    inertia = jnp.array(_INERTIAS, jnp.float32)[index % len(_INERTIAS)]
    noise = (_LEAST_NOISE + inertia) * jnp.sqrt(passes + _UNBLURRED) * (index > 0)
    each_label = trailing(jnp.arange(graph.num_labels, dtype=labels.dtype), labels.ndim + 1)
    uniform = unfused(lambda: sampling.field(key, graph.unary.shape))
    evidence = jnp.minimum(graph.unary / graph.coupling, 1)
    strength = jnp.maximum(2 * jnp.sum(evidence, where=graph.inside[None]) / graph.num_labels / graph.num_sites, 1e-3)
    costs = evidence + strength * (inertia * (each_label != labels[None]) + noise * uniform)
    costs = lax.fori_loop(jnp.int32(0), passes, lambda _, costs: _blur(costs), jnp.where(graph.inside[None], costs, 0))
    start = unfused(lambda: cheapest(lambda k: jnp.where(graph.unary[k] < jnp.inf, costs[k], jnp.inf), len(costs))[0])
    return icm.sweep(graph, start, icm.mode, times=_ICM_SWEEPS)


def _blur(costs: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
    for offset in np.eye(costs.ndim, dtype=int)[1:]:
        costs = unfused(
            lambda c, o=offset: (2 * c + grid.shift(c, o.tolist()) + grid.shift(c, (-o).tolist())) / 4, costs
        )
    return costs
