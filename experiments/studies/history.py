"""The course of a solve, step by step."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray
from scipy.special import entr

from mrfjax.core.loop import Status
from mrfjax.energies.mrf import Energy
from mrfjax.solvers.base import Solver
from mrfjax.solvers.cross_entropy.cross_entropy import CrossEntropy
from mrfjax.solvers.solve import Stepwise

from ..run import on_host
from ..tables import Row

# Calls that take no step. The first ones compile, and the quickest shows what a pause costs.
_IDLE_CALLS = 8


def history(energy: Energy, solver: Solver, key: PRNGKeyArray, mesh: Mesh | None) -> Iterator[Row]:
    """A row for each step. Its seconds count the solver's start, but neither compiling nor the pauses."""
    start, pause = functools.partial(Stepwise.start, energy, solver, key, mesh), math.inf
    course = start()
    for _ in range(_IDLE_CALLS):
        course, taken = _timed(course.until, 0)
        pause = min(pause, taken)
    course, seconds = _timed(start)
    mask = getattr(energy, "mask", None)
    inside = ... if mask is None else np.asarray(mask)
    for step in itertools.count(1):
        course, taken = _timed(course.until, step)
        seconds += max(taken - pause, 0)
        best = on_host(course.solution(), mesh)
        nats = math.nan if best.probabilities is None else entr(best.probabilities).sum(-1)[inside].mean()
        yield {
            "step": step,
            "energy": float(best.energy),
            "lower_bound": float(best.lower_bound),
            "seconds": seconds,
            "level": float(best.history[step - 1]) if isinstance(solver, CrossEntropy) else math.nan,
            "entropy": float(nats) / math.log(2),
        }
        if best.status != Status.RUNNING:
            return


def _timed(function: Callable[..., Stepwise], *arguments: int) -> tuple[Stepwise, float]:
    start = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - start
