"""The cross-entropy solver of Wu and Chung (MICCAI 2005), section 2."""

import math
import warnings
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import devices, grid, host, xla
from mrfjax.core.settings import require_count, require_range
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.mrf import Opaque
from mrfjax.solvers import sampling
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, static

Problem = FactorGraph | Opaque

_DRAWS_PER_CHUNK = 2**20
_CPU_DRAWS_PER_SECOND = 3e9
_TYPICAL_STEPS = 150
_LONG_SECONDS = 240


class State(NamedTuple):
    probabilities: Float[Array, "K *grid"]
    level: Float[Array, ""]
    repeats: Int[Array, ""]


class CrossEntropy(Solver):
    """Sample whole labellings, and refit each site's distribution to the best of them.

    It takes any energy. A step costs `samples_per_site * n^2` draws for `n` sites, so beyond some ten thousand
    sites use `TiledCrossEntropy`.

    Args:
        rho: The elite's share of the samples.
        samples_per_site: The paper's `c`: a step draws `c * n` samples, for the `n` sites in the mask.
        smoothing: The weight of the elite's frequencies in each update. The paper's is 1; less explores longer.
        patience: Stop once the level has stayed the same for this many steps.
    """

    rho: ArrayLike = number(0.05)
    samples_per_site: float = static(5)
    smoothing: ArrayLike = number(1.0)
    patience: int = static(5)
    max_steps: int = static(2000)

    name: ClassVar = "ce"
    scope: ClassVar = Scope.ANY
    stochastic: ClassVar = True
    splits_grid: ClassVar = False

    def __check_init__(self) -> None:
        require_range("rho", self.rho, "(0, 1)")
        require_range("samples_per_site", self.samples_per_site, "(0, inf)")
        require_range("smoothing", self.smoothing, "(0, 1]")
        require_count("patience", self.patience)

    def announce(self, num_sites: int, grid_size: int) -> None:
        draws = self.samples_per_site * num_sites * grid_size * min(_TYPICAL_STEPS, self.max_steps)
        seconds = draws / _CPU_DRAWS_PER_SECOND
        if seconds > _LONG_SECONDS * (1 if jax.default_backend() == "cpu" else 100):
            units = (("days", 86400), ("hours", 3600), ("minutes", 60))
            name, length = next(unit for unit in units if seconds >= 2 * unit[1])
            # From one place, so that Python shows it once if both `segment` and `solve` announce it.
            warnings.warn(
                f"the paper's CE on {num_sites:,} sites takes roughly {seconds / length:,.0f} {name} on a CPU; "
                "tiled CE (--solver tiled-ce, or TiledCrossEntropy) takes time linear in the sites",
                stacklevel=1,
            )

    def init(self, problem: Problem, key: Array) -> State:
        # Step 1: uniform, over the labels that are not forbidden.
        allowed = problem.allowed.astype(jnp.float32)
        return State(allowed / allowed.sum(0, keepdims=True), jnp.float32(jnp.nan), jnp.int32(0))

    def step(self, problem: Problem, state: State, key: Array, index: Array) -> Step:
        # Step 2: draw N samples, and keep their energies.
        capacity = math.ceil(self.samples_per_site * math.prod(problem.shape))
        size = jnp.clip(jnp.ceil(self.samples_per_site * problem.num_sites).astype(jnp.int32), 1, capacity)
        population = Population.of(problem, state.probabilities, capacity, key)
        energies = population.energies(problem, size)

        # Step 3: the level is number ceil((1 - rho) N) from the top, which is floor(rho N) + 1 from the bottom.
        ranked, order = lax.sort_key_val(energies, jnp.arange(len(energies), dtype=jnp.int32))
        level = ranked[jnp.minimum(jnp.floor(self.rho * size * (1 + 1e-6)).astype(jnp.int32), size - 1)]

        # Step 4, Eq. 3. Samples that break a hard constraint teach nothing, so they are never elite.
        num_elite = jnp.sum((ranked <= level) & (ranked < jnp.inf), dtype=jnp.int32)
        frequencies = population.counts(problem, order, num_elite) / jnp.maximum(num_elite, 1)
        smoothing = jnp.where(num_elite > 0, self.smoothing, 0)
        probabilities = smoothing * frequencies + (1 - smoothing) * state.probabilities

        # Step 5, and the paper's other rule: stop when the probabilities are all 0 or 1.
        repeats = jnp.where(level == state.level, state.repeats + 1, 0)
        converged = (repeats >= self.patience) | _is_binary(probabilities)

        # Step 6: the sample of least energy.
        best = grid.box(population.draw(order[:1]), [0] * len(problem.shape), problem.shape)[..., 0]
        return Step(State(probabilities, level, repeats), best, ranked[0], converged, level)

    def findings(self, problem: Problem, state: State) -> Findings:
        return Findings(probabilities=state.probabilities)


