"""Energies: functions of a labelling, which solvers minimise."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import devices, grid
from mrfjax.core.grid import Shape
from mrfjax.core.values import as_float, as_mask, as_pytree, is_concrete
from mrfjax.core.xla import unfused
from mrfjax.energies.colouring import independent_sets
from mrfjax.energies.factors import Factor
from mrfjax.energies.graph import DenseTerm, FactorGraph
from mrfjax.energies.incidence import Members
from mrfjax.energies.labelwise import least


class Prior(eqx.Module):
    """A sum of local terms. Subclass it to add a kind of prior."""

    @abc.abstractmethod
    def factors(self, mask: Bool[Array, "*grid"], num_labels: int) -> Sequence[Factor | DenseTerm]:
        """The terms on this grid, each made by `Factor.place`."""

    def check(self, shape: Shape) -> None:
        """Raise if the prior's values do not suit this grid. `MRF` calls this while they can still be read."""

    def specialised(self) -> "Prior":
        """The same prior, with any structure in its values made static. `solve` calls this before it traces."""
        return self


class MRF(eqx.Module):
    """The energy `sum_p unary[p, labels[p]]` plus the priors.

    Sites outside `mask` cost nothing, and neither does any clique that holds one. Solvers label them 0.
    An infinite unary cost forbids a label.
    """

    unary: Float[Array, "*grid K"]
    priors: tuple[Prior, ...]
    mask: Bool[Array, "*grid"] | None

    # `jax.jit(mrf)` needs a hash, which arrays lack.
    __hash__ = object.__hash__

    def __init__(self, unary: ArrayLike, *priors: Prior, mask: ArrayLike | None = None):
        self.unary = as_float(unary)
        if self.unary.ndim < 2 or self.unary.size == 0:
            raise ValueError(f"unary must have shape (*grid, K) and not be empty, but has {self.unary.shape}")
        for prior in priors:
            if not isinstance(prior, Prior):
                raise TypeError(f"expected a prior such as Potts(1.0), but got {type(prior).__name__}")
            prior.check(self.shape)
        self.priors = priors
        self.mask = None if mask is None else jnp.asarray(as_mask(mask))
        if self.mask is not None and self.mask.shape != self.shape:
            raise ValueError(f"the mask has shape {self.mask.shape}, but the grid has {self.shape}")

    @property
    def shape(self) -> Shape:
        return self.unary.shape[:-1]

    @property
    def num_labels(self) -> int:
        return self.unary.shape[-1]

    @property
    def inside(self) -> Bool[Array, "*grid"]:
        return jnp.ones(self.shape, bool) if self.mask is None else self.mask

    def terms(self, mesh: Mesh | None = None) -> tuple[tuple[Factor, ...], tuple[DenseTerm, ...]]:
        inside = devices.split(self.inside, mesh)
        terms = [term for prior in self.priors for term in prior.factors(inside, self.num_labels)]
        factors = tuple(term.tabulated(self.num_labels) for term in terms if isinstance(term, Factor))
        if any(factor.is_listed for factor in factors):
            factors = tuple(listed for listed in map(Factor.as_list, factors) if listed.weight.size)
        return factors, tuple(term for term in terms if isinstance(term, DenseTerm))

    def graph(self, mesh: Mesh | None = None) -> tuple[FactorGraph, Float[Array, ""]]:
        """The factor graph, and the constant that it leaves out. That is not finite if a unary cost is invalid."""
        unary = unfused(lambda: jnp.moveaxis(devices.split(self.unary, mesh), -1, 0))
        terms, dense = self.terms(mesh)
        unary = sum((factor.as_unary(self.num_labels) for factor in terms if factor.is_unary), unary)
        factors = [factor for factor in terms if not factor.is_unary]
        if self.mask is not None:
            only_zero = jnp.full((self.num_labels,) + (1,) * self.mask.ndim, jnp.inf, jnp.float32).at[0].set(0)
            unary = unfused(lambda: jnp.where(self.inside[None], unary, only_zero))
        floor = unfused(lambda: least(lambda label: unary[label], self.num_labels, jnp.minimum))
        constant = floor.sum()
        for number, factor in enumerate(factors):
            factors[number], least_cost = factor.lowered()
            constant += least_cost
        graph = FactorGraph(unary - floor[None], tuple(factors), devices.split(self.inside, mesh), mesh, dense)
        if graph.listed:
            graph = dataclasses.replace(graph, colours=independent_sets([f.incidence for f in factors], *self.shape))
        return graph, constant

    def __call__(self, labels: ArrayLike) -> Float[Array, ""]:
        """The energy. A label outside 0..K-1 is an error, or gives NaN under `jit`."""
        return _mrf_energy(self, checked_labels(labels, self.shape, self.num_labels, self.mask))


