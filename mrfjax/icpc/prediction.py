"""Prediction: steps 1 to 4 of section 2.4."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.core import devices, grid
from mrfjax.core.loop import Progress, Status
from mrfjax.core.settings import as_spacing, require_count
from mrfjax.energies.labelwise import likeliest
from mrfjax.icpc import cycles
from mrfjax.icpc.cascade import Scene, estimates
from mrfjax.icpc.context import LabelContext
from mrfjax.icpc.filters import Maps
from mrfjax.icpc.model import Model, channels_first
from mrfjax.icpc.orders import Schedule


class Prediction(eqx.Module):
    """A segmentation, in the label values of the training set."""

    labels: Int[Array, "*grid"]
    initial_labels: Int[Array, "*grid"]
    """Plain pixel classification, without context."""
    probabilities: Float[Array, "*grid classes"]
    """In the order of the model's `label_values`."""
    status: Int[Array, ""]
    """CONVERGED, OSCILLATING or MAX_STEPS, from `Status`. Wide context has converged once every round has run."""
    num_steps: Int[Array, ""]
    """The cycles or rounds run."""
    num_outside: Int[Array, ""]
    """The pixels that are NaN or infinite. They get the lowest label, and no other pixel sees them."""


def predict(
    model: Model,
    image: ArrayLike,
    *,
    key: PRNGKeyArray | None = None,
    spacing: Sequence[float] | None = None,
    order: ArrayLike | str | None = None,
    max_steps: int = 100,
    block_size: int | None = None,
    canvas: Sequence[int] | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Prediction:
    """Segment an image. This is a pure function, which works under `jit` and `vmap`.

    Args:
        model: the result of `fit`.
        image: an image with the dimensions and channels of the training images, of any size.
        key: draws a new visiting order for each cycle, if that is random.
        spacing: the distance between neighbours along each axis; by default that of the training images.
        order: replaces the recipe's visiting order. It is a name, or it lists each pixel's flat index once,
            in the order of the visits. The cycles take the rows of a 2-D array in turn, over and over.
        max_steps: the most cycles or rounds to run.
        block_size: the longest side of the blocks in which a large image is filtered. It affects only memory
            and time. By default a block has about 8 million pixels.
        canvas: a shape to pad the image to. Without a mesh, images on one canvas share their compiled
            programs. It changes no result, except that a `Function` sees the padding.
        mesh: devices that each take a slab of the first axis, and all hold the model. The result is that of one device.
        progress: called with the cycles done, the most there can be, and the pixels that the last one
            relabelled. For wide context, it is called with the stages done, their number, and 0.
    """
    channels = channels_first(image, model.channel_axis, "the image")
    shape, context = channels.shape[1:], model.recipe.context
    if (len(shape), len(channels)) != (model.ndim, len(model.origin)):
        kind = "" if model.channel_axis is None else f" with {len(model.origin)} channels"
        raise ValueError(
            f"the image has shape {jnp.shape(image)}, but the model was trained on {model.ndim}-D images{kind}"
        )
    require_count("max_steps", max_steps, 0, 2**31 - 1)
    if block_size is not None:
        require_count("block_size", block_size)
    spacing = model.spacing if spacing is None else as_spacing(spacing, model.ndim)
    canvas = shape if canvas is None else tuple(map(int, canvas))
    if len(canvas) != len(shape) or np.less(canvas, shape).any():
        raise ValueError(f"the canvas is {canvas}; expected a shape that holds the image's {shape}")
    if order is not None and not isinstance(context, LabelContext):
        raise ValueError("an order was given, but wide context relabels all pixels at once; expected none")
    schedule = Schedule.of(context, shape, canvas, key, order) if isinstance(context, LabelContext) else None

    mesh = devices.in_a_row(mesh)
    grey = devices.handed_out(grid.pad_to(model.grey(channels), canvas, np.nan), mesh, 1)
    # Between programs, a grid that does not divide evenly would be gathered.
    run = _run if mesh is None or progress is not None else _run_whole
    return run(model, grey, schedule, (spacing, shape, block_size, mesh), max_steps, progress)


def _run(
    model: Model, grey: Maps, schedule: Schedule | None, layout: tuple, max_steps: int, progress: Progress | None
) -> Prediction:
    scene, context = Scene(grey, *layout), model.recipe.context
    if isinstance(context, LabelContext) and schedule is not None:
        initial = next(estimates(model, scene, 1)).probabilities
        final, status, steps = cycles.iterate(model, context, scene, initial, schedule, max_steps, progress)
    else:
        initial, final, status, steps = _refine(model, scene, max_steps, progress)
    *maps, missing = _finish(model.label_values, grey, initial, final)
    if padding := math.prod(grey.shape[1:]) - math.prod(scene.extent):
        maps, missing = [grid.box(one, [0] * model.ndim, scene.extent) for one in maps], missing - padding
    labels, initial_labels, probabilities = maps
    return Prediction(labels, initial_labels, probabilities, status, steps, missing)


_run_whole = jax.jit(_run, static_argnames=("layout", "max_steps", "progress"))


def _refine(model: Model, scene: Scene, max_steps: int, progress: Progress | None) -> tuple[Maps, Maps, Array, Array]:
    count = min(len(model.stages), max_steps + 1)
    for done, estimate in enumerate(estimates(model, scene, count), 1):
        if done == 1:
            first = estimate
        if progress is not None:
            # The callback takes a result only so that it waits for the stage.
            jax.debug.callback(lambda _, done=done: progress(done, count, 0.0), estimate.probabilities.max())
    status = Status.CONVERGED if count == len(model.stages) else Status.MAX_STEPS
    initial, final = (one.on_grid(scene, scene.unzoomed) for one in (first, estimate))
    return initial, final, jnp.int32(status), jnp.int32(count - 1)


@jax.jit
def _finish(label_values: Array, grey: Maps, initial: Maps, final: Maps) -> tuple[Array, Array, Array, Array]:
    outside = jnp.isnan(grey[:1])
    lowest = grid.trailing(jnp.arange(len(final)) == 0, final.ndim)
    initial, final = (jnp.where(outside | jnp.isnan(maps), lowest, maps) for maps in (initial, final))
    labels, initial_labels = (label_values[likeliest(maps)] for maps in (final, initial))
    return labels, initial_labels, jnp.moveaxis(final, 0, -1), outside.sum()
