"""A smooth bias field for each channel: `observed = true + field * (1 + slope * true)`.

That is a gain about the origin `-1 / slope`. The origin is estimated too, so adding a constant to an image
changes nothing, and a slope of 0 is additive shading.
"""

import functools
import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.grid import Shape, trailing
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import likeliest, total
from mrfjax.segmentation.em.algebra import dot, inverse_cholesky, ratio
from mrfjax.segmentation.em.gaussians import Gaussians
from mrfjax.segmentation.em.sites import Sites

# The origin lies no higher than the darkest common value, which is -2 in standard units.
STEEPEST = 0.5
# No correction divides by less, so that a wild field cannot blow values up.
_LEAST_GAIN = 0.2
# The terms of a degree are shrunk to nothing unless they explain this many times what noise would, times the degree:
# coils give broad fields, and anatomy finer ones. The fit is taken to leave at least this share of the noise.
_CAUTION, _LEAST_FREEDOM = 2.0, 0.2
# Blocks along each axis, over which noise is taken to be independent. The default field has about 4 lobes.
_BLOCKS = 6


class Basis(eqx.Module):
    """Polynomials up to a total degree, lowest first, that are orthonormal and have mean 0 over the sample.

    They span the box around the mask, so padding a grid changes no field.
    """

    tables: tuple[Float[Array, "orders length"], ...]
    """Legendre's polynomials along each axis."""
    mixing: Float[Array, "B 1+B"]
    """Each term, as a sum of products of those."""
    blocks: Int[Array, " N"]
    """Which block of the box holds each sampled site."""
    degree: int = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def on(mask: Bool[Array, "*grid"], sites: Sites, weights: Float[Array, " N"], degree: int) -> "Basis":
        axes = [_span(mask.any(np.delete(range(mask.ndim), axis).tolist())) for axis in range(mask.ndim)]
        tables = unfused(lambda: tuple(_legendre(along, degree) for along in axes))
        blocks = jnp.zeros_like(sites.index)
        for along, place in list(zip(axes, sites.coordinates, strict=True))[:3]:
            blocks = _BLOCKS * blocks + jnp.minimum((along[place] + 1) * (_BLOCKS / 2), _BLOCKS - 1).astype(jnp.int32)
        products = _products(tables, _orders(sites.shape, degree), sites)
        gram = ratio(dot(products * weights[None], products.T), weights.sum())
        return Basis(tables, inverse_cholesky(gram)[1:], blocks, degree, sites.shape)

    @property
    def degrees(self) -> np.ndarray:
        return _orders(self.shape, self.degree).sum(1)[1:]

    def at(self, sites: Sites) -> Float[Array, "B N"]:
        return dot(self.mixing, _products(self.tables, _orders(self.shape, self.degree), sites))

    def on_grid(self, coefficients: Float[Array, "C B"]) -> Float[Array, "C *grid"]:
        field = jnp.zeros((len(coefficients), *map(len, self.tables)), jnp.float32)
        field = field.at[:, *_orders(self.shape, self.degree).T].set(dot(coefficients, self.mixing))
        for table in self.tables:
            field = jnp.tensordot(field, table, (1, 0), precision="highest")
        return field


def _span(used: Bool[Array, " length"]) -> Float[Array, " length"]:
    """A coordinate that runs from -1 at the first used place to 1 at the last."""
    places = jnp.arange(len(used), dtype=jnp.float32)
    first, last = places.min(where=used, initial=len(used)), places.max(where=used, initial=0)
    return jnp.clip((2 * places - first - last) / jnp.maximum(last - first, 1), -1, 1)


def _legendre(along: Float[Array, " length"], degree: int) -> Float[Array, "orders length"]:
    rows = [jnp.ones_like(along), along]
    for order in range(1, degree):
        rows.append(((2 * order + 1) * along * rows[-1] - order * rows[-2]) / (order + 1))
    return jnp.stack(rows[: min(degree + 1, len(along))])


def _orders(shape: Shape, degree: int) -> np.ndarray:
    """The order along each axis of every product, from the constant up."""
    orders = itertools.product(*(range(min(degree + 1, size)) for size in shape))
    return np.array(sorted((order for order in orders if sum(order) <= degree), key=sum))


def _products(tables: tuple[Array, ...], orders: np.ndarray, sites: Sites) -> Float[Array, "1+B N"]:
    factors = zip(tables, orders.T, sites.coordinates, strict=True)
    return functools.reduce(jnp.multiply, (jnp.take(table[order], at, 1, mode="clip") for table, order, at in factors))


