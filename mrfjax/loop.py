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

    With `progress`, the loop pauses a few times a second to report. A callback compiled into the program
    would keep it out of the compilation cache and deaf to Ctrl-C, so that serves only under a transformation.
    """
    if progress is None:
        return advance(carry, jnp.int32(max_steps))

    def report(step: Array, measure: Array) -> None:
        progress(int(step), max_steps, float(measure))

    def advance_and_report(carry: Carry) -> Carry:
        carry = advance(carry, peek(carry)[0] + 1)
        jax.debug.callback(report, *peek(carry)[:2])
        return carry

    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(carry)):
        return jax.lax.while_loop(lambda carry: peek(carry)[2] == Status.RUNNING, advance_and_report, carry)

    step, measure, status = jax.device_get(peek(carry))
    burst = 1
    while status == Status.RUNNING:
        start = time.monotonic()
        carry = advance(carry, jnp.int32(min(step + burst, max_steps)))
        step, measure, status = jax.device_get(peek(carry))
        report(step, measure)
        burst = 2 * burst if time.monotonic() - start < _SECONDS_PER_REPORT / 2 else max(1, burst // 2)
    return carry
