"""Solvers on one case, with their repeats and numeric settings batched by `vmap`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from mrfjax import metrics
from mrfjax.core.loop import Status
from mrfjax.energies.mrf import MRF, Energy, Prior
from mrfjax.io.image import describe_shape
from mrfjax.solvers.base import Solver
from mrfjax.solvers.graph_cut.graph_cut import GraphCut
from mrfjax.solvers.solve import Solution, solve

from ..data.cases import Case
from ..run import Report, Run, log, on_host
from ..tables import Row, Section
from .history import history


class Entry(NamedTuple):
    """A solver under a name, with the settings that set it apart from others of that name.

    A baseline is left out where it cannot handle the energy. For any other entry that is an error.
    Entries of different series never share a batch, so neither counts towards the other's time.
    """

    name: str
    solver: Solver
    settings: Mapping[str, Any] = {}
    baseline: bool = False
    series: str = ""

    @property
    def title(self) -> str:
        return " ".join([self.name, *(f"{name}={value}" for name, value in self.settings.items())])


class Trial(NamedTuple):
    entry: Entry
    labels: np.ndarray
    row: dict[str, Any]
    history: Sequence[Row]
    """Empty, but for the first repeat."""


def baselines(run: Run) -> list[Entry]:
    """The run's baselines, but for one that its solver replaces."""
    return [Entry(name, solver, baseline=True) for name, solver in run.baselines.items() if name != run.solver_name]


def energy_of(run: Run, case: Case) -> Energy:
    # Inside `jit`, `solve` could no longer read a prior's structure from its values.
    if case.mrf is not None:
        return MRF(case.mrf.unary, *(prior.specialised() for prior in case.mrf.priors), mask=case.mrf.mask)
    if run.energy is None:
        raise ValueError("this study needs an energy, such as energy=potts")
    if isinstance(run.energy, Prior):
        return MRF(case.unary(), run.energy.specialised())
    return run.energy(case)


def run_trials(run: Run, case: Case, entries: Sequence[Entry], labels: Row) -> list[Trial]:
    """A trial for each entry and repeat. Each row starts with `labels`, and holds the best bound of any solver."""
    energy = energy_of(run, case)
    batches: dict[Any, list[tuple[Entry, int]]] = {}
    for entry in entries:
        repeats = range(run.repeats if entry.solver.stochastic else 1)
        batch = batches.setdefault((entry.name, entry.series, jax.tree.structure(entry.solver)), [])
        batch += [(entry, repeat) for repeat in repeats]

    solved = []
    for batch in batches.values():
        solvers, keys = [entry.solver for entry, _ in batch], [run.repeat_key(case, repeat) for _, repeat in batch]
        try:
            solutions, seconds = _solve_all(energy, solvers, keys, run.mesh)
        except ValueError as refusal:
            if not batch[0][0].baseline:
                raise
            log.warning("%s: leaving out the baseline %s: %s", case.name, batch[0][0].name, refusal)
            continue
        log.info("%s, %s: %s in %.2f s", case.name, describe_shape(energy.shape), batch[0][0].name, seconds)
        solved += [(*member, solution, seconds / len(batch)) for member, solution in zip(batch, solutions, strict=True)]

    bound = max((float(solution.lower_bound) for _, _, solution, _ in solved), default=-math.inf)
    trials = []
    for entry, repeat, solution, seconds in solved:
        error = math.nan if case.truth is None else float(metrics.error_rate(solution.labels, case.truth))
        names = {"case": case.name, **labels, "size": describe_shape(energy.shape), "solver": entry.name}
        names |= entry.settings
        row = {
            **names,
            "repeat": repeat,
            "energy": float(solution.energy),
            "lower_bound": bound,
            "gap_percent": 100 * (float(solution.energy) - bound) / abs(bound) if bound else math.nan,
            "error_percent": 100 * error,
            "steps": int(solution.num_steps),
            "status": Status(int(solution.status)).name.lower(),
            "seconds": seconds,
        }
        # Pauses would distort the time of a quick solve, so the steps are watched in a second run with the same key.
        steps = history(energy, entry.solver, run.repeat_key(case, 0), run.mesh) if run.history and not repeat else []
        trials.append(Trial(entry, np.asarray(solution.labels), row, [{**names, **step} for step in steps]))
    return trials


def report_of(trials: Sequence[Trial], sections: Sequence[Section], save_figure: Callable[[Path], None]) -> Report:
    steps = [step for trial in trials for step in trial.history]
    return Report([trial.row for trial in trials], sections, save_figure, steps)


def _solve_all(
    energy: Energy, solvers: Sequence[Solver], keys: Sequence[PRNGKeyArray], mesh: Mesh | None
) -> tuple[list[Solution], float]:
    """The solutions of solvers that differ only in traced numbers, and the seconds taken after compilation."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(solvers, keys, strict=True))
    compiled = _solve_stacked.lower(energy, *stacked, mesh).compile()
    if isinstance(solvers[0], GraphCut):
        # A process's first cut loads its kernel, which is compilation too.
        jax.block_until_ready(compiled(energy, *stacked))
    start = time.perf_counter()
    together = on_host(compiled(energy, *stacked), mesh)
    seconds = time.perf_counter() - start
    solutions = [jax.tree.map(lambda leaf, index=index: leaf[index], together) for index in range(len(keys))]
    for solver, key, solution in zip(solvers, keys, solutions, strict=True):
        if solution.status == Status.INVALID:
            # Outside `jit`, this raises an error that says what is wrong.
            solve(energy, solver, key=key)
    return solutions, seconds


def _stacked(energy: Energy, solvers: Solver, keys: PRNGKeyArray, mesh: Mesh | None) -> Solution:
    def one(pair: tuple[Solver, PRNGKeyArray]) -> Solution:
        return solve(energy, pair[0], key=pair[1], mesh=mesh)

    # Under `vmap` a conditional runs both its branches, which a batch of one need not pay for.
    return jax.vmap(one)((solvers, keys)) if len(keys) > 1 else jax.lax.map(one, (solvers, keys))


_solve_stacked = jax.jit(_stacked, static_argnames="mesh")
