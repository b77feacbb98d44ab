"""Small dense linear algebra, without SciPy's LAPACK, which takes longer to load than all of EM's solves to run."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

TINY = 1e-20
"""Keeps a quotient of two empty sums finite."""

# Beside the mean of a Gram matrix's diagonal: some tens of float32's rounding errors.
_RIDGE = 1e-5


def dot(first: ArrayLike, second: ArrayLike) -> Array:
    """A matrix product at full float32 precision, which accelerators do not give by default."""
    return jnp.matmul(first, second, precision="highest")


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """A quotient whose denominator is a sum of weights or squares, which may be empty."""
    return jnp.divide(numerator, jnp.maximum(denominator, TINY))


@jax.jit
def inverse_cholesky(gram: Float[Array, "F F"]) -> Float[Array, "F F"]:
    """The lower triangular matrix that makes features of this Gram matrix orthonormal. That may be singular."""
    identity, order = jnp.eye(len(gram), dtype=gram.dtype), jnp.arange(len(gram))
    ridge = _RIDGE * jnp.diagonal(gram).mean() + TINY

    def eliminate(index: Array, rows: Array) -> Array:
        scale = lax.rsqrt(jnp.maximum(rows[index, index], ridge))
        pivot_row = rows[index] * scale
        reduced = rows - jnp.outer(jnp.where(order > index, rows[:, index] * scale, 0), pivot_row)
        return jnp.where((order == index)[:, None], pivot_row[None], reduced)

    return lax.fori_loop(0, len(gram), eliminate, jnp.hstack([gram + ridge * identity, identity]))[:, len(gram) :]


def solve_normal(gram: Float[Array, "F F"], right: Float[Array, " F"]) -> Float[Array, " F"]:
    factor = inverse_cholesky(gram)
    return dot(dot(factor, right), factor)


def least_squares(features: Float[Array, "F N"], target: Float[Array, " N"], weights: Float[Array, " N"]) -> Array:
    weighted = features * weights[None]
    return solve_normal(dot(weighted, features.T), dot(weighted, target))
