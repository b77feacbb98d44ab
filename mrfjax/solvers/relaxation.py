"""Relaxation labelling (Rosenfeld, Hummel and Zucker, 1976)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mrfjax.core.settings import require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.factors import FORBIDDEN
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import boltzmann, leaning_to, lesser, likeliest, normalised, total
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, static
from mrfjax.solvers.mean_field import Field, sweep

# A support of -1 would rule a label out for good, on the word of neighbours that are still unsure.
_LEAST_SUPPORT = -0.9


class RelaxationLabeling(Solver):
    """Multiply each label's probability by one plus its support, and normalise. It takes pairwise energies.

    A label's support is how far its expected cost lies below the site's mean, kept within -1 and 1.

    Args:
        rate: The support for a saving as large as the priors' typical strength.
        tolerance: Stop when no probability changes by more than this.
    """

    rate: ArrayLike = number(0.5)
    tolerance: ArrayLike = number(1e-3)
    max_steps: int = static(500)

    name: ClassVar = "relaxation"
    scope: ClassVar = Scope.PAIRWISE

    def __check_init__(self) -> None:
        require_range("rate", self.rate, "(0, inf)")
        require_range("tolerance", self.tolerance, "[0, 1)")

    def init(self, graph: FactorGraph, key: Array) -> tuple[Field, Array]:
        coupling = graph.coupling
        return boltzmann(graph.unary / (2 * coupling)), coupling

    def init_from(self, graph: FactorGraph, key: Array, labels: Array) -> tuple[Field, Array]:
        probabilities, coupling = self.init(graph, key)
        return leaning_to(labels, probabilities), coupling

    def step(self, graph: FactorGraph, state: tuple[Field, Array], key: Array, index: Array) -> Step:
        old, coupling = state

        def update(costs: Field, probabilities: Field) -> Field:
            mean = unfused(lambda: total(probabilities * lesser(costs, FORBIDDEN)))
            support = (mean[None] - lesser(costs, FORBIDDEN)) * (self.rate / coupling)
            return normalised(unfused(lambda: probabilities * (1 + jnp.clip(support, _LEAST_SUPPORT, 1))))

        new = sweep(graph, old, update)
        labels = likeliest(new)
        return Step((new, coupling), labels, graph(labels), jnp.abs(new - old).max() <= self.tolerance)

    def findings(self, graph: FactorGraph, state: tuple[Field, Array]) -> Findings:
        return Findings(probabilities=state[0])
