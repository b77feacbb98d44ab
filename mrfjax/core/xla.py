"""Every workaround for XLA, each with its reason, and every choice that depends on the back end.

The CPU back end recomputes a cheap-looking producer inside each of its consumers, and does not vectorise a loop that
has a `dynamic_slice` fused into it. Either makes our inner loops ten times slower or more. Code elsewhere keeps to
three more rules for it: slice a computation's inputs, not its result; unroll reductions over a few labels, as
`energies/labelwise.py` does; and keep the last axis longer than 16. Each distinct kernel takes about 15 ms to compile.

`vmap` gives each member of a batch its own copy of a `while_loop`'s counter. Branches on that counter then run both
ways, and inner loops select between whole arrays in every iteration. `any_in_batch` and `if_running` keep it shared.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int

Item = TypeVar("Item")
Output = TypeVar("Output")

# With more shifts than this in one loop, LLVM gives up on vectorising it.
_ITEMS_PER_LOOP = 6
# An accelerator has about this many times a CPU's lanes to fill.
_ACCELERATOR_FACTOR = 64
# From this many unary costs on, a solver's arrays fill a core's cache.
_COSTS_IN_CACHE = 2**16
# From this many on, a solver's `init` is a program of its own, whose memory is freed before the steps take theirs.
_COSTS_TO_FREE = 2**24
# A multiple of this fills the vectors of any device.
_LANES = 64
# Rows that each combine all inputs cost their number squared. Up to here, that takes less time than the reading.
_ROWS_PER_THREAD = 8
# A wait for the host takes about as long as launching this many small kernels.
_STEPS_PER_WAIT = 8


def _is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def unfused(function: Callable[..., Output], *args: Any) -> Output:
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


def unfused_on_cpu(function: Callable[..., Output], *args: Any) -> Output:
    """`unfused`, for a result that an accelerator computes again sooner than it writes and reads it."""
    return unfused(function, *args) if _is_cpu() else function(*args)


def stored(labels: Int[Array, "*grid S"], num_labels: int) -> Int[Array, "*grid S"]:
    """`labels` from `unfused_on_cpu`, for a kernel that reads each several times. `S` is a number of `lanes`.

    An accelerator keeps a few labels several to a byte, and so in its cache. Drawing them for each reader costs more.
    """
    bits = next((bits for bits in (1, 2, 4) if num_labels <= 2**bits), None)
    if _is_cpu() or bits is None:
        return labels
    # A byte's labels come from one run of lanes, and so from one device.
    groups = labels.reshape(*labels.shape[:-1], -1, 8 // bits, _LANES * bits // 8)
    places = bits * lax.broadcasted_iota(labels.dtype, groups.shape, labels.ndim)
    packed = lax.optimization_barrier(jnp.sum(groups << places, -2, labels.dtype, keepdims=True))
    return ((packed >> places) & (2**bits - 1)).reshape(labels.shape)


def tally(labels: Int[Array, "*grid S"], counted: Bool[Array, " S"], num_labels: int) -> Float[Array, "K *grid"]:
    """How often each label comes up along the last axis, at the places that are `counted`.

    A CPU sums fastest in a matrix product, whose factors an accelerator would have to write out.
    """
    each_label, weights = jnp.arange(num_labels, dtype=labels.dtype), counted.astype(jnp.float32)
    if _is_cpu():
        return lax.map(lambda label: unfused(lambda: (labels == label).astype(jnp.float32)) @ weights, each_label)
    weights = jnp.broadcast_to(weights, labels.shape)
    return jax.vmap(lambda label: jnp.where(labels == label, weights, 0).sum(-1))(each_label)


def round_up(length: int) -> int:
    """A length that threads can share evenly. The CPU back end may not vectorise a loop over any other."""
    return length + -length % 192


def fold(add: Callable[[Output, Item], Output], items: Sequence[Item], total: Output) -> Output:
    """`functools.reduce`, compiled a few items at a time. A loop that holds dozens of shifts is not vectorised."""
    for start in range(0, len(items), _ITEMS_PER_LOOP):
        part = functools.partial(functools.reduce, add, items[start : start + _ITEMS_PER_LOOP])
        total = part(total) if start + _ITEMS_PER_LOOP >= len(items) else unfused(part, total)
    return total


def stacks_in_one_pass(num_rows: int) -> bool:
    """Whether to compute so many rows from the same inputs as one `stack`.

    On an accelerator, a thread then makes a whole column, and reads its inputs once. A CPU does not vectorise that.
    """
    return not _is_cpu() and num_rows <= _ROWS_PER_THREAD


def batch_size(on_cpu: int) -> int:
    """A batch that stays in a CPU's cache, or one that is large enough to fill an accelerator."""
    return on_cpu if _is_cpu() else on_cpu * _ACCELERATOR_FACTOR


