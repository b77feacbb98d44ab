"""Steps 3 and 4 of section 2.4: relabel pixel after pixel, from the labels around it, until none changes."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from mrfjax.core import devices, loop
from mrfjax.core.grid import Offset, shift
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.slabs import Slabs
from mrfjax.core.worklist import for_each
from mrfjax.energies.labelwise import likeliest
from mrfjax.icpc.blocks import pixels_per_batch, reader
from mrfjax.icpc.cascade import Scene, Setting
from mrfjax.icpc.context import OUTSIDE, LabelContext, coded
from mrfjax.icpc.features import View
from mrfjax.icpc.filters import Maps, Reader
from mrfjax.icpc.model import Model, Stage
from mrfjax.icpc.orders import Schedule

FLIPS_TO_OSCILLATE = 8
"""A pixel that has been relabelled this often is taken to flip forever."""


class _Pixels(eqx.Module):
    classes: Int[Array, "*grid"]
    probabilities: Float[Array, "classes *grid"]
    contexts: Int[Array, "neighbours *grid"]
    """The context in which each pixel was last classified."""


class _State(eqx.Module):
    pixels: _Pixels
    flips: Int[Array, "*grid"]


def iterate(
    model: Model,
    context: LabelContext,
    scene: Scene,
    initial: Maps,
    schedule: Schedule,
    max_steps: int,
    progress: Progress | None,
) -> tuple[Maps, Array, Array]:
    """The final probabilities, the status and the cycles run."""
    blocks, view, *_ = Setting.of(model, 1, scene, None)
    final = loop.run(
        functools.partial(_advance, blocks.slabs, model, context, view, schedule, max_steps),
        _start(blocks.slabs, context, initial, max_steps),
        max_steps,
        progress,
    )
    return final.state.pixels.probabilities, final.status, final.num_steps


@functools.partial(jax.jit, static_argnames="slabs")
def _start(slabs: Slabs, context: LabelContext, initial: Maps, max_steps: Array) -> Iterate:
    classes = jnp.where(jnp.isnan(initial[0]), OUTSIDE, likeliest(initial).astype(jnp.int16))
    never = jnp.full((len(context.offsets(classes.ndim)), *classes.shape), OUTSIDE - 1, jnp.int16)
    pixels = _Pixels(classes, initial, devices.split(never, slabs.mesh, 1))
    status = jnp.where(max_steps > 0, Status.RUNNING, Status.MAX_STEPS).astype(jnp.int32)
    flips = devices.split(jnp.zeros(classes.shape, jnp.int32), slabs.mesh)
    return Iterate.first(_State(pixels, flips), status)


@functools.partial(jax.jit, static_argnames="slabs")
def _advance(
    slabs: Slabs,
    model: Model,
    context: LabelContext,
    view: View,
    schedule: Schedule,
    max_steps: Array,
    iterate: Iterate,
    until: Array,
) -> Iterate:
    """Step 4: repeat the cycle until no pixel is relabelled, or only those that flip forever."""

    def repeat(iterate: Iterate, image: Maps, times: Array | None) -> Iterate:
        features = reader(model.recipe, view.part(image, slabs.corner))

        def step(state: _State, index: Array) -> tuple[_State, Array, Array]:
            now = schedule._replace(times=times).at(index, slabs.window, slabs.corner)
            pixels = _cycle(model.stages[1], features, context.offsets(now.ndim), state.pixels, now, slabs)
            relabelled = pixels.classes != state.pixels.classes
            flips = state.flips + relabelled
            count, undecided = slabs.num_true(relabelled), slabs.num_true(relabelled & (flips < FLIPS_TO_OSCILLATE))
            status = jnp.select([count == 0, undecided == 0], [Status.CONVERGED, Status.OSCILLATING], Status.RUNNING)
            return _State(pixels, flips), count, status

        return loop.advance(step, iterate, until, max_steps)

    return slabs.update(repeat, iterate, view.image, schedule.times)


def _cycle(
    stage: Stage, features: Reader, offsets: tuple[Offset, ...], old: _Pixels, times: Array, slabs: Slabs
) -> _Pixels:
    """Step 3: visit every pixel once, with the result of visiting them one by one.

    A pixel sees the new classes of the neighbours visited before it, and the old classes of the others. All
    pixels are classified together on a guess at the new classes, and then again those whose context has
    changed, until none has. The first pixel of any chain of visits is right after one round and the second
    after two, so this ends, and at the sequential result.
    """

    def neighbours(values: Array) -> Array:
        return jnp.stack([shift(values, offset, OUTSIDE) for offset in offsets])

    # Equal times go in raster order, in which half of a symmetric neighbourhood comes first.
    before, after = jnp.split(neighbours(times), 2)
    earlier = jnp.concatenate([before <= times[None], after < times[None]])
    old_contexts = neighbours(old.classes)

    def look(now: _Pixels) -> tuple[_Pixels, Array, Array]:
        contexts = jnp.where(earlier, neighbours(now.classes), old_contexts)
        stale = (contexts != now.contexts).any(axis=0) & (now.classes != OUTSIDE) & slabs.own
        return _Pixels(now.classes, now.probabilities, contexts), stale, slabs.num_true(stale)

    def reclassify(carry: tuple[_Pixels, Array, Array]) -> tuple[_Pixels, Array, Array]:
        now, stale, _ = carry

        def classify(results: tuple[Array, Array], pixels: Array, valid: Array) -> tuple[Array, Array]:
            context = coded(now.contexts.reshape(len(offsets), -1)[:, pixels], len(now.probabilities))
            found = stage(jnp.concatenate([context, features(pixels)]), valid)
            places = jnp.where(valid, pixels, times.size)
            classes = results[0].at[places].set(likeliest(found).astype(jnp.int16), mode="drop")
            return classes, results[1].at[:, places].set(found, mode="drop")

        flat = now.classes.ravel(), now.probabilities.reshape(-1, times.size)
        classes, probabilities = for_each(stale.ravel(), pixels_per_batch(times.size), classify, flat)
        # The rows around a device's own come from the devices that have just relabelled them.
        classes = slabs.widened(slabs.narrowed(classes.reshape(times.shape)))
        return look(_Pixels(classes, probabilities.reshape(now.probabilities.shape), now.contexts))

    return lax.while_loop(lambda carry: carry[2] > 0, reclassify, look(old))[0]
