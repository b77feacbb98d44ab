"""Gibbs sampling and simulated annealing (Geman and Geman, 1984)."""

import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.settings import require_count, require_range
from mrfjax.core.values import as_float, raise_if_any
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import odds
from mrfjax.energies.mrf import MRF, invalid_values
from mrfjax.solvers import icm, sampling
from mrfjax.solvers.base import Scope, Solver, Step, number, static
from mrfjax.solvers.crossover import crossover
from mrfjax.solvers.icm import Labels

# The last steps are left for ICM to reach a local minimum.
_COOLING_SHARE = 0.9


def _boltzmann(costs: Float[Array, "K *grid"], temperature: Array, uniform: Float[Array, "*grid"]) -> Labels:
    """Each site's label, drawn in proportion to `exp(-cost / temperature)`."""
    return unfused(sampling.in_proportion, odds(costs, temperature), uniform)


def gibbs_sweep(graph: FactorGraph, labels: Labels, temperature: Array, key: Array) -> Labels:
    """Draw each site again from its conditional distribution."""
    uniform = unfused(functools.partial(sampling.field, shape=graph.shape), key)
    return icm.sweep(graph, labels, lambda costs, _: _boltzmann(costs, temperature, uniform))


def sample(mrf: MRF, key: Array, *, sweeps: int = 100, temperature: ArrayLike = 1.0) -> Labels:
    """A labelling drawn in proportion to `exp(-energy / temperature)`, by Gibbs sampling.

    With an image's unary costs this samples the posterior, and with zeros the prior. The chain starts from
    the distribution without the priors; strong priors need many `sweeps` to forget that. For several samples,
    `vmap` over keys.
    """
    if not isinstance(mrf, MRF):
        raise TypeError(f"Gibbs sampling needs an MRF, but got {type(mrf).__name__}")
    require_count("sweeps", sweeps)
    require_range("temperature", temperature, "(0, inf)")
    labels, violations = _sample(mrf, key, jnp.int32(sweeps), as_float(temperature))
    raise_if_any(violations)
    return labels


@jax.jit
def _sample(mrf: MRF, key: Array, sweeps: Array, temperature: Array) -> tuple[Labels, dict[str, Array]]:
    graph, constant = mrf.graph()
    if graph.dense:
        raise ValueError("Gibbs sampling cannot handle a dense prior; MeanField gives its marginals")
    keys = functools.partial(jax.random.fold_in, key)
    labels = _boltzmann(graph.unary, temperature, sampling.field(keys(0), graph.shape))
    labels = lax.fori_loop(0, sweeps, lambda n, labels: gibbs_sweep(graph, labels, temperature, keys(n + 1)), labels)
    return labels.astype(jnp.int32), invalid_values(graph, constant)


class State(NamedTuple):
    labels: Labels
    best: Labels
    """Of the rounds so far."""
    coupling: Float[Array, ""]


class SimulatedAnnealing(Solver):
    """Gibbs sweeps at a falling temperature, then ICM. It takes any local energy.

    The temperature falls geometrically over the first nine tenths of `max_steps`, so more steps cool more slowly.

    Args:
        hot, cold: The first and last temperature, as multiples of the priors' typical strength.
        rounds: How many times to heat and cool within `max_steps`. Each round starts from the best labelling, which
            then takes the regions that came out better.
    """

    hot: ArrayLike = number(1.0)
    cold: ArrayLike = number(0.05)
    max_steps: int = static(1000)
    rounds: int = static(1)

    name: ClassVar = "annealing"
    scope: ClassVar = Scope.LOCAL
    stochastic: ClassVar = True

    def __check_init__(self) -> None:
        require_range("hot", self.hot, "(0, inf)")
        require_range("cold", self.cold, "(0, inf)")
        require_count("rounds", self.rounds, 1, max(self.max_steps, 1))

    def init(self, graph: FactorGraph, key: Array) -> State:
        return self.init_from(graph, key, graph.favourites())

    def init_from(self, graph: FactorGraph, key: Array, labels: Labels) -> State:
        return State(labels, labels, graph.coupling)

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        old, best, coupling = state
        length = self.max_steps // self.rounds
        # The steps that do not fill a round belong to the last.
        last = index >= (self.rounds - 1) * length
        within = jnp.where(last, index - (self.rounds - 1) * length, index % length)
        cooled = within / (_COOLING_SHARE * length)
        temperature = coupling * self.hot * (self.cold / self.hot) ** cooled
        labels = lax.cond(
            cooled < 1,
            lambda: gibbs_sweep(graph, old, temperature, key),
            lambda: icm.sweep(graph, old, icm.mode),
        )
        if self.rounds > 1:
            merge = (cooled >= 1) & (jnp.all(labels == old) | (within == length - 1))
            labels = lax.cond(merge, lambda: crossover(graph, best, labels), lambda: labels)
            best = jnp.where(merge, labels, best)
        converged = last & (cooled >= 1) & jnp.all(labels == old)
        return Step(State(labels, best, coupling), labels, graph(labels), converged)
