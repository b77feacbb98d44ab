"""A smooth bias field for each channel: `observed = true + field * (1 + slope * true)`.

With values measured from their mean, that is a gain about the origin `-1 / slope`. The origin is estimated
too, so adding a constant to an image changes nothing, and a slope of 0 is additive shading.
"""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mrfjax.energies.graph import trailing
from mrfjax.estimation.algebra import dot, solve_normal
from mrfjax.estimation.sites import Sites
from mrfjax.grid import Shape

# The prior's standard deviation for a term of degree 1, in units of the image's. It falls as degree squared.
_PRIOR_SIGMA = 0.5
# Real residuals are correlated, so however many sites there are, they outweigh the prior only as this many.
_INDEPENDENT_SITES = 2000.0
# A field is shrunk to nothing unless it explains this many times what noise would let it.
_SIGNIFICANCE = 2.0
_LEAST_GAIN = 0.2


class Basis(eqx.Module):
    """Products of Legendre polynomials up to a total degree, each less its mean over the sites."""

    at_sites: Float[Array, "B N"]
    means: Float[Array, " B"]
    degree: int = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    @staticmethod
    def on(sites: Sites, degree: int) -> "Basis":
        tables, orders = _tables(sites.shape, degree), _orders(sites.shape, degree)
        products = jnp.ones((len(orders), len(sites.index)), jnp.float32)
        for table, order, coordinate in zip(tables, orders.T, sites.coordinates, strict=True):
            products *= jnp.take(table[order], coordinate, axis=1, mode="clip")
        means = sites.mean(products)
        return Basis(products - means[:, None], means, degree, sites.shape)

    def up_to(self, degree: ArrayLike) -> "Basis":
        """The same basis, with the terms above a degree set to zero."""
        kept = jnp.less_equal(_orders(self.shape, self.degree).sum(1), degree)
        return Basis(self.at_sites * kept[:, None], self.means, self.degree, self.shape)

    @property
    def prior_precision(self) -> Float[np.ndarray, " B"]:
        return np.float32((_orders(self.shape, self.degree).sum(1) ** 2 / _PRIOR_SIGMA) ** 2)

    def on_grid(self, coefficients: Float[Array, "C B"]) -> Float[Array, "C *grid"]:
        tables = _tables(self.shape, self.degree)
        field = jnp.zeros((len(coefficients), *map(len, tables)), jnp.float32)
        field = field.at[:, *_orders(self.shape, self.degree).T].set(coefficients)
        field = field.at[:, *[0] * len(tables)].set(-dot(coefficients, self.means))
        for table in tables:
            field = jnp.tensordot(field, table, (1, 0), precision="highest")
        return field


def _tables(shape: Shape, degree: int) -> list[np.ndarray]:
    vander = np.polynomial.legendre.legvander
    return [np.float32(vander(np.linspace(-1, 1, size), min(degree, size - 1)).T) for size in shape]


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
        expected: Float[Array, "C N"],
        weights: Float[Array, " N"],
        variances: Float[Array, " C"],
        steepest: Float[Array, " C"],
    ) -> "Bias":
        """Least squares for the field, and then for the slope, which lies between 0 and `steepest`."""
        if not len(basis.means):
            return self
        count = jnp.maximum(weights.sum(), 1e-20)

        def channel(slope: Array, residual: Array, true: Array, variance: Array, top: Array) -> "Bias":
            design = basis.at_sites * (1 + slope * true)[None]
            prior = jnp.diag(basis.prior_precision) * jnp.maximum(count / _INDEPENDENT_SITES, 1)
            normal = dot(design * weights[None], design.T) + variance * prior
            projection = dot(design, weights * residual)
            coefficients = solve_normal(normal, projection)
            explained = jnp.maximum(dot(coefficients, projection), 1e-20)
            coefficients *= jnp.maximum(1 - _SIGNIFICANCE * jnp.count_nonzero(projection) * variance / explained, 0)

            field = dot(coefficients, basis.at_sites)
            lever, stiffness = field * true, variance / (top + 1e-6) ** 2
            pull = dot(weights * lever, residual - field) + stiffness * top
            return Bias(coefficients, jnp.clip(pull / (dot(weights, lever**2) + stiffness), 0, top))

        return jax.vmap(channel)(self.slope, observed - expected, expected, variances, steepest)
