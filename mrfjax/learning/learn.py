"""Learning an MRF's parameters from labelled images, with optax."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mrfjax.core import loop
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.settings import require_count
from mrfjax.core.summary import summary
from mrfjax.core.values import is_concrete
from mrfjax.energies.mrf import MRF
from mrfjax.learning.losses import pseudo_likelihood_loss

# Adam moves a parameter by about this much in a step, and weights of priors are of order one.
_LEARNING_RATE = 0.1


class Learned(eqx.Module):
    """What `learn` found.

    Attributes:
        parameters: In the structure that was given.
        history: The loss before each step; NaN after `num_steps`.
        status: `MAX_STEPS` after every step, or `INVALID` if a loss or gradient was not finite.
        num_steps: The steps taken.
    """

    parameters: PyTree
    history: Float[Array, " steps"]
    status: Int[Array, ""]
    num_steps: Int[Array, ""]

    @property
    def loss(self) -> Float[Array, ""]:
        """The loss before the last step."""
        return jnp.take_along_axis(self.history, self.num_steps[..., None] - 1, axis=-1)[..., 0]

    def __repr__(self) -> str:
        return summary(self, "status", "num_steps", "loss")


class _Program(NamedTuple):
    """What is compiled into the loop."""

    model: Callable[[Any, Any], MRF]
    loss: Callable[[MRF, Array], Array]
    optimizer: optax.GradientTransformation
    batch_size: int | None


class _State(NamedTuple):
    arrays: PyTree
    optimizer_state: optax.OptState
    history: Array


@with_progress_bar
def learn(
    model: Callable[[Any, Any], MRF],
    parameters: PyTree,
    images: PyTree,
    labels: ArrayLike,
    *,
    loss: Callable[[MRF, Array], Array] = pseudo_likelihood_loss,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 300,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    progress: Progress | None = None,
) -> Learned:
    """Minimise the mean of `loss(model(parameters, image), labels)` over a stack of examples.

    Args:
        model: Makes an example's `MRF`.
        parameters: Where to start. Its floats and arrays of floats are learned, and its other leaves kept.
        images: What `model` needs of each example: an array or a pytree of them, with a leading axis of examples.
        labels: `(examples, *grid)`, from 0 to K-1.
        loss: Such as `pseudo_likelihood_loss` or `mean_field_loss`.
        optimizer: By default Adam, with a learning rate that falls from 0.1 to 0.
        steps: How many updates to make.
        batch_size: How many examples each step draws, with `key`. By default it uses all.
        progress: True for a bar, or a function of the steps done, `steps` and the loss.

    Raises:
        ValueError: The first loss or gradient is not finite. Later, or under `jit`, the status is `INVALID`.
    """
    require_count("steps", steps)
    images, labels = jax.tree.map(jnp.asarray, images), jnp.asarray(labels)
    for array in jax.tree.leaves(images):
        if array.shape[:1] != labels.shape[:1]:
            raise ValueError(f"images of shape {array.shape} and labels of shape {labels.shape} differ in number")
    if batch_size is not None:
        require_count("batch_size", batch_size)
        if key is None:
            raise ValueError("batches are drawn at random: pass key=jax.random.key(seed)")

    parameters = jax.tree.map(lambda leaf: jnp.float32(leaf) if isinstance(leaf, float) else leaf, parameters)
    arrays, rest = eqx.partition(parameters, eqx.is_inexact_array)
    if not jax.tree.leaves(arrays):
        raise ValueError("the parameters hold no floats to learn; write 1.0, not 1")
    program = _Program(model, loss, optimizer or _adam(steps), batch_size)
    history = jnp.full(steps, jnp.nan, jnp.float32)
    first = Iterate.first(_State(arrays, program.optimizer.init(arrays), history))
    last = loop.run(functools.partial(_advance, program, rest, (images, labels), key), first, steps, progress)
    if is_concrete(last) and last.num_steps == 0:
        raise ValueError("the loss is not finite: look for NaN, and for labels that are out of range or forbidden")
    return Learned(eqx.combine(last.state.arrays, rest), last.state.history, last.status, last.num_steps)


@functools.cache
def _adam(steps: int) -> optax.GradientTransformation:
    """Cached, because a new optimiser would compile the loop again."""
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))


@eqx.filter_jit
def _advance(program: _Program, rest: PyTree, data: PyTree, key: Any, iterate: Iterate, until: Array) -> Iterate:
    def mean_loss(arrays: PyTree, images: PyTree, labels: Array) -> Array:
        parameters = eqx.combine(arrays, rest)
        return jax.vmap(lambda image, truth: program.loss(program.model(parameters, image), truth))(
            images, labels
        ).mean()

    def step(state: _State, index: Array) -> tuple[_State, Array, Array]:
        batch = data
        if program.batch_size is not None:
            chosen = jax.random.permutation(jax.random.fold_in(key, index), len(data[1]))[: program.batch_size]
            batch = jax.tree.map(lambda array: array[chosen], data)
        value, gradient = jax.value_and_grad(mean_loss)(state.arrays, *batch)
        updates, optimizer_state = program.optimizer.update(gradient, state.optimizer_state, state.arrays)
        moved = _State(optax.apply_updates(state.arrays, updates), optimizer_state, state.history.at[index].set(value))
        finite = jnp.isfinite(value + sum(jnp.sum(leaf) for leaf in jax.tree.leaves(gradient)))
        state = jax.tree.map(lambda new, old: jnp.where(finite, new, old), moved, state)
        return state, value, jnp.where(finite, Status.RUNNING, Status.INVALID)

    return loop.advance(step, iterate, until, len(iterate.state.history))
