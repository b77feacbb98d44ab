"""Tree-reweighted min-sum (Wainwright, Jaakkola and Willsky, 2005), on a checkerboard."""

import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrfjax.energies.graph import FactorGraph, label_dtype
from mrfjax.fusion import apart
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, require_range, static
from mrfjax.solvers.bound import lower_bound
from mrfjax.solvers.lattice import LEFT, RIGHT, Lattice, Messages, Side, unsuited
from mrfjax.solvers.messages import min_sum

_SWEEPS_PER_ROUND = 4
# Undamped beliefs ring, and labels then settle several times later.
_DAMPING = 0.1


class State(NamedTuple):
    lattice: Lattice
    messages: Messages
    """To the left side. A side's replies overwrite the messages that they answer."""
    shares: tuple[Side, Side]
    """The part of each side's beliefs that goes into a message."""
    sweeps: Int[Array, ""]
    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    best: Float[Array, ""]
    bound: Float[Array, ""]
    gaps: Float[Array, "2"]
    """`best - bound`, two steps ago and one."""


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
    tolerance: Array = number(1e-4)
    patience: Array = number(500)
    max_steps: int = static(24)

    scope: ClassVar = Scope.PAIRWISE

    def __check_init__(self) -> None:
        require_range("tolerance", self.tolerance, "[0, 1)")
        require_range("patience", self.patience, "(0, inf]")

    def objections(self, graph: FactorGraph) -> dict[str, Bool[Array, ""]]:
        return unsuited(graph)

    def init(self, graph: FactorGraph, key: Array) -> State:
        lattice = Lattice.of(graph, graph.unit, jnp.float32 if self.bound else jnp.float16)
        chains = max(len(graph.edges), 1)
        unknown = jnp.float32(jnp.inf)
        return State(
            lattice,
            lattice.silence(),
            (lattice.left / chains, lattice.right / chains),
            sweeps=jnp.int32(0),
            labels=jnp.zeros(graph.shape, label_dtype(graph.num_labels)),
            energy=unknown,
            best=unknown,
            bound=-unknown if self.bound else jnp.float32(0),
            gaps=jnp.full(2, unknown),
        )

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        lattice = state.lattice
        rounds = jnp.clip(state.sweeps // (3 * _SWEEPS_PER_ROUND), 1, 256)
        sweeps = state.sweeps + rounds * _SWEEPS_PER_ROUND
        messages, shares, mean = _pass(lattice, state.messages, state.shares, _share(graph, sweeps), rounds)
        labels = lattice.decode(graph, mean)
        energy = graph(labels)
        best, bound = jnp.minimum(state.best, energy), state.bound
        if self.bound:
            replies = lattice.reply(shares[LEFT], messages, LEFT, min_sum)
            bound = jnp.maximum(bound, lower_bound(graph, lattice, messages, replies))

        slack = self.tolerance * jnp.abs(best) * jnp.maximum(1, sweeps / self.patience) ** 2
        stalled = (state.gaps[0] - (best - bound) <= slack) & (sweeps >= 32)
        if self.bound:
            finished = best - bound <= slack / 10
        else:
            # Early on, what is left to gain is a small part of the last step's gain.
            ahead = jnp.minimum(sweeps / 24, 1) ** 2
            moved = jnp.count_nonzero(labels != state.labels) * lattice.unit
            finished = ahead * jnp.maximum(jnp.abs(energy - state.energy), moved / 10) <= slack
        gaps = jnp.stack([state.gaps[1], best - bound])
        state = State(lattice, messages, shares, sweeps, labels, energy, best, bound, gaps)
        return Step(state, labels, energy, finished | stalled)

    def findings(self, graph: FactorGraph, state: State) -> Findings:
        return Findings(lower_bound=state.bound) if self.bound else Findings()


def _share(graph: FactorGraph, sweeps: Array) -> Array:
    """One over the number of chains, leaning at first towards belief propagation's 1, which decides sooner."""
    chains, lean = max(len(graph.edges), 1), 4 / (sweeps + 16)
    return (1 + lean * min(chains - 1, 2)) / chains


def _pass(
    lattice: Lattice, messages: Messages, shares: tuple[Side, Side], share: Array, rounds: Array
) -> tuple[Messages, tuple[Side, Side], Side]:
    """Some rounds of sweeps, and the right side's mean belief, which is steadier than its last."""

    def damped(old: Side, messages: Messages, side: int) -> Side:
        new = (1 - _DAMPING) * share * lattice.belief(messages, side) + _DAMPING * old.astype(jnp.float32)
        return new.astype(old.dtype)

    def sweep(_: Array, carry: tuple[Messages, tuple[Side, Side]]) -> tuple[Messages, tuple[Side, Side]]:
        messages, shares = carry[0], list(carry[1])
        for side in (LEFT, RIGHT):
            shares[side] = apart(functools.partial(damped, side=side), shares[side], messages)
            messages = lattice.reply(shares[side], messages, side, min_sum)
        return messages, (shares[LEFT], shares[RIGHT])

    def round_(_: Array, carry: tuple) -> tuple:
        messages, shares = lax.fori_loop(0, _SWEEPS_PER_ROUND, sweep, carry[:2])
        return messages, shares, carry[2] + shares[RIGHT].astype(jnp.float32)

    return lax.fori_loop(
        jnp.int32(0), rounds, round_, (messages, shares, jnp.zeros(lattice.right.shape, jnp.float32))
    )
