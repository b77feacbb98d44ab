"""The arguments of `estimate` in one checked form, and the standardised problem that they pose."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.grid import trailing
from mrfjax.core.settings import shaped
from mrfjax.core.values import as_float
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import ratio
from mrfjax.segmentation.em.model import Given, Problem
from mrfjax.segmentation.em.sites import Sites, quantiles

MOST_OUTLIERS = 0.03
"""More than this share of the sites would be a class. Without as many at either end, the values are the common ones."""
COMMON = 2.0
"""In standard units, the common values span this far on either side of 0."""
FENCE = 2 * COMMON
"""Until there is a model, a value this far out may be an outlier: beyond the common ones by half of their range."""

# No atlas is registered well enough to forbid a class.
_LEAST_PRIOR = 1e-4
# Enough quantiles to show the gaps between classes.
_STEPS_PER_CLASS = 8
# In standard units. Squares stay finite, and float32 still tells which class is nearest.
_FARTHEST = 1e5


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
        return ratio(maps, maps.sum(0, keepdims=True))

    def hints(self, mask: Bool[Array, "*grid"]) -> Float[Array, "K *grid"]:
        """Weights that pick out sites of each class."""
        hints = self._seeded() if self.atlas is None else self._atlas_probabilities() ** 2
        return jnp.where(mask[None], hints, 0).astype(jnp.float32)

    def atlas_costs(self) -> Float[Array, "K *grid"] | None:
        """The costs from an atlas and from seeds."""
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


@jax.jit
def pose(inputs: Inputs) -> tuple[Problem, Float[Array, "C *grid"]]:
    """The problem, and the values in standard units, which are 0 outside the mask."""
    mask = functools.reduce(jnp.logical_and, jnp.isfinite(inputs.image), inputs.mask)
    sites = Sites.draw(inputs.image, mask)
    sample = jnp.where(sites.weight[None] > 0, sites.take(inputs.image), 0)
    levels = np.linspace(MOST_OUTLIERS, 1 - MOST_OUTLIERS, _STEPS_PER_CLASS * (inputs.num_classes + 1))
    ladder = jax.vmap(quantiles, (0, None, None))(sample, sites.weight, levels)

    centre, scale = ladder[:, 0] / 2 + ladder[:, -1] / 2, ladder[:, -1] / FENCE - ladder[:, 0] / FENCE
    scale = jnp.where(scale > 0, scale, sites.mean(jnp.abs(sample - centre[:, None])))
    scale = jnp.where(scale > 0, scale, 1)

    def standard(image: Array) -> Array:
        values = (image - trailing(centre, image.ndim)) / trailing(scale, image.ndim)
        return jnp.where(mask[None], jnp.clip(values, -_FARTHEST, _FARTHEST), 0)

    # A fine pattern of exact values looks like noise, but noise would fill the gaps between the classes' values.
    # The common values span over 3 sigma of it.
    gaps = jnp.sort(jnp.diff(ladder)) / scale[:, None]
    most_noise = (gaps[:, : len(levels) - inputs.num_classes].sum(1) / 3) ** 2

    given = inputs.given._replace(
        means=(inputs.given.means - centre[None]) / scale[None],
        covariances=inputs.given.covariances / jnp.outer(scale, scale)[None],
    )
    return Problem(mask, sites, inputs.atlas_costs(), given, centre, scale, most_noise), unfused(standard, inputs.image)
