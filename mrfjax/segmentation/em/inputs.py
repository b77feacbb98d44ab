"""The arguments of `estimate` in one checked form, and the standardised problem that they pose."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import trailing
from mrfjax.core.settings import shaped
from mrfjax.core.values import as_float
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.bias import Basis
from mrfjax.segmentation.em.model import Given, Problem
from mrfjax.segmentation.em.sites import Sites

# No atlas is registered well enough to forbid a class.
_LEAST_PRIOR = 1e-4


class Inputs(eqx.Module):
    """An image with its channels first, and what the user says about it, in the image's units."""

    image: Float[Array, "C *grid"]
    mask: Bool[Array, "*grid"]
    spacing: Float[Array, " D"]
    given: Given
    atlas: Float[Array, "K *grid"] | None
    seeds: Int[Array, "*grid"] | None
    bias_degree: Int[ArrayLike, ""]
    basis_degree: int = eqx.field(static=True)

    @property
    def num_classes(self) -> int:
        return np.shape(self.given.means)[0]

    @property
    def names_classes(self) -> bool:
        """Whether the user has said which class is which."""
        return self.atlas is not None or self.seeds is not None

    def _seeded(self) -> Bool[Array, "K *grid"]:
        assert self.seeds is not None
        return self.seeds[None] == trailing(jnp.arange(self.num_classes), self.image.ndim)

    def _atlas_probabilities(self) -> Float[Array, "K *grid"]:
        assert self.atlas is not None
        maps = jnp.maximum(jnp.nan_to_num(self.atlas), 0)
        return maps / jnp.maximum(maps.sum(0, keepdims=True), 1e-30)

    def hints(self, mask: Bool[Array, "*grid"]) -> Float[Array, "K *grid"]:
        """Weights that pick out sites of each class."""
        hints = self._seeded() if self.atlas is None else self._atlas_probabilities() ** 2
        return jnp.where(mask[None], hints, 0).astype(jnp.float32)

    def prior(self) -> Float[Array, "K *grid"] | None:
        costs = None if self.atlas is None else -jnp.log(self._atlas_probabilities() + _LEAST_PRIOR)
        if self.seeds is None:
            return costs
        seeded = self._seeded()
        return jnp.where(seeded.any(0, keepdims=True) & ~seeded, jnp.inf, jnp.float32(0) if costs is None else costs)


def given_parameters(
    shape: tuple[int, int],
    means: ArrayLike | None,
    sigma: ArrayLike | None,
    covariances: ArrayLike | None,
    weight: ArrayLike | None,
    partial_volume: bool | None,
) -> Given:
    """Fixed parameters in their full shapes, for `shape` classes and channels."""
    num_classes, num_channels = shape
    square = (num_channels, num_channels)
    if sigma is not None and covariances is not None:
        raise ValueError("give sigma or covariances, not both")
    if sigma is not None:
        variances = shaped("sigma", as_float(sigma), (), (num_classes,)) ** 2
        covariances = variances.reshape(-1, 1, 1) * np.eye(num_channels, dtype=np.float32)[None]
    if covariances is not None:
        covariances = shaped("covariances", as_float(covariances), square, (1, *square), (num_classes, *square))
        covariances = jnp.broadcast_to(covariances, (num_classes, *square))
        # A given spread describes the image as it is, so by default that is not filtered.
        partial_volume = bool(partial_volume)
    if means is not None:
        means = shaped("means", as_float(means), *[(num_classes,)] * (num_channels == 1), shape).reshape(shape)
    return Given(
        np.full(shape, np.nan, np.float32) if means is None else means,
        np.full((num_classes, *square), np.nan, np.float32) if covariances is None else covariances,
        np.float32(np.nan) if weight is None else shaped("the weight", as_float(weight), ()),
        np.float32(np.nan if partial_volume is None else partial_volume),
    )


def pose(inputs: Inputs) -> tuple[Problem, Float[Array, "C *grid"]]:
    """The problem, and the values with mean 0 and variance 1 in the mask, and 0 outside it."""
    mask = functools.reduce(jnp.logical_and, jnp.isfinite(inputs.image), inputs.mask)
    values = unfused(_without_strays, inputs.image, mask)
    count = jnp.maximum(mask.sum(), 1)

    def mean(array: Array) -> Array:
        return jnp.where(mask[None], array, 0).reshape(len(array), -1).sum(1) / count

    centre = mean(values)
    values = values - trailing(centre, values.ndim)
    scale = jnp.sqrt(mean(values**2))
    scale = jnp.where(scale > 0, scale, 1)
    values = unfused(lambda: jnp.where(mask[None], values / trailing(scale, values.ndim), 0))

    given = inputs.given._replace(
        means=(inputs.given.means - centre[None]) / scale[None],
        covariances=inputs.given.covariances / jnp.outer(scale, scale)[None],
    )
    sites = Sites.draw(values, mask)
    steepest = 1 / jnp.maximum(-values.reshape(len(values), -1).min(1), 1)
    basis = Basis.on(mask, sites, inputs.basis_degree).up_to(inputs.bias_degree)
    return Problem(mask, sites, basis, inputs.prior(), given, centre, scale, sites.weight, steepest), values


def _without_strays(image: Float[Array, "C *grid"], mask: Bool[Array, "*grid"]) -> Float[Array, "C *grid"]:
    """Pull in lone values far beyond all others, such as hot pixels, which would take a class for themselves."""

    def highest_pair(values: Array) -> Array:
        values = jnp.where(mask[None], values, -jnp.inf)
        others = (grid.shift(values, (0, *offset), -jnp.inf) for offset in grid.neighbourhood(None, mask.ndim))
        pairs = unfused(lambda: jnp.minimum(values, functools.reduce(jnp.maximum, others)))
        return trailing(pairs.reshape(len(values), -1).max(1), image.ndim)

    low, high = -highest_pair(-image), highest_pair(image)
    margin = (high - low) / 2
    return jnp.where(margin > 0, jnp.clip(image, low - margin, high + margin), image)
