"""`solve`, which runs any solver in the one loop and keeps the best that it proposes."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import devices, host, loop, xla
from mrfjax.core.ambient import outside_ambient_mesh
from mrfjax.core.grid import Shape
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.summary import summary
from mrfjax.core.values import is_concrete, raise_if_any
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.hyperedges import Hyperedges
from mrfjax.energies.labelwise import label_dtype
from mrfjax.energies.mrf import MRF, BlackBox, Energy, Opaque, checked_labels, invalid_values
from mrfjax.energies.pairwise import PairPrior, Structured
from mrfjax.solvers.base import Scope, Solver, require_solver
from mrfjax.solvers.choice import best_solver, require_able, scope_of


class Solution(eqx.Module):
    """What `solve` found.

    Attributes:
        labels: The labelling of least energy that any step proposed; 0 outside the mask.
        energy: Its energy.
        lower_bound: No labelling has less energy. It is `-inf` from a solver that proves nothing.
        status: A `Status` code.
        num_steps: The steps taken.
        history: Each step's energy, or level for `CrossEntropy`. NaN after `num_steps`.
        probabilities: The solver's final distribution over each site's labels, if it keeps one.
    """

    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    lower_bound: Float[Array, ""]
    status: Int[Array, ""]
    num_steps: Int[Array, ""]
    history: Float[Array, " max_steps"]
    probabilities: Float[Array, "*grid K"] | None

    def __repr__(self) -> str:
        return summary(self, "status", "num_steps", "energy", "lower_bound", "labels")


class _Setting(NamedTuple):
    """What stays fixed through the loop."""

    solver: Solver
    problem: FactorGraph | Opaque
    constant: Array
    key: Array
    violations: dict[str, Bool[Array, ""]]


class _Search(NamedTuple):
    """The solver's state, and the best that it has proposed."""

    state: Any
    labels: Array
    energy: Array
    history: Array


@with_progress_bar
@outside_ambient_mesh
def solve(
    energy: Energy,
    solver: Solver | None = None,
    *,
    init: ArrayLike | None = None,
    key: Array | None = None,
    progress: Progress | None = None,
    mesh: Mesh | None = None,
) -> Solution:
    """Minimise an energy. This is a pure function, which runs under `jit` and `vmap`.

    Args:
        energy: An `MRF` or a `BlackBox`.
        solver: By default, the best one for this kind of energy.
        init: Labels to start from. The result is never worse.
        key: Required by a stochastic solver that you name. If `solve` chooses, it uses `jax.random.key(0)`.
        progress: True for a bar, or a function of the steps done, `max_steps` and the best energy.
        mesh: Devices to share the work. `CrossEntropy` splits its samples, and the others the grid's first axis.

    Raises:
        ValueError: If the solver cannot handle the energy. Where that depends on traced values, such as a
            NaN cost under `jit`, the status is `INVALID` and the energy NaN instead.
    """
    if not isinstance(energy, MRF | BlackBox):
        raise TypeError(f"expected an MRF or a BlackBox, but got {type(energy).__name__}")
    require_solver(solver)
    if isinstance(key, int):
        raise TypeError(f"expected a key such as jax.random.key({key}), but got {key}")
    if key is None and solver is not None and solver.stochastic:
        raise ValueError(f"{type(solver).__name__} draws random samples: pass key=jax.random.key(seed)")
    if isinstance(energy, MRF):
        priors = tuple(prior.specialised() for prior in energy.priors)
        if any(new is not old for new, old in zip(priors, energy.priors, strict=True)):
            energy = MRF(energy.unary, *priors, mask=energy.mask)
    elif solver is None:
        solver = best_solver(Opaque(energy, mesh))

    size, mask = math.prod(energy.shape), getattr(energy, "mask", None)
    if solver is not None:
        num_sites = np.count_nonzero(mask) if mask is not None and is_concrete(mask) and mesh is None else size
        solver.announce(int(num_sites), size)
    if init is not None:
        init = checked_labels(init, energy.shape, energy.num_labels, mask)

    mesh = devices.in_a_row(mesh)
    if mesh is not None and isinstance(energy, MRF) and (solver is None or solver.splits_grid):
        energy = jax.tree.map(functools.partial(_handed_out, mesh=mesh, shape=energy.shape), energy)

    concrete = is_concrete((energy, solver, init, key))
    with host.interruptible() if concrete and mesh is None else contextlib.nullcontext():
        solution, violations = _runner(energy, concrete, progress, mesh)(energy, solver, init, key, mesh)
        if concrete:
            jax.block_until_ready(solution)
    raise_if_any(violations)
    return solution


def _runner(energy: Energy, concrete: bool, progress: Progress | None, mesh: Mesh | None) -> Callable:
    """`_run`, in the form that suits the call. All forms give the same result."""
    num_costs = math.prod(energy.shape) * energy.num_labels
    if progress is not None:
        return functools.partial(_run, progress=progress)
    if mesh is not None:
        return _run_compiled
    if concrete:
        return _run_compiled if xla.runs_as_one_program(num_costs) else _run
    # The functions of other priors may hide a batch in their closures, which could not be taken in turn.
    only_arrays = isinstance(energy, MRF) and all(
        isinstance(prior, PairPrior | Structured | Hyperedges) for prior in energy.priors
    )
    return _run_in_turn if only_arrays and xla.takes_batch_in_turn(num_costs) else _run_compiled


