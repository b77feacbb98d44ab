"""Control over what XLA fuses.

XLA's CPU back end recomputes a cheap-looking producer inside each of its consumers, and does not vectorise
a loop that has a `dynamic_slice` fused into it. Either makes our inner loops ten times slower or more.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Item = TypeVar("Item")
Output = TypeVar("Output")

_ITEMS_PER_LOOP = 6


def apart(function: Callable[..., Output], *args: Any) -> Output:
    """`function(*args)`, compiled apart: its inputs and outputs are real arrays, each computed once."""
    function = jax.jit(function)
    shapes = jax.eval_shape(function, *args)

    def never(*_: Any) -> Output:
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)

    def on_cpu(*args: Any) -> Output:
        # The CPU back end drops barriers before it fuses, but it never fuses across a branch.
        return lax.cond(lax.optimization_barrier(jnp.bool_(True)), function, never, *args)

    def elsewhere(*args: Any) -> Output:
        return lax.optimization_barrier(function(*args))

    return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)


def round_up(length: int) -> int:
    """A length that threads can share evenly. The CPU back end may not vectorise a loop over any other."""
    return length + -length % 192


def fold(add: Callable[[Output, Item], Output], items: Sequence[Item], total: Output) -> Output:
    """`functools.reduce`, compiled a few items at a time. A loop that holds dozens of shifts is not vectorised."""
    for start in range(0, len(items), _ITEMS_PER_LOOP):
        part = functools.partial(functools.reduce, add, items[start : start + _ITEMS_PER_LOOP])
        total = part(total) if start + _ITEMS_PER_LOOP >= len(items) else apart(part, total)
    return total
