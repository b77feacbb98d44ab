"""Which sites each of a factor's cliques holds, and how values travel between sites and cliques.

Arrays over sites or cliques have `lead` axes in front, such as labels, and any number behind, such as samples.
"""

import abc
import functools
import itertools
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset, Shape
from mrfjax.core.values import is_concrete


class Incidence(eqx.Module):
    shared_sites: eqx.AbstractClassVar[bool]
    """Whether a site can hold the same place in several cliques."""

    @abc.abstractmethod
    def __len__(self) -> int:
        """The sites in a clique."""

    @abc.abstractmethod
    def at_site(self, values: Array, place: int, lead: int = 0) -> Array:
        """For each clique, the value at one of its sites."""

    @abc.abstractmethod
    def to_site(self, values: Array, place: int, lead: int = 0) -> Array:
        """For each site, the sum over the cliques in which it has this place."""

    @abc.abstractmethod
    def least_to_site(self, values: Array, place: int, ceiling: ArrayLike) -> Array:
        """`to_site` with a minimum for the sum. A site in no clique gets `ceiling`."""

    def least_around(self, values: Array, ceiling: ArrayLike) -> Array:
        """For each site, the least value in any clique that holds it."""
        least = functools.reduce(jnp.minimum, self.at_sites(values))
        return functools.reduce(jnp.minimum, (self.least_to_site(least, place, ceiling) for place in range(len(self))))

    def at_sites(self, values: Array, lead: int = 0) -> list[Array]:
        return [self.at_site(values, place, lead) for place in range(len(self))]


class Shifts(Incidence):
    """A clique on the sites `p + offsets`, at each position `p` of a grid. The least offset on each axis is 0."""

    offsets: tuple[Offset, ...] = eqx.field(static=True)

    shared_sites: ClassVar = False

    def __len__(self) -> int:
        return len(self.offsets)

    def at_site(self, values: Array, place: int, lead: int = 0) -> Array:
        return grid.shift(values, (0,) * lead + self.offsets[place])

    def to_site(self, values: Array, place: int, lead: int = 0) -> Array:
        return grid.shift(values, [0] * lead + [-step for step in self.offsets[place]])

    def least_to_site(self, values: Array, place: int, ceiling: ArrayLike) -> Array:
        return grid.shift(values, [-step for step in self.offsets[place]], ceiling)


class Members(Incidence):
    """A list of cliques on sites that are numbered along one axis."""

    indices: Int[Array, "places cliques"]
    num_sites: int = eqx.field(static=True)

    shared_sites: ClassVar = True

    def __len__(self) -> int:
        return len(self.indices)

    def at_site(self, values: Array, place: int, lead: int = 0) -> Array:
        return jnp.take(values, self.indices[place], axis=lead, mode="clip")

    def to_site(self, values: Array, place: int, lead: int = 0) -> Array:
        rows = jnp.moveaxis(values, lead, 0)
        sums = jnp.zeros((self.num_sites, *rows.shape[1:]), rows.dtype)
        return jnp.moveaxis(sums.at[self.indices[place]].add(rows, wrap_negative_indices=False), 0, lead)

    def least_to_site(self, values: Array, place: int, ceiling: ArrayLike) -> Array:
        ceilings = jnp.full(self.num_sites, ceiling, values.dtype)
        return ceilings.at[self.indices[place]].min(values, wrap_negative_indices=False)

    def is_faulty(self) -> Bool[Array, ""]:
        """Whether a site is out of range, or twice in one clique."""
        twice = [jnp.any(first == second) for first, second in itertools.combinations(self.indices, 2)]
        return functools.reduce(jnp.logical_or, twice, jnp.any((self.indices < 0) | (self.indices >= self.num_sites)))


def as_members(name: str, sites: ArrayLike, size: int | None = None) -> Int[Array, "F n"]:
    """A user's rows of sites, checked as far as they can be read here."""
    given = np.asarray(sites) if is_concrete(sites) else jnp.asarray(sites)
    if given.shape == (0,):
        given = np.empty((0, size or 1), np.int32)
    if given.ndim != 2 or given.shape[1] != (size or max(given.shape[1], 1)):
        raise ValueError(f"{name} must have a row of {size or 'some'} sites for each, but have shape {given.shape}")
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, but have dtype {given.dtype}")
    if isinstance(given, np.ndarray):
        _require_below(name, given, 2**31)
        for first, second in itertools.combinations(given.T, 2):
            for row in np.flatnonzero(first == second)[:1]:
                raise ValueError(
                    f"{name}[{row}] is {given[row].tolist()}, a self-loop: put its cost in the unary costs"
                )
    with jax.ensure_compile_time_eval():
        return jnp.asarray(given.astype(np.int32))


def require_on_grid(name: str, sites: Int[Array, "F n"], shape: Shape) -> None:
    if len(shape) != 1:
        raise ValueError(f"with {name}, unary must have shape (N, K), but its grid is {shape}: reshape it")
    if is_concrete(sites):
        _require_below(name, np.asarray(sites), shape[0])


def _require_below(name: str, sites: np.ndarray, limit: int) -> None:
    if sites.size and not 0 <= sites.min() <= sites.max() < limit:
        row = np.flatnonzero(((sites < 0) | (sites >= limit)).any(1))[0]
        allowed = f"0..{limit - 1}" if limit < 2**31 else "0..N-1"
        raise ValueError(f"{name}[{row}] is {sites[row].tolist()}, which is out of range: sites are {allowed}")