def _handed_out(array: Array, mesh: Mesh, shape: Shape) -> Array:
    over_the_grid = jnp.shape(array)[:1] == shape[:1] and jnp.ndim(array) >= len(shape)
    return devices.handed_out(array, mesh) if over_the_grid else array


def _run(
    energy: Energy,
    solver: Solver | None,
    init: Array | None,
    key: Array | None,
    mesh: Mesh | None,
    progress: Progress | None = None,
) -> tuple[Solution, dict[str, Array]]:
    setting, iterate = _start(energy, solver, init, key, mesh)
    iterate = loop.run(functools.partial(_advance, setting), iterate, setting.solver.max_steps, progress)
    return _finish(setting, iterate)


_run_compiled = jax.jit(_run, static_argnames="mesh")
_run_in_turn = jax.jit(sequential_vmap(_run_compiled))


class Stepwise(NamedTuple):
    """A solve that its caller drives, to watch each step. It leaves out the checks of `solve`."""

    setting: _Setting
    iterate: Iterate

    @staticmethod
    def start(energy: Energy, solver: Solver, key: Array, mesh: Mesh | None = None) -> "Stepwise":
        return Stepwise(*_start(energy, solver, None, key, devices.in_a_row(mesh)))

    def until(self, num_steps: int) -> "Stepwise":
        return self._replace(iterate=_advance(self.setting, self.iterate, np.int32(num_steps)))

    def solution(self) -> Solution:
        """The best so far. Its status is `RUNNING` before the end."""
        return _finish(*self)[0]


@functools.partial(jax.jit, static_argnames="mesh")
def _start(
    energy: Energy, solver: Solver | None, init: Array | None, key: Array | None, mesh: Mesh | None
) -> tuple[_Setting, Iterate]:
    problem: FactorGraph | Opaque
    if isinstance(energy, MRF):
        problem, constant = energy.graph(mesh if solver is None or solver.splits_grid else None)
        problem = dataclasses.replace(problem, mesh=mesh)
        violations = invalid_values(problem, constant)
    else:
        problem, constant, violations = Opaque(energy, mesh), jnp.float32(0), {}
    solver = best_solver(problem) if solver is None else solver
    require_able(solver, problem)
    violations |= solver.violations(problem)

    first_key, key = jax.random.split(jax.random.key(0) if key is None else key)
    labels, least = jnp.zeros(problem.shape, label_dtype(problem.num_labels)), jnp.float32(jnp.inf)
    if init is not None:
        init = jnp.where(problem.inside, init, 0)
        violations["init holds a label outside 0..K-1"] = jnp.any((init < 0) | (init >= problem.num_labels))
        labels = init.astype(labels.dtype)
        least = problem(labels)
    invalid = functools.reduce(jnp.logical_or, violations.values(), jnp.isnan(least))
    search = _Search(
        state=solver.init(problem, first_key) if init is None else solver.init_from(problem, first_key, labels),
        labels=labels,
        energy=least,
        history=jnp.full(solver.max_steps, jnp.nan, jnp.float32),
    )
    first = Iterate.first(search, jnp.where(invalid, Status.INVALID, Status.RUNNING))
    return _Setting(solver, problem, constant, key, violations), first


@jax.jit
def _advance(setting: _Setting, iterate: Iterate, until: Array) -> Iterate:
    def narrowed(new: Any, old: Array) -> Any:
        """Labels start in a narrow type, which a step need not keep."""
        are_labels = old.shape == iterate.state.labels.shape and old.dtype == iterate.state.labels.dtype
        return new.astype(old.dtype) if are_labels and jnp.issubdtype(new.dtype, jnp.integer) else new

    def step(search: _Search, index: Array) -> tuple[_Search, Array, Array]:
        outcome = setting.solver.step(setting.problem, search.state, jax.random.fold_in(setting.key, index), index)
        better = outcome.energy <= search.energy
        search = _Search(
            state=jax.tree.map(narrowed, outcome.state, search.state),
            labels=jnp.where(better, outcome.labels.astype(search.labels.dtype), search.labels),
            energy=jnp.where(better, outcome.energy, search.energy),
            history=search.history.at[index].set(outcome.energy if outcome.level is None else outcome.level),
        )
        status = jnp.where(jnp.isnan(outcome.energy), Status.INVALID, loop.converged_if(outcome.converged))
        return search, search.energy + setting.constant, status

    return loop.advance(step, iterate, until, setting.solver.max_steps)


@jax.jit
def _finish(setting: _Setting, iterate: Iterate) -> tuple[Solution, dict[str, Array]]:
    problem, search = setting.problem, iterate.state
    invalid = iterate.status == Status.INVALID
    if scope_of(problem) > Scope.PAIRWISE:
        # A sampler takes NaN for infinity, so it may have met nothing else.
        invalid |= (search.energy == jnp.inf) & jnp.isnan(problem(search.labels))
    explained = functools.reduce(jnp.logical_or, setting.violations.values(), jnp.bool_(False))
    probabilities, lower_bound = setting.solver.findings(problem, search.state)
    solution = Solution(
        labels=search.labels.astype(jnp.int32),
        energy=jnp.where(invalid, jnp.nan, search.energy + setting.constant),
        lower_bound=setting.constant + lower_bound,
        status=jnp.where(invalid, jnp.int32(Status.INVALID), iterate.status),
        num_steps=iterate.num_steps,
        history=search.history + setting.constant,
        probabilities=None if probabilities is None else jnp.moveaxis(probabilities, 0, -1),
    )
    return solution, setting.violations | {"the energy is NaN for some labelling": invalid & ~explained}