def lanes(values_on_cpu: int, values_each: int, most: int) -> int:
    """How many items of `values_each` to take at once: about a batch, or `most`, in a number that fills vectors."""
    return _LANES * max(1, min(batch_size(values_on_cpu) // values_each, most) // _LANES)


def skippable(needed: Bool[Array, ""], work: Callable[[Output], Output], carry: Output) -> Output:
    """`work(carry)`, which changes nothing unless it is `needed`, as it mostly is.

    Only a CPU skips it. An accelerator would have to wait for the host each time.
    """
    if not _is_cpu():
        return work(carry)
    return lax.cond(any_in_batch(needed), work, lambda carry: carry, carry)


def between_tests(step: Callable[[Output], Output]) -> Callable[[Output], Output]:
    """A loop's body from a quick `step` that does no harm after the end. An accelerator takes several for each wait."""
    if _is_cpu():
        return step
    return lambda carry: lax.fori_loop(0, _STEPS_PER_WAIT, lambda _, carry: step(carry), carry, unroll=True)


def runs_as_one_program(num_costs: int) -> bool:
    """Whether a solve should never pause. That is quickest, but only a CPU hears Ctrl-C inside a program."""
    return _is_cpu() and num_costs < _COSTS_TO_FREE


def takes_batch_in_turn(num_costs: int) -> bool:
    """Whether a batch of such problems is solved sooner one by one, which keeps each in a lone CPU's cache."""
    return _is_cpu() and jax.device_count() == 1 and num_costs >= _COSTS_IN_CACHE


def by_back_end(on_cpu: Callable[..., Output], elsewhere: Callable[..., Output], *args: Any) -> Output:
    """`on_cpu(*args)`, which calls the host, or its twin for other devices.

    Under `vmap`, a lone CPU takes the members in turn. Several use the twin, or they would have to gather the batch.
    """

    @custom_vmap
    def choose(*args: Any) -> Output:
        return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)

    @choose.def_vmap
    def each_member(size: int, batched: Any, *args: Any) -> tuple[Output, Any]:
        args = jax.tree.map(lambda x, has: x if has else jnp.broadcast_to(x, (size, *x.shape)), list(args), batched)
        together = jax.vmap(elsewhere)
        in_turn = together if jax.device_count() > 1 else lambda *args: lax.map(lambda row: choose(*row), args)
        outputs = lax.platform_dependent(*args, cpu=in_turn, default=together)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return choose(*args)


@custom_vmap
def any_in_batch(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """`flag`. Under `vmap`, whether it holds for any member."""
    return flag


@any_in_batch.def_vmap
def _any_member(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any()), False


@custom_vmap
def if_running(running: Bool[Array, ""], new: Any, old: Any) -> Any:
    """`new`, in a loop that goes on while `any_in_batch(running)`. Under `vmap`, members that have ended keep `old`."""
    return new


@if_running.def_vmap
def _each_member(size: int, batched: Any, running: Array, new: Any, old: Any) -> tuple[Any, Any]:
    def choose(running: Array, new: Any, old: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(running, new, old), new, old)

    axes = jax.tree.map(lambda flag: 0 if flag else None, batched)
    return jax.vmap(choose, tuple(axes))(running, new, old), jax.tree.map(lambda _: True, new)
