"""Loops whose step count stays one number under `vmap`.

`vmap` gives each member of a batch its own copy of a `while_loop`'s counter. Branches on that counter then run both
ways, and inner loops select between whole arrays in every iteration. With these, a batch marches together instead.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool


@custom_vmap
def anywhere(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """`flag`. Under `vmap`, whether it holds for any member."""
    return flag


@anywhere.def_vmap
def _any_member(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return anywhere(flags.any()), False


@custom_vmap
def if_running(running: Bool[Array, ""], new: Any, old: Any) -> Any:
    """`new`, in a loop that goes on while `anywhere(running)`. Under `vmap`, members that have ended keep `old`."""
    return new


@if_running.def_vmap
def _each_member(size: int, batched: Any, running: Array, new: Any, old: Any) -> tuple[Any, Any]:
    def choose(running: Array, new: Any, old: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(running, new, old), new, old)

    axes = jax.tree.map(lambda flag: 0 if flag else None, batched)
    return jax.vmap(choose, tuple(axes))(running, new, old), jax.tree.map(lambda _: True, new)
