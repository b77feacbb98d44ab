"""Small dense linear algebra."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float


def dot(first: ArrayLike, second: ArrayLike) -> Array:
    """A matrix product at full float32 precision, which accelerators do not give by default."""
    return jnp.matmul(first, second, precision="highest")


@jax.jit
def solve_normal(gram: Float[Array, "F F"], right: Float[Array, " F"]) -> Float[Array, " F"]:
    """Solve normal equations, which may be singular, by Gauss-Jordan elimination with a slight ridge.

    `jnp.linalg.solve` would load SciPy's LAPACK, which takes longer than all of EM's solves together.
    """
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    ridge = 1e-5 * jnp.diagonal(gram).mean() + 1e-20

    def eliminate(index: Array, rows: Array) -> Array:
        pivot_row = rows[index] / jnp.maximum(rows[index, index], ridge)
        return (rows - jnp.outer(rows[:, index], pivot_row)).at[index].set(pivot_row)

    return lax.fori_loop(0, len(gram), eliminate, jnp.column_stack([gram + ridge * identity, right]))[:, -1]


def least_squares(features: Float[Array, "F N"], target: Float[Array, " N"], weights: Float[Array, " N"]) -> Array:
    weighted = features * weights[None]
    return solve_normal(dot(weighted, features.T), dot(weighted, target))
