"""Loopy belief propagation, min-sum or sum-product."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from mrfjax.core.settings import require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import boltzmann
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, optional_number, static
from mrfjax.solvers.message_passing.bipartite import LEFT, RIGHT, Bipartite, Messages, unsuited
from mrfjax.solvers.message_passing.cover import bipartite
from mrfjax.solvers.message_passing.messages import min_sum, sum_product

# Reading off labels costs about as much as these.
_SWEEPS_PER_STEP = 5


class State(NamedTuple):
    sides: Bipartite
    inboxes: tuple[Messages, Messages]
    """The messages to each side."""


class BeliefPropagation(Solver):
    """Loopy belief propagation. It takes pairwise energies, and is exact on a chain.

    A step is five sweeps, after which each site takes its label of least belief. On a grid, ICM polishes these.

    Args:
        temperature: None for min-sum. A number for sum-product, whose `probabilities` approximate the
            marginals of `exp(-energy / temperature)`.
        damping: The share of each old message that is kept.
        tolerance: Stop when a step changes no message by more than this, in units of the temperature or,
            for min-sum, of a typical edge's cost.
    """

    temperature: ArrayLike | None = optional_number()
    damping: ArrayLike = number(0.1)
    tolerance: ArrayLike = number(1e-4)
    max_steps: int = static(100)

    name: ClassVar = "bp"
    scope: ClassVar = Scope.PAIRWISE

    def __check_init__(self) -> None:
        if self.temperature is not None:
            require_range("temperature", self.temperature, "(0, inf)")
        require_range("damping", self.damping, "[0, 1)")
        require_range("tolerance", self.tolerance, "[0, inf)")

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        return unsuited(graph)

    def init(self, graph: FactorGraph, key: Array) -> State:
        unit = graph.unit if self.temperature is None else jnp.asarray(self.temperature)
        sides = bipartite(graph, unit, jnp.float32)
        return State(sides, (sides.zero_messages(), sides.zero_messages()))

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        sides = state.sides
        rule = min_sum if self.temperature is None else sum_product

        def answer(inbox: Messages, outbox: Messages, side: int) -> Messages:
            replies = sides.reply(unfused(lambda: sides.belief(inbox, side)), inbox, side, rule)
            return tuple(new + self.damping * (old - new) for old, new in zip(outbox, replies, strict=True))

        def sweep(_: Array, inboxes: tuple[Messages, Messages]) -> tuple[Messages, Messages]:
            to_right = answer(inboxes[LEFT], inboxes[RIGHT], LEFT)
            return answer(to_right, inboxes[LEFT], RIGHT), to_right

        inboxes = lax.fori_loop(0, _SWEEPS_PER_STEP, sweep, state.inboxes)
        labels = sides.decode(graph, sides.belief(inboxes[RIGHT], RIGHT))
        changes = [jnp.abs(new - old).max() for new, old in zip(inboxes[LEFT], state.inboxes[LEFT], strict=True)]
        converged = jnp.all(jnp.array(changes) <= self.tolerance)
        return Step(State(sides, inboxes), labels, graph(labels), converged)

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        if self.temperature is None:
            return Findings()
        sides, inboxes = state
        beliefs = sides.merge(*(sides.belief(inboxes[side], side) for side in (LEFT, RIGHT)))
        return Findings(probabilities=boltzmann(beliefs))
