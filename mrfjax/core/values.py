"""Users' numbers and functions as pytree leaves of one type, so that equal shapes compile once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mrfjax.core.grid import Offset

# Resampling, or a slope in a 16-bit file, leaves zeros within this of 0, in a mask that reaches 1.
_DUST = 1e-4


def is_concrete(tree: Any) -> bool:
    """Whether the values can be read here, which they cannot under a JAX transformation."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def raise_if_any(violations: dict[str, Array]) -> None:
    """Raise the first message that applies, if the values can be read here."""
    if is_concrete(violations):
        for message, applies in jax.device_get(jax.block_until_ready(violations)).items():
            if applies:
                raise ValueError(message)


def as_float(value: Any) -> Array:
    """`value` as a float32 array, from any dtype, byte order or memory layout."""
    if not isinstance(value, jax.Array) and is_concrete(value):
        value = np.asarray(value, np.float32)
    # A constant stays readable inside `jit`, where it can still be checked and its structure used.
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value, jnp.float32)


def as_mask(mask: Any) -> Any:
    """The one rule for masks: a site is inside where the mask is not 0, NaN or rounding dust.

    NumPy input stays on the host.
    """
    values = mask if isinstance(mask, jax.Array) else np.asarray(mask)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values if values.dtype == bool else values != 0
    sizes: Any = abs(values)
    return sizes > _DUST * sizes.max(initial=0, where=sizes == sizes).clip(max=1)


def as_pytree(function: Callable) -> Callable:
    """A plain function becomes static. A callable pytree keeps its arrays traced."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def as_offsets(offsets: Sequence[Sequence[int]]) -> tuple[Offset, ...]:
    """Offsets as hashable tuples."""
    return tuple(tuple(int(step) for step in offset) for offset in offsets)
