"""The cross-entropy solver of Wu and Chung (MICCAI 2005), section 2."""

import math
import warnings
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid
from mrfjax.core.settings import require_count, require_range, shaped
from mrfjax.energies.labelwise import leaning_to
from mrfjax.solvers.base import Findings, Scope, Solver, Step, number, optional_number, static
from mrfjax.solvers.cross_entropy.population import Population, Problem, Sampler, independent_sites

# For the warning about a long run: as measured on two cores, and on the paper's images.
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
    sites use `TiledCrossEntropy`. A subclass can replace `sampler` or `update`.

    Args:
        rho: The elite's share of the samples.
        samples_per_site: The paper's `c`: a step draws `c * n` samples, for the `n` sites in the mask.
        smoothing: The weight of the elite's frequencies in each update. The paper's is 1; less explores longer.
        patience: Stop once the level has stayed the same for this many steps.
        start: `(*grid, K)` odds to start from, such as an earlier result's `probabilities`. By default they are even.
    """

    rho: ArrayLike = number(0.05)
    samples_per_site: float = static(5)
    smoothing: ArrayLike = number(1.0)
    patience: int = static(5)
    max_steps: int = static(2000)
    start: ArrayLike | None = optional_number()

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

    def violations(self, problem: Problem) -> dict[str, Bool[Array, ""]]:
        if self.start is None:
            return {}
        odds = self._first_odds(problem)
        usable = jnp.all((odds >= 0) & (odds < jnp.inf)) & jnp.all(odds.sum(0) > 0)
        return {"start must be finite and not negative, with a chance for an allowed label at each site": ~usable}

    def _first_odds(self, problem: Problem) -> Float[Array, "K *grid"]:
        if self.start is None:
            return problem.allowed.astype(jnp.float32)
        start = jnp.moveaxis(shaped("start", jnp.asarray(self.start), (*problem.shape, problem.num_labels)), -1, 0)
        return jnp.where(problem.allowed, jnp.where(problem.inside[None], start, 1), 0)

    def init(self, problem: Problem, key: Array) -> State:
        # Step 1: uniform, over the labels that are not forbidden.
        odds = self._first_odds(problem)
        return State(odds / odds.sum(0, keepdims=True), jnp.float32(jnp.nan), jnp.int32(0))

    def init_from(self, problem: Problem, key: Array, labels: Int[Array, "*grid"]) -> State:
        state = self.init(problem, key)
        return state._replace(probabilities=leaning_to(labels, state.probabilities))

    def sampler(self, problem: Problem, probabilities: Float[Array, "K *grid"], capacity: int, key: Array) -> Sampler:
        """What draws a step's samples, which are numbered below `capacity`. The paper's draws each site by itself."""
        return independent_sites(problem, probabilities, capacity, key)

    def update(self, probabilities: Array, frequencies: Array, index: Int[Array, ""]) -> Float[Array, "K *grid"]:
        """The next distribution, from the last and the elite's. With no smoothing, this is the paper's Eq. 3."""
        return self.smoothing * frequencies + (1 - self.smoothing) * probabilities

    def step(self, problem: Problem, state: State, key: Array, index: Array) -> Step:
        # Step 2: draw N samples, and keep their energies.
        capacity = math.ceil(self.samples_per_site * math.prod(problem.shape))
        size = jnp.clip(jnp.ceil(self.samples_per_site * problem.num_sites).astype(jnp.int32), 1, capacity)
        population = Population.of(problem, self.sampler(problem, state.probabilities, capacity, key), capacity)
        energies = population.energies(problem, size)

        # Step 3: the level is number ceil((1 - rho) N) from the top, which is floor(rho N) + 1 from the bottom.
        ranked, order = lax.sort_key_val(energies, jnp.arange(len(energies), dtype=jnp.int32))
        level = ranked[jnp.minimum(jnp.floor(self.rho * size * (1 + 1e-6)).astype(jnp.int32), size - 1)]

        # Step 4, Eq. 3. Samples that break a hard constraint teach nothing, so they are never elite.
        num_elite = jnp.sum((ranked <= level) & (ranked < jnp.inf), dtype=jnp.int32)
        frequencies = population.counts(problem, order, num_elite) / jnp.maximum(num_elite, 1)
        probabilities = jnp.where(
            num_elite > 0, self.update(state.probabilities, frequencies, index), state.probabilities
        )

        # Step 5, and the paper's other rule: stop when the probabilities are all 0 or 1.
        repeats = jnp.where(level == state.level, state.repeats + 1, 0)
        converged = (repeats >= self.patience) | _is_binary(probabilities)

        # Step 6: the sample of least energy.
        best = grid.box(population.draw(problem, order[:1]), [0] * len(problem.shape), problem.shape)[..., 0]
        return Step(State(probabilities, level, repeats), best, ranked[0], converged, level)

    def findings(self, problem: Problem, state: State) -> Findings:
        return Findings(probabilities=state.probabilities)


def _is_binary(probabilities: Array) -> Bool[Array, ""]:
    return jnp.all(probabilities.max(0) >= 1 - 1e-6)
