"""Tree-reweighted min-sum (Wainwright, Jaakkola and Willsky, 2005), on a checkerboard."""

import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.settings import require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import label_dtype
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, static
from mrfjax.solvers.crossover import crossover
from mrfjax.solvers.message_passing.bound import lower_bound
from mrfjax.solvers.message_passing.lattice import LEFT, RIGHT, Lattice, Messages, Side, unsuited
from mrfjax.solvers.message_passing.messages import min_sum

_EARLY = 24
# Merging two labellings takes about as long as this many sweeps of one label.
_MERGE_COST = 32
# Undamped beliefs ring, and labels then settle several times later.
_DAMPING = 0.1


class State(NamedTuple):
    lattice: Lattice
    messages: Messages
    """To the left side. A side's replies overwrite the messages that they answer."""
    shares: tuple[Side, Side]
    """The part of each side's beliefs that goes into a message."""
    labels: Int[Array, "*grid"]
    bound: Float[Array, ""]
    gaps: Float[Array, " steps"]
    """The last steps' energies, less their bounds."""


class TreeReweighted(Solver):
    """Message passing that shares each site's belief between the chains through it. It takes pairwise energies.

    A step adds a third to the sweeps made so far, and reads off a labelling.

    Args:
        bound: Whether to compute `lower_bound` and go on until it settles too. Without it, the solver keeps
            its messages in float16 and stops as soon as the labels settle.
        tolerance: Stop when the energy seems to lie within this fraction of where it is heading.
        patience: After this many sweeps the tolerance grows with their square, which ends a slow crawl.
    """

    bound: bool = static(True)
    tolerance: ArrayLike = number(1e-4)
    patience: ArrayLike = number(500)
    max_steps: int = static(24)

    name: ClassVar = "trw"
    scope: ClassVar = Scope.PAIRWISE

    def __check_init__(self) -> None:
        require_range("tolerance", self.tolerance, "[0, 1)")
        require_range("patience", self.patience, "(0, inf]")

    def violations(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        return unsuited(graph)

    def init(self, graph: FactorGraph, key: Array) -> State:
        lattice = Lattice.of(graph, graph.unit, jnp.float32 if self.bound else jnp.float16, differences=not self.bound)
        chains = max(len(graph.edges), 1)
        unknown = jnp.float32(jnp.inf)
        return State(
            lattice,
            lattice.zero_messages(),
            (lattice.unary[LEFT] / chains, lattice.unary[RIGHT] / chains),
            labels=jnp.zeros(graph.shape, label_dtype(graph.num_labels)),
            bound=-unknown if self.bound else jnp.float32(0),
            # With two labels a step is short, and a whole region can wait through several before it flips.
            gaps=jnp.full(4 if graph.num_labels == 2 else 3, unknown),
        )

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        lattice = state.lattice
        done, sweeps = (lax.fori_loop(jnp.int32(0), n, _lengthen, jnp.int32(0)) for n in (index, index + 1))
        messages, shares, mean = _pass(lattice, state.messages, state.shares, _share(graph, sweeps), sweeps - done)
        proposal = lattice.decode(graph, mean)
        proposed = graph(proposal)

        def merge() -> tuple[Array, Array]:
            labels = crossover(graph, state.labels, proposal)
            return labels, graph(labels)

        # On a hard problem, whole regions swing between labels, and seldom are all right at once.
        affordable = (sweeps - done) * len(mean) >= _MERGE_COST
        labels, energy = lax.cond((sweeps > _EARLY) & affordable, merge, lambda: (proposal, proposed))
        bound = state.bound
        if self.bound:
            replies = lattice.reply(shares[LEFT], messages, LEFT, min_sum)
            bound = jnp.maximum(bound, lower_bound(graph, lattice, messages, replies))

        gaps = jnp.append(state.gaps[1:], energy - bound)
        slack = self.tolerance * jnp.abs(energy) * jnp.maximum(1, sweeps / self.patience) ** 2
        stalled = (sweeps > _EARLY) & (jnp.ptp(gaps) <= slack) & (proposed - energy <= 3 * slack)
        if self.bound:
            finished = gaps[-1] <= slack / 10
        else:
            # Early on, what is left to gain is a small part of the last step's gain.
            # The 3 keeps a small grid going, where it proves little that no label has moved.
            moved = (jnp.count_nonzero(proposal != state.labels) + 3) * lattice.unit
            finished = (sweeps / _EARLY) ** 2 * jnp.maximum(jnp.abs(gaps[-2] - gaps[-1]), moved / 10) <= slack
        return Step(State(lattice, messages, shares, labels, bound, gaps), labels, energy, finished | stalled)

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        return Findings(lower_bound=state.bound) if self.bound else Findings()


def _lengthen(_: Array, sweeps: Array) -> Array:
    return sweeps + jnp.clip(sweeps // 3, 4, 1000)


def _share(graph: FactorGraph, sweeps: Array) -> Array:
    """One over the number of chains, leaning at first towards belief propagation's 1, which decides sooner."""
    chains, lean = max(len(graph.edges), 1), 4 / (sweeps + 16)
    return (1 + lean * min(chains - 1, 2)) / chains


def _pass(
    lattice: Lattice, messages: Messages, shares: tuple[Side, Side], share: Array, count: Array
) -> tuple[Messages, tuple[Side, Side], Side]:
    """`count` sweeps, and the right side's running mean belief, which is steadier than its last."""
    rate = jnp.minimum(3 / count, 0.95)

    def damped(old: Side, messages: Messages, side: int) -> Side:
        new = (1 - _DAMPING) * share * lattice.belief(messages, side) + _DAMPING * old.astype(jnp.float32)
        return new.astype(old.dtype)

    def blend(mean: Side, new: Side) -> Side:
        return (1 - rate) * mean + rate * new.astype(jnp.float32)

    def sweep(_: Array, carry: tuple) -> tuple:
        messages, *shares, mean = carry
        for side in (LEFT, RIGHT):
            shares[side] = unfused(functools.partial(damped, side=side), shares[side], messages)
            messages = lattice.reply(shares[side], messages, side, min_sum)
        return messages, *shares, unfused(blend, mean, shares[RIGHT])

    start = (messages, *shares, shares[RIGHT].astype(jnp.float32))
    messages, left, right, mean = lax.fori_loop(jnp.int32(0), count, sweep, start)
    return messages, (left, right), mean
