"""Prediction: steps 1 to 4 of section 2.4."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax import loop
from mrfjax.grid import Shape
from mrfjax.icpc.context import OUTSIDE, context_offsets, neighbours, with_context
from mrfjax.icpc.features import as_image, grey_values, pixel_features
from mrfjax.icpc.model import Model
from mrfjax.icpc.worklist import for_each
from mrfjax.loop import Progress, Status

FLIPS_TO_OSCILLATE = 8
"""A pixel that has been relabelled this often is taken to flip forever."""

_BATCH = 1024


class Prediction(eqx.Module):
    """A segmentation, in the label values of the training set."""

    labels: Int[Array, "*grid"]
    initial_labels: Int[Array, "*grid"]
    """Plain pixel classification, without context."""
    status: Int[Array, ""]
    """CONVERGED, OSCILLATING or MAX_STEPS, from `Status`."""
    num_steps: Int[Array, ""]
    """The cycles run."""
    num_outside: Int[Array, ""]
    """The pixels that are NaN or infinite. They get the lowest label, and no other pixel sees them."""


class _State(eqx.Module):
    classes: Int[Array, "*grid"]
    contexts: Int[Array, "neighbours pixels"]
    """The context in which each pixel was last classified."""
    flips: Int[Array, "*grid"]
    num_relabelled: Int[Array, ""]
    step: Int[Array, ""]
    status: Int[Array, ""]


def predict(
    model: Model,
    image: ArrayLike,
    *,
    key: PRNGKeyArray | None = None,
    order: ArrayLike | None = None,
    max_steps: int = 100,
    progress: Progress | None = None,
) -> Prediction:
    """Segment an image. This is a pure function, which works under `jit` and `vmap`.

    Args:
        model: the result of `fit`.
        image: an image with as many dimensions as the training images, of any size.
        key: draws a new random visiting order for each cycle.
        order: replaces the random order. It lists each pixel's flat index once, in the order of the visits.
            The cycles take the rows of a 2-D array in turn, starting again after the last.
        max_steps: the most cycles to run.
        progress: called with the cycles done, `max_steps`, and the pixels that the last cycle relabelled.
    """
    image = as_image(image, "the image")
    if image.ndim != model.ndim:
        raise ValueError(
            f"the image has shape {image.shape}, but the model was trained on {model.ndim}-D images"
        )
    if max_steps < 0:
        raise ValueError(f"max_steps is {max_steps}; expected 0 or more")
    if key is None and order is None:
        raise ValueError("the visiting order is random; pass a key, or an order of your own")
    times = None if order is None else _visiting_times(order, image.size)
    features, initial = _start(model, grey_values(image, model.origin), max_steps)
    final = loop.run(
        lambda state, until: _advance(model, features, key, times, max_steps, state, until),
        initial,
        lambda state: (state.step, state.num_relabelled, state.status),
        max_steps,
        progress,
    )
    return _finish(model.label_values, initial, final)


def visiting_order(key: PRNGKeyArray, shape: Shape, step: int) -> Int[Array, " pixels"]:
    """The flat indices of the pixels, in the order in which `predict` visits them in cycle `step`, from 0."""
    return jnp.argsort(_random_times(key, math.prod(shape), step), stable=True)


def _random_times(key: PRNGKeyArray, num_pixels: int, step: ArrayLike) -> Int[Array, " pixels"]:
    """When each pixel is visited. Only comparisons between neighbours matter, so nothing is sorted."""
    return jax.random.bits(jax.random.fold_in(key, step), (num_pixels,), jnp.uint32).view(jnp.int32)


def _visiting_times(order: ArrayLike, num_pixels: int) -> Int[ArrayLike, "cycles pixels"]:
    xp = jnp if isinstance(order, jax.core.Tracer) else np
    rows = xp.atleast_2d(xp.asarray(order))
    if rows.shape[1:] != (num_pixels,) or not len(rows) or not jnp.issubdtype(rows.dtype, jnp.integer):
        raise ValueError(
            f"order holds {rows.dtype} in shape {np.shape(order)}; "
            f"expected integers in shape ({num_pixels},) or (cycles, {num_pixels})"
        )
    if xp is np and (np.sort(rows) != np.arange(num_pixels)).any():
        raise ValueError(f"order is no permutation; expected each index from 0 to {num_pixels - 1} once")
    return xp.argsort(rows).astype(jnp.int32)


@jax.jit
def _start(model: Model, grey: Float[Array, "*grid"], max_steps: Array) -> tuple[Array, _State]:
    """Steps 1 and 2: construct every x_i, and classify it without context."""
    features = pixel_features(model.recipe, grey)

    def classify(classes: Array, pixels: Array, valid: Array) -> Array:
        return classes.at[pixels].set(model.classifier(features[pixels], valid).astype(jnp.int32))

    classes = for_each(jnp.isfinite(grey).ravel(), _BATCH, classify, jnp.full(grey.size, OUTSIDE, jnp.int32))
    classes = classes.reshape(grey.shape)
    never = jnp.full((len(context_offsets(model.recipe, grey.ndim)), grey.size), OUTSIDE - 1, jnp.int32)
    status = jnp.where(max_steps > 0, Status.RUNNING, Status.MAX_STEPS).astype(jnp.int32)
    return features, _State(classes, never, jnp.zeros_like(classes), jnp.int32(0), jnp.int32(0), status)


@jax.jit
def _advance(
    model: Model,
    features: Array,
    key: PRNGKeyArray,
    times: Array | None,
    max_steps: Array,
    state: _State,
    until: Array,
) -> _State:
    """Step 4: repeat the cycle until no pixel is relabelled, or only those that flip forever."""

    def step(state: _State) -> _State:
        now = (
            _random_times(key, len(features), state.step) if times is None else times[state.step % len(times)]
        )
        classes, contexts = _cycle(model, features, state.classes, state.contexts, now)
        relabelled = classes != state.classes
        flips = state.flips + relabelled
        status = jnp.select(
            [
                ~relabelled.any(),
                jnp.all(flips >= FLIPS_TO_OSCILLATE, where=relabelled),
                state.step + 1 >= max_steps,
            ],
            [Status.CONVERGED, Status.OSCILLATING, Status.MAX_STEPS],
            Status.RUNNING,
        ).astype(jnp.int32)
        return _State(classes, contexts, flips, relabelled.sum(dtype=jnp.int32), state.step + 1, status)

    return lax.while_loop(lambda state: (state.status == Status.RUNNING) & (state.step < until), step, state)


def _cycle(model: Model, features: Array, old: Array, contexts: Array, times: Array) -> tuple[Array, Array]:
    """Step 3: visit every pixel once, with the result of visiting them one by one.

    A pixel sees the new classes of the neighbours visited before it, and the old classes of the others. All
    pixels are classified together on a guess at the new classes, and then again those whose context has
    changed, until none has. The first pixel of any chain of visits is right after one round and the second
    after two, so this ends, and at the sequential result.
    """
    recipe, num_classes = model.recipe, len(model.label_values)
    theirs = neighbours(recipe, times.reshape(old.shape))
    # Equal times go in raster order, in which half of a symmetric neighbourhood comes first.
    first_half = jnp.arange(len(theirs))[:, None] < len(theirs) // 2
    earlier = jnp.where(first_half, theirs <= times[None], theirs < times[None])
    old_contexts = neighbours(recipe, old)

    def look(classes: Array, before: Array) -> tuple[Array, Array, Array]:
        contexts = jnp.where(earlier, neighbours(recipe, classes.reshape(old.shape)), old_contexts)
        return classes, contexts, (contexts != before).any(axis=0) & (classes != OUTSIDE)

    def reclassify(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        classes, contexts, stale = carry

        def classify(classes: Array, pixels: Array, valid: Array) -> Array:
            vectors = with_context(contexts[:, pixels], features[pixels], num_classes)
            return classes.at[pixels].set(model.contextual_classifier(vectors, valid).astype(jnp.int32))

        return look(for_each(stale, _BATCH, classify, classes), contexts)

    new, contexts, _ = lax.while_loop(lambda carry: carry[2].any(), reclassify, look(old.ravel(), contexts))
    return new.reshape(old.shape), contexts


@jax.jit
def _finish(label_values: Array, initial: _State, final: _State) -> Prediction:
    labels, initial_labels = (label_values[jnp.maximum(state.classes, 0)] for state in (final, initial))
    return Prediction(labels, initial_labels, final.status, final.step, jnp.sum(final.classes == OUTSIDE))
