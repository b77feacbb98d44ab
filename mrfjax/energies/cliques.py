"""Priors on cliques of any size."""

import functools
import itertools
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mrfjax.core.grid import Offset
from mrfjax.core.values import as_float, as_offsets, as_pytree
from mrfjax.energies.factors import Factor
from mrfjax.energies.mrf import Prior


class Cliques(Prior):
    """The sum of `weight * potential(labels at p + offsets)` over every `p` at which the clique fits.

    `potential` maps an int32 vector, with a label per offset, to a number. A plain function is static;
    a callable pytree keeps its arrays traced.
    """

    offsets: tuple[Offset, ...] = eqx.field(static=True)
    potential: Callable[[Array], Array]
    weight: Array

    def __init__(self, offsets: Sequence[Sequence[int]], potential: Callable[[Array], Array], weight: ArrayLike = 1.0):
        self.offsets = as_offsets(offsets)
        self.potential = as_pytree(potential)
        self.weight = as_float(weight)
        if not self.offsets or len(set(self.offsets)) < len(self.offsets):
            raise ValueError(f"a clique needs one or more distinct offsets, but got {self.offsets}")

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[Factor]:
        if any(len(offset) != mask.ndim for offset in self.offsets):
            raise ValueError(f"offsets on this grid have {mask.ndim} entries, but got {self.offsets}")
        return [Factor.place(self.offsets, self.weight, _Sitewise(self.potential), mask)]


class _Sitewise(eqx.Module):
    """A potential of one clique, applied to arrays of labels."""

    potential: Callable[[Array], Array]

    def __call__(self, *labels: Array) -> Array:
        def one(*clique: Array) -> Array:
            cost = jnp.asarray(self.potential(jnp.stack(clique).astype(jnp.int32)), jnp.float32)
            if cost.shape:
                raise ValueError(f"a potential must return one number, but gave shape {cost.shape}")
            return cost

        return jnp.vectorize(one)(*labels)


class MultiLevelLogistic(Prior):
    """`weight` for each clique whose labels are not all equal.

    Cliques of `size` 4 are the unit squares in each plane of two axes. Those of size 3 are the four corners
    of each square.
    """

    weight: Array
    size: int = eqx.field(static=True)

    def __init__(self, weight: ArrayLike = 1.0, *, size: int = 4):
        if size not in (3, 4):
            raise ValueError(f"size must be 3 or 4, but got {size}; for pairs, use Potts")
        self.weight = as_float(weight)
        self.size = size

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[Factor]:
        if mask.ndim < 2:
            raise ValueError(f"MultiLevelLogistic needs a grid of two or more axes, but got {mask.shape}")
        axes = np.eye(mask.ndim, dtype=int)
        squares = [as_offsets(np.array([0 * u, u, v, u + v]).tolist()) for u, v in itertools.combinations(axes, 2)]
        cliques = [clique for square in squares for clique in itertools.combinations(square, self.size)]
        return [Factor.place(clique, self.weight, _any_differ, mask) for clique in cliques]


def _any_differ(first: Array, *others: Array) -> Array:
    return functools.reduce(jnp.logical_or, (first != other for other in others)).astype(jnp.float32)


class Frame(Prior):
    """The FRAME prior of Zhu, Wu and Mumford: the sum over sites and filters of a potential of the response.

    Args:
        filters: Kernels, correlated with the labelling wherever they fit. Their support is static.
        potential: An elementwise function of the response, or one for each filter.
        weight: A factor on the whole sum.
    """

    kernels: tuple[Float[Array, " taps"], ...]
    supports: tuple[tuple[Offset, ...], ...] = eqx.field(static=True)
    potentials: tuple[Callable[[Array], Array], ...]
    weight: Array

    def __init__(
        self,
        filters: Sequence[ArrayLike],
        potential: Callable[[Array], Array] | Sequence[Callable[[Array], Array]] = jnp.abs,
        weight: ArrayLike = 1.0,
    ):
        arrays = [np.asarray(kernel, np.float32) for kernel in filters]
        potentials = potential if isinstance(potential, Sequence) else [potential] * len(arrays)
        if len(potentials) != len(arrays):
            raise ValueError(f"{len(arrays)} filters need one potential or as many, but got {len(potentials)}")
        if not all(kernel.any() for kernel in arrays):
            raise ValueError("each filter needs an entry that is not zero")
        self.kernels = tuple(as_float(kernel[kernel != 0]) for kernel in arrays)
        self.supports = tuple(as_offsets(np.argwhere(kernel).tolist()) for kernel in arrays)
        self.potentials = tuple(map(as_pytree, potentials))
        self.weight = as_float(weight)

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[Factor]:
        if any(len(support[0]) != mask.ndim for support in self.supports):
            raise ValueError(f"filters on a grid of shape {mask.shape} must have {mask.ndim} axes")
        return [
            Factor.place(support, self.weight, jax.tree_util.Partial(_of_response, potential, kernel), mask)
            for support, kernel, potential in zip(self.supports, self.kernels, self.potentials, strict=True)
        ]


def _of_response(potential: Callable[[Array], Array], kernel: Array, *labels: Array) -> Array:
    return potential(jnp.asarray(sum(tap * label for tap, label in zip(kernel, labels, strict=True))))
