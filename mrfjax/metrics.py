"""How well one labelling agrees with another. All of these work under `jit` and `vmap`."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def error_rate(predicted: ArrayLike, true: ArrayLike, mask: ArrayLike | None = None) -> Float[Array, ""]:
    """The share of sites, or of those in `mask`, whose labels differ."""
    predicted, true = _same_shape(predicted, true)
    if mask is None:
        return jnp.sum(predicted != true) / true.size
    inside = _same_shape(mask, true)[0].astype(bool)
    return jnp.sum((predicted != true) & inside) / jnp.sum(inside)


def dice(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> Float[Array, " K"]:
    """2 |P ∩ T| / (|P| + |T|) for each label in 0..K-1; NaN for a label that neither has."""
    shared, total = _overlaps(predicted, true, num_labels)
    return 2 * shared / total


def jaccard(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> Float[Array, " K"]:
    """Intersection over union for each label in 0..K-1; NaN for a label that neither has."""
    shared, total = _overlaps(predicted, true, num_labels)
    return shared / (total - shared)


def _overlaps(predicted: ArrayLike, true: ArrayLike, num_labels: int) -> tuple[Array, Array]:
    predicted, true = (labels.ravel().astype(jnp.int32) for labels in _same_shape(predicted, true))

    def count(labels: Array) -> Array:
        # bincount drops labels past the end, but would count negative ones as 0.
        return jnp.bincount(jnp.where(labels < 0, num_labels, labels), length=num_labels)

    return count(jnp.where(predicted == true, true, num_labels)), count(predicted) + count(true)


def _same_shape(first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    first, second = jnp.asarray(first), jnp.asarray(second)
    if first.shape != second.shape:
        raise ValueError(f"cannot compare shape {first.shape} with shape {second.shape}")
    return first, second