class Bias(NamedTuple):
    coefficients: Float[Array, "C B"]
    slope: Float[Array, " C"]

    def add(self, true: Float[Array, "C ..."], field: Float[Array, "C ..."]) -> Float[Array, "C ..."]:
        return true + field * self._lever(true)

    def remove(self, values: Float[Array, "C ..."], field: Float[Array, "C ..."]) -> Float[Array, "C ..."]:
        return (values - field) / jnp.maximum(self._lever(field), _LEAST_GAIN)

    def _lever(self, values: Float[Array, "C ..."]) -> Float[Array, "C ..."]:
        return 1 + trailing(self.slope, values.ndim) * values

    def improved(
        self,
        terms: Float[Array, "B N"],
        observed: Float[Array, "C N"],
        true: Float[Array, "C N"],
        precisions: Float[Array, "C N"],
    ) -> "Bias":
        """A step of steepest descent on the field's squared error, and then the best slope.

        The terms are orthonormal, so the step is nearly least squares, without a system to solve.
        """
        field, lever = dot(self.coefficients, terms), self._lever(true)
        descent = dot(precisions * lever * (observed - self.add(true, field)), terms.T)
        descent = ratio(descent, jnp.abs(descent).max(1, keepdims=True, initial=0))
        change = dot(descent, terms)
        pulls = precisions * lever * change
        length = ratio((pulls * (observed - self.add(true, field))).sum(1), (pulls * lever * change).sum(1))[:, None]
        field += length * change
        return Bias(self.coefficients + length * descent, _slope(field * true, observed - true - field, precisions))

    def refit(
        self,
        basis: Basis,
        terms: Float[Array, "B N"],
        observed: Float[Array, "C N"],
        classes: Gaussians,
        members: Float[Array, "K N"],
        *,
        free_means: ArrayLike,
    ) -> "Bias":
        """Least squares for the field, with James and Stein's shrinkage of each degree's terms against the noise.

        Each site has weight in one class. If the means are free, only variation within classes speaks for a field.
        The noise is estimated from sums of residuals over each class in each block, as in the method of batch means.
        So it includes noise that is correlated, and tissues that differ by region, where a field moves all alike.
        """
        if not len(terms):
            return self
        labels, peers = likeliest(members).astype(jnp.int32), np.float32(basis.degrees[:, None] == basis.degrees[None])
        cells = basis.blocks * len(members) + labels

        def cell_sums(values: Array) -> Array:
            return jax.ops.segment_sum(values, cells, _BLOCKS**3 * len(members)).reshape(-1, len(members))

        # Where a class is scarce, many of its sites are another's noise, and would draw the field towards that class.
        masses = cell_sums(total(members))
        members *= ratio(masses, masses.max(1, keepdims=True)).ravel()[cells][None]
        members = ratio(members, members.sum())
        weights = total(members)

        def within_classes(rows: Array) -> Array:
            return rows - jnp.where(free_means, ratio(dot(rows, members.T), members.sum(1)[None]), 0)[:, labels]

        def cell_variance(values: Array) -> Array:
            return (cell_sums(weights * values) ** 2).sum()

        # The fit takes up a share of the noise: one cell's worth for each term.
        freedom = jnp.maximum(1 - cell_variance(jnp.ones_like(weights)) * len(terms), _LEAST_FREEDOM)
        cautions = _CAUTION * np.float32(basis.degrees)

        def channel(lever: Array, target: Array) -> Array:
            design = within_classes(terms * lever[None])
            factor = inverse_cholesky(dot(design * weights[None], design.T))
            effects = dot(factor, dot(design, weights * target))
            noise = cell_variance(target - dot(dot(effects, factor), design)) / freedom
            kept = jnp.maximum(1 - cautions * ratio(noise, dot(effects**2, peers / peers.sum(0))), 0)
            return dot(effects * kept, factor)

        true = classes.means[labels].T
        coefficients = jax.vmap(channel)(self._lever(true), within_classes(observed - true))
        field = dot(coefficients, terms)
        variances = dot(members.sum(1), jnp.diagonal(classes.covariances, axis1=1, axis2=2))
        precisions = weights[None] * (ratio(1, (weights**2).sum()) / variances)[:, None]
        return Bias(
            coefficients, _slope(within_classes(field * true), within_classes(observed - true - field), precisions)
        )


def _slope(feature: Float[Array, "C N"], target: Float[Array, "C N"], precisions: Float[Array, "C N"]) -> Array:
    """Where the data say nothing of the slope, its prior makes the field a gain."""
    pull = (precisions * feature * target).sum(1) + 1 / STEEPEST
    return jnp.clip(pull / ((precisions * feature**2).sum(1) + 1 / STEEPEST**2), 0, STEEPEST)
