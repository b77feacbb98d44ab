"""Priors on pairs of neighbouring sites."""

import abc
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, Shape
from mrfjax.core.values import as_float, as_offsets, is_concrete
from mrfjax.energies.factors import Factor, Table
from mrfjax.energies.incidence import as_members, require_on_grid
from mrfjax.energies.mrf import Prior

Weights = ArrayLike | Sequence[ArrayLike]
Neighbours = int | Sequence[Sequence[int]] | None


class PairPrior(Prior):
    """The sum over edges `(p, p + offset)` of `weight * table[labels[p], labels[p + offset]]`.

    Args:
        weights: One number, or an entry per offset. An entry is a number, or an array with a weight per
            edge, shorter than the grid by the offset's length on each axis. An edge counts once.
        neighbours: 4 or 8 in 2-D, 6, 18 or 26 in 3-D, or one offset for each pair of opposite neighbours.
            The default is one offset per axis.
        spacing: The size of a voxel on each axis. Each weight is divided by its edge's length, in units
            of the finest spacing.
        edges: `(E, 2)` pairs of sites, for any graph in place of the grid. The unary costs then have shape (N, K),
            and `weights` is one number or E. An edge that is listed twice counts twice.
    """

    weights: Array | tuple[Array, ...]
    spacing: Array | None
    edges: Int[Array, "E 2"] | None
    neighbours: int | tuple[Offset, ...] | None = eqx.field(static=True)

    def __init__(self, weights: Weights, neighbours: Neighbours, spacing: ArrayLike | None, edges: ArrayLike | None):
        if edges is not None and not (neighbours is None and spacing is None):
            raise ValueError("neighbours and spacing describe a grid: with edges, put them in the weights")
        self.edges = None if edges is None else as_members("edges", edges, 2)
        self.weights = (
            tuple(map(as_float, weights)) if isinstance(weights, tuple | list) and edges is None else as_float(weights)
        )
        self.neighbours = _static(neighbours)
        self.spacing = None if spacing is None else as_float(spacing)
        if self.spacing is not None and is_concrete(self.spacing) and not np.all(np.asarray(self.spacing) > 0):
            raise ValueError(f"spacing must be positive, but got {spacing}")

    @abc.abstractmethod
    def potential(self, num_labels: int) -> Table:
        """The cost of each pair of labels."""

    def check(self, shape: Shape) -> None:
        if self.edges is not None:
            require_on_grid("edges", self.edges, shape)

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[Factor]:
        if self.edges is not None:
            table = self.potential(num_labels)
            return [Factor.listed(self.edges, jnp.asarray(self.weights), table, mask)] if len(self.edges) else []
        offsets = grid.neighbourhood(self.neighbours, mask.ndim)
        shared = not isinstance(self.weights, tuple) and self.weights.ndim == 0
        weights = [jnp.asarray(self.weights)] * len(offsets) if shared else list(self.weights)
        if len(weights) != len(offsets):
            raise ValueError(f"expected one weight, or one entry for each of {offsets}, but got {len(weights)}")
        if self.spacing is not None:
            if self.spacing.shape != (mask.ndim,):
                raise ValueError(f"spacing must have {mask.ndim} entries, but has shape {self.spacing.shape}")
            lengths = [
                jnp.linalg.norm(np.array(offset, np.float32) * self.spacing / self.spacing.min()) for offset in offsets
            ]
            weights = [weight / length for weight, length in zip(weights, lengths, strict=True)]
        table = self.potential(num_labels)
        return [
            Factor.place(((0,) * mask.ndim, offset), weight, table, mask)
            for offset, weight in zip(offsets, weights, strict=True)
        ]

    def specialised(self) -> Prior:
        # The short cut for banded tables takes the largest entry for the dearest, which a negative weight upsets.
        weights = jax.tree.leaves(self.weights)
        repels = is_concrete(weights) and any(np.any(np.asarray(weight) < 0) for weight in weights)
        return Structured(self, None, False) if repels else self


class Structured(Prior):
    """A pair prior whose table's structure was read from its values."""

    prior: PairPrior
    band: int | None = eqx.field(static=True)
    linear: bool = eqx.field(static=True)

    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> list[Factor]:
        table = Table(self.prior.potential(num_labels).values, self.band, self.linear)
        return [eqx.tree_at(lambda f: f.potential, factor, table) for factor in self.prior.factors(mask, num_labels)]


