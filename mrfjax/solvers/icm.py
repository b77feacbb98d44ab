"""Iterated conditional modes (Besag, 1986)."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from mrfjax.core.xla import unfused
from mrfjax.energies.colouring import colouring
from mrfjax.energies.conditional import conditional_costs
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import cheapest, pick
from mrfjax.solvers.base import Scope, Solver, Step, static

Labels = Int[Array, "*grid"]


def sweep(
    graph: FactorGraph,
    labels: Labels,
    choose: Callable[[Float[Array, "K *grid"], Labels], Labels],
    times: int = 1,
) -> Labels:
    """Visit the sites one colour at a time, and give them `choose(conditional costs, labels)`."""
    colours, count = colouring(graph)

    def visit(turn: Array, labels: Labels) -> Labels:
        chosen = colours == (turn % count).astype(colours.dtype)
        costs = unfused(conditional_costs, graph, labels, chosen)
        return jnp.where(chosen, choose(costs, labels), labels)

    return lax.fori_loop(0, times * count, visit, labels)


def mode(costs: Float[Array, "K *grid"], labels: Labels) -> Labels:
    """Each site's cheapest label. A tie keeps the present one, so that sweeps come to an end."""
    best, least = cheapest(lambda label: costs[label], len(costs))
    return jnp.where(least < pick(costs, labels), best, labels)


class ICM(Solver):
    """Give each site its cheapest label in turn, starting from the labelling that ignores the priors.

    It takes any local energy, and stops at the nearest local minimum. A step is one sweep.
    """

    max_steps: int = static(200)

    name: ClassVar = "icm"
    scope: ClassVar = Scope.LOCAL

    def init(self, graph: FactorGraph, key: Array) -> Labels:
        return graph.favourites()

    def init_from(self, graph: FactorGraph, key: Array, labels: Labels) -> Labels:
        return labels

    def step(self, graph: FactorGraph, state: Labels, key: Array, index: Array) -> Step:
        labels = sweep(graph, state, mode)
        return Step(labels, labels, graph(labels), converged=jnp.all(labels == state))
