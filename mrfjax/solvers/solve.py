"""`solve`: the one loop that runs every solver."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core import devices, loop
from mrfjax.core.ambient import outside_ambient_mesh
from mrfjax.core.grid import Shape
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.values import is_concrete, raise_if_any
from mrfjax.energies.graph import Edges, FactorGraph
from mrfjax.energies.labelwise import label_dtype
from mrfjax.energies.mrf import MRF, BlackBox, Energy, Opaque, invalid_values
from mrfjax.energies.pairwise import PairPrior, Structured
from mrfjax.solvers.base import Scope, Solver, require_solver
from mrfjax.solvers.choice import best_solver, require_scope

_COSTS_IN_CACHE = 2**16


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


@outside_ambient_mesh
def solve(
    energy: Energy,
    solver: Solver | None = None,
    *,
    key: Array | None = None,
    progress: Progress | None = None,
    mesh: Mesh | None = None,
) -> Solution:
    """Minimise an energy. This is a pure function, which runs under `jit` and `vmap`.

    Args:
        energy: An `MRF` or a `BlackBox`.
        solver: By default, the best one for this kind of energy.
        key: Required by a stochastic solver that you name. If `solve` chooses, it uses `jax.random.key(0)`.
        progress: Called a few times a second with the steps done, `max_steps` and the best energy.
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

    if solver is not None or isinstance(energy, BlackBox):
        size, mask = math.prod(energy.shape), getattr(energy, "mask", None)
        num_sites = np.count_nonzero(mask) if mask is not None and is_concrete(mask) and mesh is None else size
        (solver or best_solver(Scope.ANY, energy.num_labels)).announce(int(num_sites), size)

    mesh = devices.in_a_row(mesh)
    if mesh is not None and isinstance(energy, MRF) and (solver is None or solver.splits_grid):
        energy = jax.tree.map(functools.partial(_handed_out, mesh=mesh, shape=energy.shape), energy)

    # One program is quickest, but deaf to Ctrl-C, which the long runs of the sampling solvers must hear.
    samples = solver.stochastic if solver is not None else isinstance(energy, BlackBox)
    pauses = progress is not None or (samples and mesh is None and is_concrete((energy, solver, key)))
    run = functools.partial(_run, progress=progress) if pauses else _run_compiled
    if not pauses and mesh is None and not is_concrete((energy, solver, key)) and _fills_the_cache(energy):
        run = _run_in_turn
    solution, violations = run(energy, solver, key, mesh)
    raise_if_any(violations)
    return solution


def _fills_the_cache(energy: Energy) -> bool:
    """Whether a batch is solved sooner one by one. Larger cliques never are: their functions may hide a batch."""
    pairs = isinstance(energy, MRF) and all(isinstance(prior, PairPrior | Structured) for prior in energy.priors)
    alone = jax.default_backend() == "cpu" and jax.device_count() == 1
    return pairs and alone and math.prod(energy.shape) * energy.num_labels >= _COSTS_IN_CACHE


def _handed_out(array: Array, mesh: Mesh, shape: Shape) -> Array:
    over_the_grid = jnp.shape(array)[:1] == shape[:1] and jnp.ndim(array) >= len(shape)
    return devices.handed_out(array, mesh) if over_the_grid else array


def _run(
    energy: Energy, solver: Solver | None, key: Array | None, mesh: Mesh | None, progress: Progress | None = None
) -> tuple[Solution, dict[str, Array]]:
    setting, iterate = _start(energy, solver, key, mesh)
    iterate = loop.run(functools.partial(_advance, setting), iterate, setting.solver.max_steps, progress)
    return _finish(setting, iterate), setting.violations


_run_compiled = jax.jit(_run, static_argnames="mesh")
_run_in_turn = jax.jit(sequential_vmap(_run_compiled))


@functools.partial(jax.jit, static_argnames="mesh")
def _start(energy: Energy, solver: Solver | None, key: Array | None, mesh: Mesh | None) -> tuple[_Setting, Iterate]:
    problem: FactorGraph | Opaque
    if isinstance(energy, MRF):
        problem, constant = energy.graph(mesh if solver is None or solver.splits_grid else None)
        problem = dataclasses.replace(problem, mesh=mesh)
        scope = Scope.PAIRWISE if all(isinstance(f, Edges) for f in problem.factors) else Scope.LOCAL
        violations = invalid_values(problem, constant)
    else:
        problem, constant, scope, violations = Opaque(energy, mesh), jnp.float32(0), Scope.ANY, {}
    solver = best_solver(scope, problem.num_labels) if solver is None else solver
    require_scope(solver, scope)
    violations |= solver.violations(problem)
    invalid = functools.reduce(jnp.logical_or, violations.values(), jnp.bool_(False))

    first_key, key = jax.random.split(jax.random.key(0) if key is None else key)
    search = _Search(
        state=solver.init(problem, first_key),
        labels=jnp.zeros(problem.shape, label_dtype(problem.num_labels)),
        energy=jnp.where(invalid, jnp.nan, jnp.inf).astype(jnp.float32),
        history=jnp.full(solver.max_steps, jnp.nan, jnp.float32),
    )
    first = Iterate.first(search, jnp.where(invalid, Status.INVALID, Status.RUNNING))
    return _Setting(solver, problem, constant, key, violations), first


@jax.jit
def _advance(setting: _Setting, iterate: Iterate, until: Array) -> Iterate:
    def step(search: _Search, index: Array) -> tuple[_Search, Array, Array]:
        outcome = setting.solver.step(setting.problem, search.state, jax.random.fold_in(setting.key, index), index)
        better = outcome.energy <= search.energy
        search = _Search(
            state=outcome.state,
            labels=jnp.where(better, outcome.labels, search.labels),
            energy=jnp.where(better, outcome.energy, search.energy),
            history=search.history.at[index].set(outcome.energy if outcome.level is None else outcome.level),
        )
        return search, search.energy + setting.constant, loop.converged_if(outcome.converged)

    return loop.advance(step, iterate, until, setting.solver.max_steps)


@jax.jit
def _finish(setting: _Setting, iterate: Iterate) -> Solution:
    search = iterate.state
    probabilities, lower_bound = setting.solver.findings(setting.problem, search.state)
    return Solution(
        labels=search.labels.astype(jnp.int32),
        energy=search.energy + setting.constant,
        # A tight bound can exceed the energy by rounding.
        lower_bound=jnp.minimum(lower_bound, search.energy) + setting.constant,
        status=iterate.status,
        num_steps=iterate.num_steps,
        history=search.history + setting.constant,
        probabilities=None if probabilities is None else jnp.moveaxis(probabilities, 0, -1),
    )
