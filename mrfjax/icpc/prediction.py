"""Prediction. The paper's steps are in `iteration/cycles.py`, and those of wide context in `iteration/cascade.py`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.core import devices, grid
from mrfjax.core.ambient import outside_ambient_mesh
from mrfjax.core.loop import Progress, Status
from mrfjax.core.progress import with_progress_bar
from mrfjax.core.settings import as_spacing, require_count, require_range
from mrfjax.core.summary import summary
from mrfjax.core.values import is_concrete
from mrfjax.icpc.features.context import LabelContext
from mrfjax.icpc.iteration import cascade, cycles
from mrfjax.icpc.iteration.blocks import PIXELS_PER_BLOCK, longest_side
from mrfjax.icpc.iteration.orders import Schedule
from mrfjax.icpc.iteration.pyramid import Pyramid
from mrfjax.icpc.iteration.stages import Stages
from mrfjax.icpc.iteration.streaming import StreamedStages
from mrfjax.icpc.model import Model

_STREAMED_PARTS = 4  # Beside a result that may fill the memory, smaller blocks are worth their overlap.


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

    def __repr__(self) -> str:
        return summary(self, "status", "num_steps", "labels")


@with_progress_bar
@outside_ambient_mesh
def predict(
    model: Model,
    image: ArrayLike,
    *,
    key: PRNGKeyArray | None = None,
    spacing: Sequence[float] | None = None,
    gain: float | None = None,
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
        gain: the factor that brings the grey values to the training images' scale. By default it is found between
            8 bits, 16 bits and fractions, and an image on any other scale is an error, or INVALID under `jit`.
        order: replaces the recipe's visiting order. It is a name, or it lists each pixel's flat index once,
            in the order of the visits. The cycles take the rows of a 2-D array in turn, over and over.
        max_steps: the most cycles or rounds to run.
        block_size: the longest side of the blocks in which a large image is filtered. It affects only memory
            and time. By default a block has about 8 million pixels. With wide context, a larger image is
            taken in smaller blocks, its results are NumPy arrays, and nothing else of that size is held.
        canvas: a shape to pad the image to. Without a mesh, images on one canvas share their compiled
            programs. It changes no result, except that a `Function` sees the padding.
        mesh: devices that each take a slab of the first axis, and all hold the model. The result is that of one device.
        progress: called with the cycles done, the most there can be, and the pixels that the last one
            relabelled. For wide context, it is called with the blocks of all stages done, their number, and 0.
    """
    channels = model.channels(image)
    shape, context = channels.shape[1:], model.recipe.context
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

    if gain is None:
        gain = 1.0 if model.grey_range is None else model.grey_range.gain(channels)
    require_range("gain", gain, "(0, inf)")

    grey, mesh = model.grey(channels, gain), devices.in_a_row(mesh)
    large = math.prod(shape) > (block_size ** len(shape) if block_size else PIXELS_PER_BLOCK)
    if large and schedule is None and mesh is None and is_concrete((model, grey, jnp.zeros(()))):
        block_size = block_size or longest_side(PIXELS_PER_BLOCK // _STREAMED_PARTS, len(shape))
        return _run(model, grey, None, (StreamedStages, spacing, shape, block_size, None), max_steps, progress)
    whole = devices.handed_out(grid.pad_to(grey[:], canvas, np.nan), mesh, 1)
    # Between programs, a grid that does not divide evenly would be gathered.
    run = _run if mesh is None or progress is not None else _run_as_one_program
    result = run(model, whole, schedule, (Stages, spacing, shape, block_size, mesh), max_steps, progress)
    if is_concrete(gain):
        return result
    return dataclasses.replace(result, status=jnp.where(jnp.isnan(gain), Status.INVALID, result.status))


def _run(
    model: Model, grey: Any, schedule: Schedule | None, layout: tuple, max_steps: int, progress: Progress | None
) -> Prediction:
    kind, spacing, shape, block_size, mesh = layout
    stages, context = kind(model, Pyramid(grey, spacing, shape, mesh), block_size), model.recipe.context
    if isinstance(context, LabelContext) and schedule is not None:
        last = cycles.iterate(stages, context, schedule, max_steps, progress)
    else:
        last = cascade.iterate(stages, max_steps, progress)
    initial, final = last.state
    return Prediction(final.labels, initial.labels, final.probabilities, last.status, last.num_steps, final.num_outside)


_run_as_one_program = jax.jit(_run, static_argnames=("layout", "max_steps", "progress"))
