"""Steps 3 and 4 of section 2.4: relabel pixel after pixel, from the labels around it, until none changes."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax import loop
from mrfjax.grid import Offset, Shape, colouring, shift
from mrfjax.icpc.blocks import pixels_per_batch, reader
from mrfjax.icpc.cascade import Scene, Setting
from mrfjax.icpc.context import OUTSIDE, LabelContext, coded
from mrfjax.icpc.features import View
from mrfjax.icpc.filters import Maps, Reader
from mrfjax.icpc.model import Model, Stage
from mrfjax.icpc.sharing import on_each_device, shared
from mrfjax.loop import Progress, Status
from mrfjax.worklist import for_each

FLIPS_TO_OSCILLATE = 8
"""A pixel that has been relabelled this often is taken to flip forever."""


class _Pixels(eqx.Module):
    classes: Int[Array, " pixels"]
    probabilities: Float[Array, "classes pixels"]
    contexts: Int[Array, "neighbours pixels"]
    """The context in which each pixel was last classified."""


class _State(eqx.Module):
    pixels: _Pixels
    flips: Int[Array, " pixels"]
    num_relabelled: Int[Array, ""]
    step: Int[Array, ""]
    status: Int[Array, ""]


def iterate(
    model: Model,
    context: LabelContext,
    scene: Scene,
    initial: Maps,
    schedule: tuple[PRNGKeyArray | None, ArrayLike | None],
    max_steps: int,
    progress: Progress | None,
) -> tuple[Maps, Array, Array]:
    """The final probabilities, the status and the cycles run. `schedule` is the result of `schedule`."""
    view = Setting.of(model, 1, scene, None).view
    final = loop.run(
        lambda state, until: _advance(scene.mesh, model, context, view, schedule, max_steps, state, until),
        _start(context, initial, max_steps),
        lambda state: (state.step, state.num_relabelled, state.status),
        max_steps,
        progress,
    )
    return final.pixels.probabilities.reshape(initial.shape), final.status, final.step


def schedule(
    context: LabelContext, shape: Shape, key: PRNGKeyArray | None, order: ArrayLike | str | None
) -> tuple[PRNGKeyArray | None, Int[ArrayLike, "cycles pixels"] | None]:
    """When each pixel is visited: a key from which to draw the times, or else the times themselves."""
    if order is not None and not isinstance(order, str):
        return None, _visiting_times(order, math.prod(shape))
    name = LabelContext(context.radius, order or context.order).order
    if name == "raster":
        return None, np.zeros((1, math.prod(shape)), np.int32)
    if name == "colouring":
        pairs = [((0,) * len(shape), offset) for offset in context.offsets(len(shape))]
        return None, colouring(shape, pairs)[0].reshape(1, -1).astype(jnp.int32)
    if key is None:
        raise ValueError("the visiting order is random; pass a key, or an order of your own")
    return key, None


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
def _start(context: LabelContext, initial: Maps, max_steps: Array) -> _State:
    flat = initial.reshape(len(initial), -1)
    classes = jnp.where(jnp.isnan(flat[0]), OUTSIDE, flat.argmax(axis=0)).astype(jnp.int16)
    never = jnp.full((len(context.offsets(initial.ndim - 1)), len(classes)), OUTSIDE - 1, jnp.int16)
    status = jnp.where(max_steps > 0, Status.RUNNING, Status.MAX_STEPS).astype(jnp.int32)
    return _State(_Pixels(classes, flat, never), jnp.zeros(len(classes), jnp.int32), jnp.int32(0), jnp.int32(0), status)


@functools.partial(jax.jit, static_argnames="mesh")
def _advance(mesh: Mesh | None, *args: Any) -> _State:
    return on_each_device(mesh, functools.partial(_repeat, mesh), *args)


def _repeat(
    mesh: Mesh | None,
    model: Model,
    context: LabelContext,
    view: View,
    schedule: tuple[PRNGKeyArray, Array | None],
    max_steps: Array,
    state: _State,
    until: Array,
) -> _State:
    """Step 4: repeat the cycle until no pixel is relabelled, or only those that flip forever."""
    (key, times), shape = schedule, view.image.shape[1:]
    features = reader(model.recipe, view)

    def step(state: _State) -> _State:
        now = _random_times(key, math.prod(shape), state.step) if times is None else times[state.step % len(times)]
        pixels = _cycle(model.stages[1], features, context.offsets(len(shape)), state.pixels, now.reshape(shape), mesh)
        relabelled = pixels.classes != state.pixels.classes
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
        return _State(pixels, flips, relabelled.sum(dtype=jnp.int32), state.step + 1, status)

    return lax.while_loop(lambda state: (state.status == Status.RUNNING) & (state.step < until), step, state)


def _cycle(
    stage: Stage, features: Reader, offsets: tuple[Offset, ...], old: _Pixels, times: Array, mesh: Mesh | None
) -> _Pixels:
    """Step 3: visit every pixel once, with the result of visiting them one by one.

    A pixel sees the new classes of the neighbours visited before it, and the old classes of the others. All
    pixels are classified together on a guess at the new classes, and then again those whose context has
    changed, until none has. The first pixel of any chain of visits is right after one round and the second
    after two, so this ends, and at the sequential result.
    """

    def neighbours(values: Array) -> Array:
        return jnp.stack([shift(values.reshape(times.shape), offset, OUTSIDE).ravel() for offset in offsets])

    theirs, own = neighbours(times), times.reshape(1, -1)
    # Equal times go in raster order, in which half of a symmetric neighbourhood comes first.
    earlier = jnp.where(jnp.arange(len(theirs))[:, None] < len(theirs) // 2, theirs <= own, theirs < own)
    old_contexts = neighbours(old.classes)

    def look(now: _Pixels) -> tuple[_Pixels, Array]:
        contexts = jnp.where(earlier, neighbours(now.classes), old_contexts)
        stale = (contexts != now.contexts).any(axis=0) & (now.classes != OUTSIDE)
        return _Pixels(now.classes, now.probabilities, contexts), stale

    def reclassify(carry: tuple[_Pixels, Array]) -> tuple[_Pixels, Array]:
        now, stale = carry

        def classify(results: tuple[Array, Array], pixels: Array, valid: Array) -> tuple[Array, Array]:
            context = coded(now.contexts[:, pixels], len(now.probabilities))
            found = stage(jnp.concatenate([context, features(pixels)]), valid)
            places = jnp.where(valid, pixels, times.size)
            classes = results[0].at[places].set(found.argmax(axis=0).astype(jnp.int16), mode="drop")
            return classes, results[1].at[:, places].set(found, mode="drop")

        def renew(chosen: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
            return for_each(chosen, pixels_per_batch(times.size), classify, results)

        return look(_Pixels(*shared(renew, stale, (now.classes, now.probabilities), mesh), now.contexts))

    return lax.while_loop(lambda carry: carry[1].any(), reclassify, look(old))[0]