def invalid_values(graph: FactorGraph, constant: Array) -> dict[str, Bool[Array, ""]]:
    """Messages about costs that define no energy, each with whether it applies."""
    arrays = [factor.weight for factor in graph.factors] + [f.potentials(graph.num_labels) for f in graph.factors]
    return {
        "an edge is a self-loop, or holds a site that is out of range": _has_faulty_sites(graph),
        "the costs of a site or an edge are NaN, -inf or all infinite: mend them, or leave it out of the mask": (
            ~jnp.isfinite(constant)
        ),
        "a prior's weight, table or potential holds NaN or -inf": ~jnp.all(
            jnp.array([a.min() > -jnp.inf for a in arrays])
        ),
    }


def _has_faulty_sites(graph: FactorGraph) -> Bool[Array, ""]:
    return jnp.array([f.incidence.is_faulty() for f in graph.factors if isinstance(f.incidence, Members)], bool).any()


@jax.jit
def _mrf_energy(mrf: MRF, labels: Array) -> Array:
    labels = jnp.where(mrf.inside, labels, 0)
    unary = jnp.where(mrf.inside[None], jnp.moveaxis(mrf.unary, -1, 0), 0)
    factors, dense = mrf.terms()
    graph = FactorGraph(unary, factors, mrf.inside, dense=dense)
    energy = graph.costs(grid.pad(labels, [0] * labels.ndim, graph.reach)).sum()
    return jnp.where(jnp.all((labels >= 0) & (labels < mrf.num_labels)) & ~_has_faulty_sites(graph), energy, jnp.nan)


class BlackBox(eqx.Module):
    """Any traceable function from an int32 labelling of `shape` to a number.

    A plain function is static, so arrays in its closure compile into the program. To keep them traced, pass a
    callable pytree, such as an `equinox.Module` or `jax.tree_util.Partial(fn, data)`.
    """

    fn: Callable[[Array], Array]
    shape: Shape = eqx.field(static=True)
    num_labels: int = eqx.field(static=True)

    __hash__ = object.__hash__

    def __init__(self, fn: Callable[[Array], Array], shape: Sequence[int], num_labels: int):
        self.fn = as_pytree(fn)
        self.shape = tuple(int(size) for size in shape)
        self.num_labels = int(num_labels)
        if min(self.shape, default=0) < 1 or self.num_labels < 1:
            raise ValueError(f"need at least one site and one label, but got {self.shape} and {num_labels}")

    def __call__(self, labels: ArrayLike) -> Float[Array, ""]:
        energy = jnp.asarray(self.fn(checked_labels(labels, self.shape, self.num_labels, None)), jnp.float32)
        if energy.shape:
            raise ValueError(f"a BlackBox function must return one number, but gave shape {energy.shape}")
        return energy


class Opaque(eqx.Module):
    """A `BlackBox`, with the part of `FactorGraph`'s interface that sampling needs."""

    box: BlackBox
    mesh: Mesh | None = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        return self.box.shape

    @property
    def num_labels(self) -> int:
        return self.box.num_labels

    @property
    def num_sites(self) -> int:
        return math.prod(self.shape)

    @property
    def inside(self) -> Bool[Array, "*grid"]:
        return jnp.ones(self.shape, bool)

    @property
    def reach(self) -> grid.Offset:
        return (0,) * len(self.shape)

    @property
    def allowed(self) -> Bool[Array, "K *grid"]:
        return jnp.ones((self.num_labels, *self.shape), bool)

    def __call__(self, labels: Int[Array, "*grid"]) -> Float[Array, ""]:
        return self.box(labels)

    def energies(self, samples: Int[Array, "*grid S"]) -> Float[Array, " S"]:
        return jax.vmap(self.box, in_axes=-1)(samples)


Energy = MRF | BlackBox


def checked_labels(labels: ArrayLike, shape: Shape, num_labels: int, mask: Array | None) -> Array:
    given = np.asarray(labels) if is_concrete(labels) else jnp.asarray(labels)
    if given.shape != shape:
        raise ValueError(f"the labels have shape {given.shape}, but the grid has {shape}")
    if given.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, but have dtype {given.dtype}")
    if is_concrete((labels, mask)):
        used = given if mask is None else given[np.asarray(mask)]
        wrong = used[(used < 0) | (used >= num_labels)]
        if wrong.size:
            raise ValueError(f"labels must lie in 0..{num_labels - 1}, but got {wrong[0]}")
    return jnp.asarray(given.astype(np.int32))