def _is_binary(probabilities: Array) -> Bool[Array, ""]:
    return jnp.all(probabilities.max(0) >= 1 - 1e-6)


class Population(NamedTuple):
    """One step's samples, which exist a chunk at a time. They extend past the grid by the problem's `reach`."""

    limits: Array
    site_tags: Array
    sample_tags: Array
    chunk_indices: Int[Array, " chunk"]

    @staticmethod
    def of(problem: Problem, probabilities: Array, capacity: int, key: Array) -> "Population":
        limits = grid.pad(sampling.thresholds(probabilities), [0] * probabilities.ndim, (0, *problem.reach))
        count = devices.count(problem.mesh)
        chunk = count * xla.lanes(_DRAWS_PER_CHUNK, math.prod(problem.shape), -(-capacity // count))
        site_key, sample_key = jax.random.split(key)
        (site_tags,), (sample_tags,) = sampling.tags(site_key, limits.shape[1:]), sampling.tags(sample_key, (capacity,))
        sample_tags = jnp.pad(sample_tags, [(0, 0), (0, -capacity % chunk)])
        return Population(
            limits, site_tags, sample_tags, devices.split(jnp.arange(chunk, dtype=jnp.int32), problem.mesh)
        )

    def draw(self, indices: Int[Array, " S"]) -> Int[Array, "*padded S"]:
        return unfused(sampling.draw, self.limits, self.site_tags, self.sample_tags[:, indices])

    def energies(self, problem: Problem, size: Array) -> Float[Array, " N"]:
        """The first `size` samples' energies. The rest, and any that is NaN, count as infinite."""
        chunk = len(self.chunk_indices)

        def add_chunk(number: Array, energies: Array) -> Array:
            indices = host.checkpoint(number) * chunk + self.chunk_indices
            found = problem.energies(self.draw(indices))
            found = jnp.where((indices < size) & ~jnp.isnan(found), found, jnp.inf)
            return lax.dynamic_update_slice(energies, found, (number * chunk,))

        unknown = jnp.full(self.sample_tags.shape[1], jnp.inf, jnp.float32)
        return lax.fori_loop(jnp.int32(0), -(-size // chunk), add_chunk, unknown)

    def counts(self, problem: Problem, order: Array, size: Array) -> Float[Array, "K *grid"]:
        """How often each site has each label in the samples `order[:size]`."""
        chunk = len(self.chunk_indices)

        def add_chunk(number: Array, counts: Array) -> Array:
            places = host.checkpoint(number) * chunk + self.chunk_indices
            samples = grid.box(self.draw(order[places]), [0] * len(problem.shape), problem.shape)
            counted = (places < size).astype(jnp.float32)

            def count(label: Array) -> Array:
                return unfused(lambda: (samples == label).astype(jnp.float32)) @ counted

            return counts + lax.map(count, jnp.arange(problem.num_labels, dtype=samples.dtype))

        none = jnp.zeros((problem.num_labels, *problem.shape), jnp.float32)
        return lax.fori_loop(jnp.int32(0), -(-size // chunk), add_chunk, none)
