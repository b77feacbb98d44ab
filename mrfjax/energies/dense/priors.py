"""The fully connected CRF of Krähenbühl and Koltun (2011), as two priors that mean field takes.

Each pair of sites `p`, `q` in the mask costs `weight * table[a, b] * k(p, q) / sqrt(degree(p) * degree(q))`, where `k`
is a Gaussian kernel and a degree is its sum over the mask. So `weight` is about what a site pays for differing from all
of its surroundings, however wide the kernel is.
"""

from collections.abc import Sequence
from typing import Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core import xla
from mrfjax.core.grid import Shape
from mrfjax.core.settings import require_range, shaped
from mrfjax.core.values import as_float, is_concrete
from mrfjax.energies.dense.lattice import Lattice
from mrfjax.energies.dense.separable import Separable
from mrfjax.energies.graph import DenseTerm
from mrfjax.energies.labelwise import total
from mrfjax.energies.mrf import Prior

# Beyond this many standard deviations, float32 no longer tells a feature's place between two vertices.
_FARTHEST = 1e6


class Kernel(Protocol):
    """A symmetric matrix over the sites."""

    @property
    def diagonal(self) -> ArrayLike: ...

    def __call__(self, values: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]: ...


class Filtered(DenseTerm):
    """Expected costs by filtering: the message passing and compatibility transform of the paper's Algorithm 1."""

    kernel: Kernel
    weight: Float[Array, ""]
    table: Float[Array, "K K"] | None
    normaliser: Float[Array, "*grid"]

    def expected_costs(self, probabilities: Float[Array, "K *grid"]) -> Float[Array, "K *grid"]:
        # The transform and the filter commute. In this order they make fewer passes over memory.
        if self.table is None:
            costs = xla.unfused(total, probabilities)[None] - probabilities
        else:
            costs = jnp.tensordot((self.table + self.table.T) / 2, probabilities, 1, precision="highest")
        sent = costs * self.normaliser[None]
        others = self.kernel(sent) - jnp.asarray(self.kernel.diagonal)[None] * sent
        return others * (self.weight * self.normaliser)[None]


class _DensePrior(Prior):
    weight: Float[Array, ""]
    table: Float[Array, "K K"] | None

    def __init__(self, weight: ArrayLike, table: ArrayLike | None):
        self.weight = shaped("a dense prior's weight", as_float(weight), ())
        self.table = None if table is None else as_float(table)
        require_range("a dense prior's weight", self.weight, "(-inf, inf)")
        if self.table is not None:
            require_range("a dense prior's table", self.table, "(-inf, inf)")
            if is_concrete(self.table) and not np.allclose(self.table, np.asarray(self.table).T):
                raise ValueError("a dense prior's pairs have no order, so its table must be symmetric")

    def with_weight(self, weight: ArrayLike) -> Self:
        """The same kernel under another weight, without building it again."""
        return eqx.tree_at(lambda prior: prior.weight, self, shaped("a dense prior's weight", as_float(weight), ()))

    def _terms(self, kernel: Kernel, mask: Bool[Array, "*grid"], num_labels: int) -> list[DenseTerm]:
        if self.table is not None:
            shaped(f"the table for {num_labels} labels", self.table, (num_labels, num_labels))
        degrees = kernel(mask[None].astype(jnp.float32))[0]
        return [Filtered(kernel, self.weight, self.table, mask * lax.rsqrt(jnp.where(mask, degrees, 1)))]


class DenseGaussian(_DensePrior):
    """Nearby sites prefer one label: the smoothness kernel, `exp(-|p - q|^2 / (2 scale^2))`.

    Args:
        weight: About what a site pays for differing from all of its surroundings.
        scale: The static standard deviation in sites: one, or one for each axis, such as `3 / np.array(spacing)`.
        table: A symmetric `(K, K)` cost for each pair of labels. By default labels that differ cost 1.
    """

    scale: tuple[float, ...] = eqx.field(static=True)

    def __init__(
        self, weight: ArrayLike, scale: float | Sequence[float] | np.ndarray, *, table: ArrayLike | None = None
    ):
        super().__init__(weight, table)
        require_range("the scale", np.asarray(scale), "(0, inf)")
        self.scale = tuple(map(float, np.ravel(scale)))

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[DenseTerm]:
        scales = _for_each(mask.ndim, "axis", "scale", np.squeeze(self.scale))
        return self._terms(Separable(tuple(scales.tolist())), mask, num_labels)


class DenseBilateral(_DensePrior):
    """Nearby sites that look alike prefer one label: the appearance kernel.

    It is `exp(-|p - q|^2 / (2 scale^2) - |image[p] - image[q]|^2 / (2 contrast^2))`. Sites whose values are NaN or
    infinite pair with none.

    Args:
        image: Real values on the MRF's grid.
        weight: About what a site pays for differing from all that are near it and like it.
        scale: The standard deviation in sites: one, or one for each axis, such as `30 / np.array(spacing)`.
        contrast: The standard deviation in the image's units: one, or one for each channel.
        table: A symmetric `(K, K)` cost for each pair of labels. By default labels that differ cost 1.
        channel_axis: The axis of `image` that holds colours or modalities.
    """

    lattice: Lattice
    finite: Bool[Array, "*grid"]

    def __init__(
        self,
        image: ArrayLike,
        weight: ArrayLike,
        scale: ArrayLike | Sequence[float],
        contrast: ArrayLike | Sequence[float],
        *,
        table: ArrayLike | None = None,
        channel_axis: int | None = None,
    ):
        super().__init__(weight, table)
        image, scale, contrast = as_float(image), as_float(scale), as_float(contrast)
        require_range("the scale", scale, "(0, inf)")
        require_range("the contrast", contrast, "(0, inf)")
        features, self.finite = _features(image, scale, contrast, channel_axis)
        self.lattice = Lattice.of(features)

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[DenseTerm]:
        if mask.shape != self.finite.shape:
            raise ValueError(
                f"the image has the grid {self.finite.shape}, but the MRF has {mask.shape}; "
                "if the image has channels, give channel_axis"
            )
        return self._terms(self.lattice, mask & self.finite, num_labels)


@jax.jit(static_argnames="channel_axis")
def _features(
    image: Array, scale: Array, contrast: Array, channel_axis: int | None
) -> tuple[Float[Array, "d *grid"], Bool[Array, "*grid"]]:
    """Each site's position and values in standard deviations, and whether they are finite."""
    channels = image[None] if channel_axis is None else jnp.moveaxis(image, channel_axis, 0)
    shape: Shape = channels.shape[1:]
    finite = jnp.isfinite(channels).all(0)
    widths = [_for_each(len(shape), "axis", "scale", scale), _for_each(len(channels), "channel", "contrast", contrast)]
    features = jnp.concatenate([jnp.indices(shape, jnp.float32), jnp.where(finite[None], channels, 0)])
    return jnp.clip(features / jnp.concatenate(widths).reshape(-1, *[1] * len(shape)), -_FARTHEST, _FARTHEST), finite


def _for_each(count: int, kind: str, name: str, values: Array | np.ndarray) -> Array | np.ndarray:
    """One value for each axis or channel."""
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"the {name} must be one number, or {count}, one for each {kind}, but has shape {values.shape}"
        )
    return values.reshape(-1).repeat(count // values.size)
