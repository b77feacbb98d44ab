"""Mean field: the product of site distributions that is closest to the MRF's."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from mrfjax.core.settings import require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.colouring import colouring
from mrfjax.energies.conditional import expected_costs
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import above_least, boltzmann, leaning_to, likeliest, normalised, odds
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, optional_number, static

Field = Float[Array, "K *grid"]

# From the temperature at which the priors start to order the labels, to one at which nearly every site is sure.
_HOT, _COLD, _COOLING_STEPS = 1.0, 0.02, 60


def sweep(graph: FactorGraph, probabilities: Field, update: Callable[[Field, Field], Field]) -> Field:
    """Visit the sites in the mask one colour at a time, and give them `update(expected costs, probabilities)`."""
    colours, count = colouring(graph)
    colours = unfused(lambda: jnp.where(graph.inside, colours, count))

    def visit(colour: Array, probabilities: Field) -> Field:
        costs = unfused(expected_costs, graph, probabilities)
        return jnp.where((colours == colour.astype(colours.dtype))[None], update(costs, probabilities), probabilities)

    return lax.fori_loop(0, count, visit, probabilities)


def mean_field_sweep(graph: FactorGraph, probabilities: Field, temperature: ArrayLike = 1.0) -> Field:
    """One differentiable round of mean-field updates. Without a dense prior it never raises the free energy."""
    if graph.dense and not graph.factors:
        # All sites update at once (Krähenbühl and Koltun). Those outside the mask can only take label 0.
        return normalised(odds(unfused(expected_costs, graph, probabilities), temperature))
    return sweep(graph, probabilities, lambda costs, _: boltzmann(above_least(costs) / temperature))


class MeanField(Solver):
    """Set each site's distribution from its neighbours' distributions. It takes pairwise energies.

    Args:
        temperature: At 1, the result's `probabilities` approximate the posterior marginals. The default
            cools towards zero, which finds a lower energy.
        tolerance: Stop when no probability changes by more than this.
    """

    temperature: ArrayLike | None = optional_number()
    tolerance: ArrayLike = number(1e-3)
    max_steps: int = static(300)

    name: ClassVar = "mean-field"
    scope: ClassVar = Scope.PAIRWISE
    takes_dense: ClassVar = True

    def __check_init__(self) -> None:
        if self.temperature is not None:
            require_range("temperature", self.temperature, "(0, inf)")
        require_range("tolerance", self.tolerance, "[0, 1)")

    def init(self, graph: FactorGraph, key: Array) -> tuple[Field, Array]:
        coupling = graph.coupling
        return boltzmann(graph.unary / (_HOT * coupling if self.temperature is None else self.temperature)), coupling

    def init_from(self, graph: FactorGraph, key: Array, labels: Array) -> tuple[Field, Array]:
        probabilities, coupling = self.init(graph, key)
        return leaning_to(labels, probabilities), coupling

    def step(self, graph: FactorGraph, state: tuple[Field, Array], key: Array, index: Array) -> Step:
        old, coupling = state
        if self.temperature is None:
            cooled = jnp.minimum((index + 1) / min(_COOLING_STEPS, self.max_steps), 1)
            temperature, steady = coupling * (_COLD + (_HOT - _COLD) * (1 - cooled)), cooled >= 1
        else:
            temperature, steady = jnp.asarray(self.temperature), jnp.bool_(True)
        new = mean_field_sweep(graph, old, temperature)
        labels = likeliest(new)
        return Step((new, coupling), labels, graph(labels), steady & (jnp.abs(new - old).max() <= self.tolerance))

    def findings(self, graph: FactorGraph, state: tuple[Field, Array]) -> Findings:
        return Findings(probabilities=state[0])
