"""One step's samples. They exist a chunk at a time, and the elite are drawn a second time instead of being kept."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from mrfjax.core import devices, grid, host, xla
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import label_dtype
from mrfjax.energies.mrf import Opaque
from mrfjax.solvers import sampling

Problem = FactorGraph | Opaque
Sampler = Callable[[Int[Array, " S"]], Int[Array, "*grid S"]]
"""From the numbers of some samples to their labels. A number must give the same labels each time."""

# A chunk of this many labels and their costs stays in a CPU's cache.
_DRAWS_PER_CHUNK = 2**20


def independent_sites(problem: Problem, probabilities: Float[Array, "K *grid"], capacity: int, key: Array) -> Sampler:
    """Samples that already extend past the grid by the problem's `reach`, which spares padding each chunk."""
    limits = grid.pad(sampling.thresholds(probabilities), [0] * probabilities.ndim, (0, *problem.reach))
    site_key, sample_key = jax.random.split(key)
    (site_tags,), (sample_tags,) = sampling.tags(site_key, limits.shape[1:]), sampling.tags(sample_key, (capacity,))

    def draw(numbers: Int[Array, " S"]) -> Int[Array, "*grid S"]:
        return xla.unfused_on_cpu(sampling.draw, limits, site_tags, jnp.take(sample_tags, numbers, 1, mode="clip"))

    return draw


class Population(NamedTuple):
    sampler: Sampler
    capacity: int
    chunk_indices: Int[Array, " chunk"]

    @staticmethod
    def of(problem: Problem, sampler: Sampler, capacity: int) -> "Population":
        count = devices.count(problem.mesh)
        chunk = count * xla.lanes(_DRAWS_PER_CHUNK, math.prod(problem.shape), -(-capacity // count))
        indices = devices.split(jnp.arange(chunk, dtype=jnp.int32), problem.mesh)
        return Population(sampler, capacity + -capacity % chunk, indices)

    def draw(self, problem: Problem, numbers: Int[Array, " S"]) -> Int[Array, "*padded S"]:
        samples = self.sampler(numbers).astype(label_dtype(problem.num_labels))
        return grid.pad_to(samples, (*np.add(problem.shape, problem.reach).tolist(), len(numbers)), 0)

    def energies(self, problem: Problem, size: Array) -> Float[Array, " N"]:
        """The first `size` samples' energies. The rest, and any that is NaN, count as infinite."""
        chunk = len(self.chunk_indices)

        def add_chunk(number: Array, energies: Array) -> Array:
            indices = host.checkpoint(number) * chunk + self.chunk_indices
            found = problem.energies(xla.stored(self.draw(problem, indices), problem.num_labels))
            found = jnp.where((indices < size) & ~jnp.isnan(found), found, jnp.inf)
            return lax.dynamic_update_slice(energies, found, (number * chunk,))

        unknown = jnp.full(self.capacity, jnp.inf, jnp.float32)
        return lax.fori_loop(jnp.int32(0), -(-size // chunk), add_chunk, unknown)

    def counts(self, problem: Problem, order: Array, size: Array) -> Float[Array, "K *grid"]:
        """How often each site has each label in the samples `order[:size]`."""
        chunk = len(self.chunk_indices)

        def add_chunk(number: Array, counts: Array) -> Array:
            places = host.checkpoint(number) * chunk + self.chunk_indices
            samples = grid.box(self.draw(problem, order[places]), [0] * len(problem.shape), problem.shape)
            return counts + xla.tally(xla.stored(samples, problem.num_labels), places < size, problem.num_labels)

        none = jnp.zeros((problem.num_labels, *problem.shape), jnp.float32)
        return lax.fori_loop(jnp.int32(0), -(-size // chunk), add_chunk, none)
