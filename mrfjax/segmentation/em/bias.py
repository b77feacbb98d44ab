"""A smooth bias field for each channel: `observed = true + field * (1 + slope * true)`.

With values measured from their mean, that is a gain about the origin `-1 / slope`. The origin is estimated
too, so adding a constant to an image changes nothing, and a slope of 0 is additive shading.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.grid import Shape, trailing
from mrfjax.core.xla import unfused
from mrfjax.segmentation.em.algebra import dot, least_squares, solve_normal
from mrfjax.segmentation.em.sites import Sites

# The prior's standard deviation for a term of degree 1, in units of the image's. It falls as degree squared.
_PRIOR_SIGMA = 0.5
# Real residuals are correlated, so however many sites there are, they outweigh the prior only as this many.
_INDEPENDENT_SITES = 2000.0
# A field is shrunk to nothing unless it explains this many times what noise and anatomy could.
_CAUTION = 2.0
# Classes are compared on the terms up to this degree.
_BROAD_DEGREE = 2
_LEAST_GAIN = 0.2


class Basis(eqx.Module):
    """Products of Legendre polynomials up to a total degree, each less its mean over the sites.

    They span the box around the mask, so padding a grid changes no field.
    """

    tables: tuple[Float[Array, "orders length"], ...]
    """The polynomials along each axis."""
    at_sites: Float[Array, "B N"]
    means: Float[Array, " B"]
    limit: Int[Array, ""]
    """The terms above this degree are zero."""
    degree: int = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def on(mask: Bool[Array, "*grid"], sites: Sites, degree: int) -> "Basis":
        tables = tuple(
            _legendre(mask.any(np.delete(range(mask.ndim), axis).tolist()), degree) for axis in range(mask.ndim)
        )
        products = _products(tables, _orders(sites.shape, degree), sites)
        means = sites.mean(products)
        return Basis(tables, products - means[:, None], means, jnp.int32(degree), degree, sites.shape)

    @property
    def degrees(self) -> np.ndarray:
        return _orders(self.shape, self.degree).sum(1)

    def up_to(self, degree: ArrayLike) -> "Basis":
        kept = jnp.less_equal(self.degrees, degree)
        return dataclasses.replace(self, at_sites=self.at_sites * kept[:, None], limit=jnp.minimum(self.limit, degree))

    @property
    def prior_precision(self) -> Float[np.ndarray, " B"]:
        return ((self.degrees**2 / _PRIOR_SIGMA) ** 2).astype(np.float32)

    def integrate(self, sites: Sites, steps: Float[Array, "C D N"], weights: Float[Array, " N"]) -> Float[Array, "C B"]:
        """The broad field whose changes to the next site best match `steps`, of which some are NaN.

        In flat places the image's gradient is the field's, whatever the class.
        """
        broad = np.flatnonzero(self.degrees <= _BROAD_DEGREE)
        coefficients = jnp.zeros((len(steps), len(self.means)), jnp.float32)
        if not len(broad):
            return coefficients
        axes = range(len(self.shape))
        tables = [
            jnp.stack([jnp.diff(table, append=table[:, -1:]) if along == axis else table for along in axes])
            for axis, table in enumerate(self.tables)
        ]
        design = _products(tables, _orders(self.shape, self.degree)[broad], sites).swapaxes(0, 1)
        known = (jnp.isfinite(steps[0]) * weights[None]).ravel()
        fit = jax.vmap(lambda step: least_squares(design.reshape(len(broad), -1), jnp.nan_to_num(step.ravel()), known))
        return coefficients.at[:, broad].set(fit(steps))

    def on_grid(self, coefficients: Float[Array, "C B"]) -> Float[Array, "C *grid"]:
        tables = self.tables
        field = jnp.zeros((len(coefficients), *map(len, tables)), jnp.float32)
        field = field.at[:, *_orders(self.shape, self.degree).T].set(coefficients)
        field = field.at[:, *[0] * len(tables)].set(-dot(coefficients, self.means))
        for table in tables:
            field = jnp.tensordot(field, table, (1, 0), precision="highest")
        return field


def _products(tables: Sequence[Array], orders: np.ndarray, sites: Sites) -> Float[Array, "... B N"]:
    factors = zip(tables, orders.T, sites.coordinates, strict=True)
    return functools.reduce(
        jnp.multiply, (jnp.take(table[..., order, :], at, axis=-1, mode="clip") for table, order, at in factors)
    )


def _legendre(used: Bool[Array, " length"], degree: int) -> Float[Array, "orders length"]:
    """The polynomials from the first used place to the last."""
    places = jnp.arange(len(used), dtype=jnp.float32)
    first, last = places.min(where=used, initial=len(used)), places.max(where=used, initial=0)
    along = jnp.clip((2 * places - first - last) / jnp.maximum(last - first, 1), -1, 1)
    rows = [jnp.ones_like(along), along]
    for order in range(1, degree):
        rows.append(((2 * order + 1) * along * rows[-1] - order * rows[-2]) / (order + 1))
    return unfused(lambda: jnp.stack(rows[: min(degree + 1, len(used))]))


def _orders(shape: Shape, degree: int) -> np.ndarray:
    orders = itertools.product(*(range(min(degree + 1, size)) for size in shape))
    return np.array([order for order in orders if 0 < sum(order) <= degree], int).reshape(-1, len(shape))


class Bias(eqx.Module):
    coefficients: Float[Array, "C B"]
    slope: Float[Array, " C"]

    def remove(self, values: Float[Array, "C ..."], field: Float[Array, "C ..."]) -> Float[Array, "C ..."]:
        return (values - field) / self.gain(field)

    def gain(self, field: Float[Array, "C ..."]) -> Float[Array, "C ..."]:
        return jnp.maximum(1 + trailing(self.slope, field.ndim) * field, _LEAST_GAIN)

    def refit(
        self,
        basis: Basis,
        observed: Float[Array, "C N"],
        means: Float[Array, "K C"],
        weights: Float[Array, "K N"],
        variances: Float[Array, " C"],
        steepest: Float[Array, " C"],
        settled: ArrayLike,
    ) -> "Bias":
        """Least squares for the field, and then for the slope, which lies between 0 and `steepest`.

        A true field moves all classes alike, and a tissue that differs by region does not. So the field is
        shrunk by as much as the odd and the even classes would gain from a field each. That waits until the
        fit has `settled`, because wrong labels make classes disagree too.
        """
        if not len(basis.means):
            return self
        mass, odd = weights.sum(0), dot(jnp.argsort(jnp.argsort(means[:, 0])) % 2 * 1.0, weights)
        expected = dot(means.T, weights) / jnp.maximum(mass, 1e-30)[None]
        precision = basis.prior_precision * jnp.maximum(mass.sum() / _INDEPENDENT_SITES, 1)
        broad = np.flatnonzero(basis.degrees <= _BROAD_DEGREE)

        def channel(slope: Array, residual: Array, true: Array, variance: Array, top: Array) -> "Bias":
            design, ridge = basis.at_sites * (1 + slope * true)[None], variance * precision
            coefficients, explained = _regress(design, residual, ridge, mass)

            def disagreement() -> Array:
                groups = jnp.stack([odd, mass - odd, mass])
                parts = jax.vmap(_regress, (None, None, None, 0))(design[broad], residual, ridge[broad], groups)[1]
                return jnp.maximum(parts[0] + parts[1] - parts[2], 0)

            doubt = jnp.count_nonzero(coefficients) * variance + lax.cond(settled, disagreement, lambda: 0 * variance)
            coefficients *= jnp.maximum(1 - _CAUTION * doubt / jnp.maximum(explained, 1e-20), 0)

            field = dot(coefficients, basis.at_sites)
            lever, stiffness = field * true, variance / (top + 1e-6) ** 2
            pull = dot(mass * lever, residual - field) + stiffness * top
            return Bias(coefficients, jnp.clip(pull / (dot(mass, lever**2) + stiffness), 0, top))

        return jax.vmap(channel)(self.slope, observed - expected, expected, variances, steepest)


def _regress(design: Float[Array, "B N"], target: Array, ridge: Array, weights: Array) -> tuple[Array, Array]:
    """Ridge regression's coefficients, and the sum of squares that they explain."""
    projection = dot(design, weights * target)
    coefficients = solve_normal(dot(design * weights[None], design.T) + jnp.diag(ridge), projection)
    return coefficients, dot(coefficients, projection)
