"""The one loop. Solvers, EM, learning and ICPC give it a step; it owns the count, the status, progress and Ctrl-C."""

import enum
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from mrfjax.core import host, xla
from mrfjax.core.values import is_concrete

Progress = Callable[[int, int, float], None] | bool
"""True for a bar, or a function of the steps done, the most steps there can be, and a measure such as an energy."""

_SECONDS_PER_REPORT = 0.25


class Status(enum.IntEnum):
    """Why a loop ended. Results hold the code as an array: compare it with these members.

    `INVALID` is for values that would raise an error outside `jit`, such as a NaN cost.
    """

    RUNNING = 0
    CONVERGED = 1
    MAX_STEPS = 2
    OSCILLATING = 3
    INVALID = 4


class Iterate(NamedTuple):
    """Where a loop has got to. `measure` is what progress reports show, such as an energy."""

    state: Any
    measure: Float[Array, ""]
    num_steps: Int[Array, ""]
    status: Int[Array, ""]

    @staticmethod
    def first(state: Any, status: ArrayLike = Status.RUNNING) -> "Iterate":
        return Iterate(state, jnp.float32(jnp.nan), jnp.int32(0), jnp.asarray(status, jnp.int32))


def converged_if(flag: ArrayLike) -> Int[Array, ""]:
    return jnp.where(flag, Status.CONVERGED, Status.RUNNING)


def advance(
    step: Callable[[Any, Array], tuple[Any, ArrayLike, ArrayLike]],
    iterate: Iterate,
    until: ArrayLike,
    max_steps: ArrayLike,
) -> Iterate:
    """Repeat `step(state, index) -> (state, measure, status)` while it is `RUNNING`, up to step `until`.

    Call it under `jit`. A step that is `INVALID` does not count.
    """

    def running(carry: tuple[Array, Iterate]) -> Array:
        return xla.any_in_batch((carry[1].status == Status.RUNNING) & (carry[0] < jnp.minimum(until, max_steps)))

    def take_step(carry: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
        index, old = carry
        state, measure, status = step(old.state, host.checkpoint(index))
        status = jnp.asarray(status, jnp.int32)
        new = Iterate(state, jnp.asarray(measure, jnp.float32), index + (status != Status.INVALID), status)
        return index + 1, xla.if_running(old.status == Status.RUNNING, new, old)

    last = lax.while_loop(running, take_step, (iterate.num_steps, iterate))[1]
    spent = (last.status == Status.RUNNING) & (last.num_steps >= max_steps)
    return last._replace(status=jnp.where(spent, jnp.int32(Status.MAX_STEPS), last.status))


def run(
    advance: Callable[[Iterate, Array], Iterate], iterate: Iterate, max_steps: int, progress: Progress | None
) -> Iterate:
    """Run a loop to its end. `advance(iterate, until)` is a jitted call of this module's `advance`.

    Outside a transformation, the loop pauses a few times a second, to report and to hear Ctrl-C. A callback compiled
    into the program would keep it out of the compilation cache, so that serves only under a transformation.
    """

    def report(num_steps: Array, measure: Array) -> None:
        if callable(progress):
            progress(int(num_steps), max_steps, float(measure))

    def advance_and_report(iterate: Iterate) -> Iterate:
        iterate = advance(iterate, iterate.num_steps + 1)
        jax.debug.callback(report, iterate.num_steps, iterate.measure)
        return iterate

    # An iterate can start concrete and become traced, as under a `vmap` over keys alone.
    burst, start = 0, time.monotonic()
    while is_concrete(iterate):
        # Waiting raises if memory ran out, where fetching alone would hang.
        measure, num_steps, status = jax.device_get(jax.block_until_ready(iterate[1:]))
        if burst:
            report(num_steps, measure)
        if status != Status.RUNNING:
            return iterate
        # Several processes must pause at the same steps, whatever their clocks say.
        quick = time.monotonic() - start < _SECONDS_PER_REPORT / 2 and jax.process_count() == 1
        burst, start = max(1, 2 * burst if quick else burst // 2), time.monotonic()
        iterate = advance(iterate, jnp.int32(min(num_steps + burst, max_steps)))
    if progress is None:
        return advance(iterate, jnp.int32(max_steps))
    return lax.while_loop(lambda iterate: iterate.status == Status.RUNNING, advance_and_report, iterate)
