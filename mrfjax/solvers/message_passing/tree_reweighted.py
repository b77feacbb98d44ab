"""Tree-reweighted min-sum (Wainwright, Jaakkola and Willsky, 2005)."""

import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import host
from mrfjax.core.settings import require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import label_dtype
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, static
from mrfjax.solvers.crossover import crossover
from mrfjax.solvers.message_passing.bipartite import LEFT, RIGHT, Bipartite, Messages, Side, unsuited
from mrfjax.solvers.message_passing.bound import lower_bound
from mrfjax.solvers.message_passing.cover import bipartite
from mrfjax.solvers.message_passing.messages import min_sum

# A step adds a third to the sweeps so far, so that reading off labels, which costs about four sweeps, stays cheap.
_GROWTH, _FEWEST_SWEEPS, _MOST_SWEEPS = 3, 4, 1000
# Beliefs start this much nearer to BP's, which decide sooner, and lose half of that lean in this many sweeps.
_LEAN, _LEAN_SWEEPS = 0.25, 16
# Undamped beliefs ring, and labels then settle several times later.
_DAMPING = 0.1
# Labels are read from a mean over about this share of a step's sweeps, which is steadier than the last.
_MEAN_SPAN = 1 / 3
# Merging two labellings takes about as long as this many sweeps of one label.
_MERGE_COST = 32
# A gap within the tolerance is narrowed further while a step takes this share of the tolerance off it.
_WORTHWHILE = 0.1
# On a small graph it proves little that no label has moved, and sweeps are cheap. So this many more count as moved.
_UNSEEN_MOVES = 32


class State(NamedTuple):
    sides: Bipartite
    messages: Messages
    """To the left side. A side's replies overwrite the messages that they answer."""
    shares: tuple[Side, Side]
    """The part of each side's beliefs that goes into a message."""
    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    """The least so far."""
    bound: Float[Array, ""]


class TreeReweighted(Solver):
    """Message passing that shares each site's belief between the chains through it. It takes pairwise energies.

    A step adds a third to the sweeps made so far, and reads off a labelling.

    Args:
        bound: Whether to compute `lower_bound`, and converge only when that proves the energy to be within the
            tolerance. Without it, the solver keeps its messages in float16, and stops when the labels settle.
        tolerance: The gap to the bound, as a fraction of the energy above its terms' least costs.
        patience: Labels have settled when a step moves fewer than `tolerance * (sweeps / patience)^2` of them.
    """

    bound: bool = static(True)
    tolerance: ArrayLike = number(1e-3)
    patience: ArrayLike = number(500)
    max_steps: int = static(24)

    name: ClassVar = "trw"
    scope: ClassVar = Scope.PAIRWISE

    def __check_init__(self) -> None:
        require_range("tolerance", self.tolerance, "[0, 1)")
        require_range("patience", self.patience, "(0, inf]")

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        return unsuited(graph)

    def init(self, graph: FactorGraph, key: Array | None) -> State:
        sides = bipartite(graph, graph.unit, jnp.float32 if self.bound else jnp.float16, differences=not self.bound)
        left, right = ((unary * sides.share(0.0)).astype(unary.dtype) for unary in sides.unary)
        shares, unknown = (left, right), jnp.float32(jnp.inf)
        labels = jnp.zeros(graph.shape, label_dtype(graph.num_labels))
        return State(sides, sides.zero_messages(), shares, labels, unknown, -unknown)

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        new = self.propose(graph, state, index)
        # On a hard problem, whole regions swing between labels, and seldom are all right at once.
        affordable = (_sweeps(index + 1) - _sweeps(index)) * graph.num_labels >= _MERGE_COST
        labels = lax.cond(
            affordable & (index > 0), lambda: crossover(graph, state.labels, new.labels), lambda: new.labels
        )
        costs = graph.bounded_costs(labels)
        energy = graph.total(costs)
        new = new._replace(labels=labels, energy=jnp.minimum(state.energy, energy))
        if not self.bound:
            return Step(new, labels, energy, self.settled(graph, state.labels, labels, index))

        replies = new.sides.reply(new.shares[LEFT], new.messages, LEFT, min_sum)
        new = new._replace(bound=jnp.maximum(state.bound, lower_bound(graph, new.sides, new.messages, replies)))
        gap, slack = new.energy - new.bound, self.tolerance * graph.scale(costs)
        narrowing = jnp.minimum(gap, state.energy - state.bound - gap) > _WORTHWHILE * slack
        return Step(new, labels, energy, (energy - new.bound <= slack) & ~narrowing)

    def propose(self, graph: FactorGraph, state: State, index: Array) -> State:
        """One step's sweeps, and the labels that they lead to."""
        sweeps = _sweeps(index + 1)
        count, share = sweeps - _sweeps(index), state.sides.share(_LEAN / (1 + sweeps / _LEAN_SWEEPS))
        messages, shares, mean = _pass(state.sides, state.messages, state.shares, share, count)
        return state._replace(messages=messages, shares=shares, labels=state.sides.decode(graph, mean))

    def settled(self, graph: FactorGraph, old: Array, new: Array, index: Array) -> Bool[Array, ""]:
        moved = (jnp.count_nonzero(old != new) + _UNSEEN_MOVES) / (graph.num_sites + _UNSEEN_MOVES)
        return jnp.logical_and(index > 0, moved <= self.tolerance * (_sweeps(index + 1) / self.patience) ** 2)

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        return Findings(lower_bound=state.bound)


def _sweeps(steps: Array) -> Int[Array, ""]:
    """How many sweeps the first steps make in all."""
    totals = [0]
    while totals[-1] // _GROWTH < _MOST_SWEEPS:
        totals.append(totals[-1] + max(totals[-1] // _GROWTH, _FEWEST_SWEEPS))
    growing = jnp.minimum(steps, len(totals) - 1)
    return jnp.array(totals, jnp.int32)[growing] + (steps - growing) * _MOST_SWEEPS


def _pass(
    sides: Bipartite, messages: Messages, shares: tuple[Side, Side], share: ArrayLike, count: Array
) -> tuple[Messages, tuple[Side, Side], Side]:
    """`count` sweeps, and the right side's running mean belief."""
    rate = jnp.minimum(1 / (_MEAN_SPAN * count), 1)
    work = sum(m.size * (1 if link.table.structured else len(m)) for m, link in zip(messages, sides.links, strict=True))

    def damped(old: Side, messages: Messages, side: int) -> Side:
        new = (1 - _DAMPING) * share * sides.belief(messages, side) + _DAMPING * old.astype(jnp.float32)
        return jnp.asarray(new, old.dtype)

    def blend(mean: Side, new: Side) -> Side:
        return (1 - rate) * mean + rate * new.astype(jnp.float32)

    def sweep(carry: tuple) -> tuple:
        done, messages, *shares, mean = carry
        for side in (LEFT, RIGHT):
            shares[side] = unfused(functools.partial(damped, side=side), shares[side], messages)
            messages = sides.reply(shares[side], messages, side, min_sum)
        return host.checkpoint(done, work) + 1, messages, *shares, unfused(blend, mean, shares[RIGHT])

    start = (jnp.int32(0), messages, *shares, shares[RIGHT].astype(jnp.float32))
    _, messages, left, right, mean = lax.while_loop(lambda carry: carry[0] < count, sweep, start)
    return messages, (left, right), mean
