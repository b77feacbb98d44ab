"""Which sites each of a factor's cliques holds, and how values travel between sites and cliques.

Arrays over sites or cliques have `lead` axes in front, such as labels, and any number behind, such as samples.
"""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from mrfjax.core import grid
from mrfjax.core.grid import Offset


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

    def at_sites(self, values: Array, lead: int = 0) -> list[Array]:
        return [self.at_site(values, place, lead) for place in range(len(self))]


class Shifts(Incidence):
    """A clique on the sites `p + offsets`, at each position `p` of a grid. The least offset on each axis is 0."""

    offsets: tuple[Offset, ...] = eqx.field(static=True)

    shared_sites: ClassVar = False

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def offset(self) -> Offset:
        """From the first site to the second."""
        return tuple(b - a for a, b in zip(*self.offsets, strict=True))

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
