"""One of the paper's cycles, with the result of visiting the pixels one by one, but many at a time.

A pixel sees the new classes of the neighbours visited before it, and the old classes of the others. All pixels are
classified together on a guess at the new classes, and then again those whose context has changed, until none has.
The first pixel of any chain of visits is right after one round and the second after two, so this ends, and at the
sequential result.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from mrfjax.core import devices
from mrfjax.core.grid import Offset, shift
from mrfjax.core.slabs import Slabs
from mrfjax.core.worklist import for_each
from mrfjax.energies.labelwise import likeliest
from mrfjax.icpc.features.context import OUTSIDE
from mrfjax.icpc.features.filters import Maps
from mrfjax.icpc.iteration.blocks import pixels_per_batch


class Labelling(NamedTuple):
    """The segmentation s, with the context in which each pixel was last classified."""

    classes: Int[Array, "*grid"]
    probabilities: Float[Array, "classes *grid"]
    contexts: Int[Array, "neighbours *grid"]

    @classmethod
    def first(cls, probabilities: Maps, num_neighbours: int, slabs: Slabs) -> "Labelling":
        classes = jnp.where(jnp.isnan(probabilities[0]), OUTSIDE, likeliest(probabilities).astype(jnp.int16))
        never = jnp.full((num_neighbours, *classes.shape), OUTSIDE - 1, jnp.int16)
        return cls(classes, probabilities, devices.split(never, slabs.mesh, 1))


def visit_all(
    reclassify: Callable[[Array, Array, Array], Array],
    offsets: tuple[Offset, ...],
    old: Labelling,
    times: Array,
    slabs: Slabs,
) -> Labelling:
    """`reclassify(pixels, their neighbours' classes, valid)` gives the probabilities of a batch."""

    def neighbours(values: Array) -> Array:
        return jnp.stack([shift(values, offset, OUTSIDE) for offset in offsets])

    # Equal times go in raster order, in which half of a symmetric neighbourhood comes first.
    before, after = jnp.split(neighbours(times), 2)
    earlier = jnp.concatenate([before <= times[None], after < times[None]])
    old_contexts = neighbours(old.classes)

    def look(now: Labelling) -> tuple[Labelling, Array, Array]:
        contexts = jnp.where(earlier, neighbours(now.classes), old_contexts)
        stale = (contexts != now.contexts).any(axis=0) & (now.classes != OUTSIDE) & slabs.own
        return Labelling(now.classes, now.probabilities, contexts), stale, slabs.num_true(stale)

    def renew(carry: tuple[Labelling, Array, Array]) -> tuple[Labelling, Array, Array]:
        now, stale, _ = carry

        def classify(results: tuple[Array, Array], pixels: Array, valid: Array) -> tuple[Array, Array]:
            found = reclassify(pixels, now.contexts.reshape(len(offsets), -1)[:, pixels], valid)
            places = jnp.where(valid, pixels, times.size)
            classes = results[0].at[places].set(likeliest(found).astype(jnp.int16), mode="drop")
            return classes, results[1].at[:, places].set(found, mode="drop")

        flat = now.classes.ravel(), now.probabilities.reshape(-1, times.size)
        classes, probabilities = for_each(stale.ravel(), pixels_per_batch(times.size), classify, flat)
        # The rows around a device's own come from the devices that have just relabelled them.
        classes = slabs.widened(slabs.narrowed(classes.reshape(times.shape)))
        return look(Labelling(classes, probabilities.reshape(now.probabilities.shape), now.contexts))

    return lax.while_loop(lambda carry: carry[2] > 0, renew, look(old))[0]
