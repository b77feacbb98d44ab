"""The paper's ICPC (section 2.4), step by step. `visits.py` has the fast way to run a cycle."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mrfjax.core import devices, loop
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.slabs import Slabs
from mrfjax.icpc.features.base import View
from mrfjax.icpc.features.context import LabelContext, coded
from mrfjax.icpc.features.filters import Maps
from mrfjax.icpc.iteration.blocks import reader
from mrfjax.icpc.iteration.orders import Schedule
from mrfjax.icpc.iteration.stages import Stages
from mrfjax.icpc.iteration.visits import Labelling, visit_all
from mrfjax.icpc.model import Model

FLIPS_TO_OSCILLATE = 8
"""A pixel relabelled this often is taken to flip forever. One that settles seldom changes more than twice."""


def iterate(
    stages: Stages, context: LabelContext, schedule: Schedule, max_steps: int, progress: Progress | None
) -> Iterate:
    """The state at the end holds the decisions without context and with it."""
    # Steps 1 and 2: construct x_i for every pixel, and set s_i = C(x_i).
    initial = stages.classify(0)
    # Steps 3 and 4: repeat cycles until no pixel is relabelled.
    blocks, view, _ = stages.inputs(1, None)
    cycles = functools.partial(_cycles, blocks.slabs, stages.model, context, view, schedule, max_steps)
    last = loop.run(cycles, _start(blocks.slabs, context, initial.maps, max_steps), max_steps, progress)
    final = initial._replace(maps=last.state[0].probabilities)
    return last._replace(state=(stages.decide(initial, final=False), stages.decide(final, final=True)))


@functools.partial(jax.jit, static_argnames="slabs")
def _start(slabs: Slabs, context: LabelContext, initial: Maps, max_steps: Array) -> Iterate:
    labelling = Labelling.first(initial, len(context.offsets(len(slabs.shape))), slabs)
    flips = devices.split(jnp.zeros(slabs.shape, jnp.int32), slabs.mesh)
    return Iterate.first((labelling, flips), jnp.where(max_steps > 0, Status.RUNNING, Status.MAX_STEPS))


@functools.partial(jax.jit, static_argnames="slabs")
def _cycles(
    slabs: Slabs,
    model: Model,
    context: LabelContext,
    view: View,
    schedule: Schedule,
    max_steps: Array,
    iterate: Iterate,
    until: Array,
) -> Iterate:
    def on_device(iterate: Iterate, image: Maps, times: Array | None) -> Iterate:
        features = reader(model.recipe, view.part(image, slabs.corner))

        def reclassify(pixels: Array, neighbours: Array, valid: Array) -> Array:
            # Step 3b: construct c_i from the labels around the pixel. 3c: combine it with x_i. 3d: apply C+.
            contexts = coded(neighbours, len(model.label_values))
            return model.stages[1](jnp.concatenate([contexts, features(pixels)]), valid)

        def cycle(state: tuple[Labelling, Array], index: Array) -> tuple[tuple[Labelling, Array], Array, Array]:
            # Step 3a: visit every pixel once, in some order.
            old, order = state[0], schedule._replace(times=times).at(index, slabs.window, slabs.corner)
            new = visit_all(reclassify, context.offsets(order.ndim), old, order, slabs)
            # Step 4: stop when no pixel was relabelled, or only those that flip forever.
            relabelled = new.classes != old.classes
            flips = state[1] + relabelled
            count, undecided = slabs.num_true(relabelled), slabs.num_true(relabelled & (flips < FLIPS_TO_OSCILLATE))
            status = jnp.select([count == 0, undecided == 0], [Status.CONVERGED, Status.OSCILLATING], Status.RUNNING)
            return (new, flips), count, status

        return loop.advance(cycle, iterate, until, max_steps)

    return slabs.update(on_device, iterate, view.image, schedule.times)