class Potts(PairPrior):
    """`weight` for each edge whose labels differ. Eq. 4 of Wu and Chung counts edges twice: it is `Potts(2.0)`."""

    def __init__(
        self,
        weight: Weights = 1.0,
        *,
        neighbours: Neighbours = None,
        spacing: ArrayLike | None = None,
        edges: ArrayLike | None = None,
    ):
        super().__init__(weight, neighbours, spacing, edges)

    def potential(self, num_labels: int) -> Table:
        return Table(1 - jnp.eye(num_labels, dtype=jnp.float32), band=0)


class _Truncated(PairPrior):
    cutoff: float = eqx.field(static=True)
    power: eqx.AbstractClassVar[int]

    def __init__(
        self,
        weight: Weights,
        cutoff: float,
        *,
        neighbours: Neighbours = None,
        spacing: ArrayLike | None = None,
        edges: ArrayLike | None = None,
    ):
        super().__init__(weight, neighbours, spacing, edges)
        self.cutoff = float(cutoff)
        if not self.cutoff > 0:
            raise ValueError(f"the cutoff must be positive, but got {cutoff}")

    def potential(self, num_labels: int) -> Table:
        distances = np.abs(np.subtract.outer(np.arange(num_labels), np.arange(num_labels)))
        return Table.of(np.minimum(distances**self.power, self.cutoff))


class TruncatedLinear(_Truncated):
    """`weight * min(|a - b|, cutoff)` for an edge with labels `a` and `b`. The cutoff is static."""

    power = 1


class TruncatedQuadratic(_Truncated):
    """`weight * min((a - b)^2, cutoff)` for an edge with labels `a` and `b`. The cutoff is static."""

    power = 2


class Pairwise(PairPrior):
    """`weight * table[a, b]` for an edge with labels `a` and `b`. The table may be asymmetric or hold `inf`.

    With `edges`, it may also be `(E, K, K)`, a table for each.
    """

    table: Float[Array, "*E K K"]

    def __init__(
        self,
        table: ArrayLike,
        weights: Weights = 1.0,
        *,
        neighbours: Neighbours = None,
        spacing: ArrayLike | None = None,
        edges: ArrayLike | None = None,
    ):
        super().__init__(weights, neighbours, spacing, edges)
        self.table = as_float(table)

    def potential(self, num_labels: int) -> Table:
        if self.edges is not None:
            return Table.for_each(self.table, num_labels, *self.edges.shape)
        if self.table.shape != (num_labels, num_labels):
            raise ValueError(f"{num_labels} labels need a {num_labels}x{num_labels} table, not {self.table.shape}")
        return Table(self.table)

    def specialised(self) -> Prior:
        square = self.table.ndim == 2 and self.table.shape[0] == self.table.shape[1]
        readable = square and is_concrete((self.table, self.weights)) and np.isfinite(np.min(np.asarray(self.table)))
        if readable and super().specialised() is self:
            table = Table.of(np.asarray(self.table) - np.asarray(self.table).min())
            return Structured(self, table.band, table.linear)
        return self


def contrast_weights(
    image: ArrayLike,
    weight: ArrayLike = 1.0,
    *,
    scale: ArrayLike | None = None,
    neighbours: Neighbours = None,
    channel_axis: int | None = None,
) -> tuple[Array, ...]:
    """Edge weights `weight * exp(-d^2 / (2 scale^2))`, where `d` is the image's change across the edge.

    The default `scale` is the root mean square of `d`. Edges at a NaN or infinite voxel get weight zero.
    Give the prior the same `neighbours`.
    """
    image = as_float(image)
    image = image[..., None] if channel_axis is None else jnp.moveaxis(image, channel_axis, -1)
    squares = []
    for offset in grid.neighbourhood(_static(neighbours), image.ndim - 1):
        fits = tuple(max(size - abs(step), 0) for size, step in zip(image.shape, offset, strict=False))
        change = grid.box(grid.shift(image, offset) - image, [max(-step, 0) for step in offset], fits)
        squares.append(jnp.sum(change**2, axis=-1))
    if scale is None:
        total = sum(jnp.sum(square, where=jnp.isfinite(square)) for square in squares)
        variance = total / jnp.maximum(sum(jnp.isfinite(square).sum() for square in squares), 1)
    else:
        variance = as_float(scale) ** 2
    variance = jnp.maximum(variance, np.finfo(np.float32).tiny)
    return tuple(as_float(weight) * jnp.exp(-jnp.nan_to_num(s, nan=math.inf) / (2 * variance)) for s in squares)


def _static(neighbours: Neighbours) -> int | tuple[Offset, ...] | None:
    if neighbours is None:
        return None
    return int(neighbours) if isinstance(neighbours, int | np.integer) else as_offsets(neighbours)
