"""Compiled loops that say how they ended and can report on the way."""

import enum
import time
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Carry = TypeVar("Carry")

Progress = Callable[[int, int, float], None]
"""Called with the steps done, the most steps there can be, and the loop's own measure, such as an energy."""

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


def run(
    advance: Callable[[Carry, Array], Carry],
    carry: Carry,
    peek: Callable[[Carry], tuple[Array, Array, Array]],
    max_steps: int,
    progress: Progress | None,
) -> Carry:
    """Run a compiled loop to its end.

    `advance(carry, until)` is a jitted loop that returns at step `until`, or sooner if the status changes.
    `peek(carry)` gives the step, the measure and the status.

    Outside a transformation, the loop pauses a few times a second, to report and to hear Ctrl-C. A callback compiled
    into the program would keep it out of the compilation cache, so that serves only under a transformation.
    """

    def report(step: Array, measure: Array) -> None:
        if progress is not None:
            progress(int(step), max_steps, float(measure))

    def advance_and_report(carry: Carry) -> Carry:
        carry = advance(carry, peek(carry)[0] + 1)
        jax.debug.callback(report, *peek(carry)[:2])
        return carry

    # A carry can start concrete and become traced, as under a `vmap` over keys alone.
    burst, start = 0, time.monotonic()
    while not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(carry)):
        # Waiting raises if memory ran out, where fetching alone would hang.
        step, measure, status = jax.device_get(jax.block_until_ready(peek(carry)))
        if burst:
            report(step, measure)
        if status != Status.RUNNING:
            return carry
        # Several processes must pause at the same steps, whatever their clocks say.
        quick = time.monotonic() - start < _SECONDS_PER_REPORT / 2 and jax.process_count() == 1
        burst, start = max(1, 2 * burst if quick else burst // 2), time.monotonic()
        carry = advance(carry, jnp.int32(min(step + burst, max_steps)))
    if progress is None:
        return advance(carry, jnp.int32(max_steps))
    return jax.lax.while_loop(lambda carry: peek(carry)[2] == Status.RUNNING, advance_and_report, carry)
