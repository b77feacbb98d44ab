"""Prediction: steps 1 to 4 of section 2.4."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mrfjax.devices import in_a_row
from mrfjax.icpc import cycles
from mrfjax.icpc.cascade import Scene, estimates
from mrfjax.icpc.context import LabelContext
from mrfjax.icpc.filters import Maps
from mrfjax.icpc.model import Model, as_spacing, channels_first
from mrfjax.icpc.parts import check_range
from mrfjax.loop import Progress, Status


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
        mesh: devices between which to split the pixels to be classified. The result is that of one device.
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
    check_range("max_steps", max_steps, 0, 2**31 - 1, whole=True)
    if block_size is not None:
        check_range("block_size", block_size, 1, whole=True)
    spacing = model.spacing if spacing is None else as_spacing(spacing, model.ndim)
    scene = Scene(jnp.asarray(model.grey(channels)), spacing, shape, block_size, in_a_row(mesh))

    if isinstance(context, LabelContext):
        schedule = cycles.schedule(context, shape, key, order)
        initial = next(estimates(model, scene, 1)).probabilities
        final, status, steps = cycles.iterate(model, context, scene, initial, schedule, max_steps, progress)
    elif order is not None:
        raise ValueError("an order was given, but wide context relabels all pixels at once; expected none")
    else:
        initial, final, status, steps = _refine(model, scene, max_steps, progress)
    return _finish(model.label_values, scene.grey, initial, final, status, steps)


def _refine(model: Model, scene: Scene, max_steps: int, progress: Progress | None) -> tuple[Maps, Maps, Array, Array]:
    count, own_grid = min(len(model.stages), max_steps + 1), (scene.extent, (1.0,) * model.ndim)
    for done, estimate in enumerate(estimates(model, scene, count), 1):
        if done == 1:
            first = estimate
        if progress is not None:
            # The callback takes a result only so that it waits for the stage.
            jax.debug.callback(lambda _, done=done: progress(done, count, 0.0), estimate.probabilities[0].ravel()[0])
    status = Status.CONVERGED if count == len(model.stages) else Status.MAX_STEPS
    return first.on_grid(*own_grid), estimate.on_grid(*own_grid), jnp.int32(status), jnp.int32(count - 1)


@jax.jit
def _finish(label_values: Array, grey: Maps, initial: Maps, final: Maps, status: Array, steps: Array) -> Prediction:
    outside = jnp.isnan(grey[:1])
    lowest = (jnp.arange(len(final)) == 0).reshape(-1, *(1,) * (final.ndim - 1))
    initial, final = (jnp.where(outside | jnp.isnan(maps), lowest, maps) for maps in (initial, final))
    labels, initial_labels = (label_values[maps.argmax(axis=0)] for maps in (final, initial))
    return Prediction(labels, initial_labels, jnp.moveaxis(final, 0, -1), status, steps, outside.sum())
