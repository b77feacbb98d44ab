"""Cross entropy in small tiles, which makes its cost linear in the sites."""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core import grid, worklist, xla
from mrfjax.core.grid import trailing
from mrfjax.core.hashing import mix
from mrfjax.core.settings import require_count, require_range
from mrfjax.core.slabs import Slabs
from mrfjax.core.xla import unfused
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.labelwise import total
from mrfjax.solvers import sampling
from mrfjax.solvers.base import Scope, Solver, Step, number, static
from mrfjax.solvers.cross_entropy.restart import restart
from mrfjax.solvers.cross_entropy.tiles import Move, Tiling, read
from mrfjax.solvers.crossover import crossover
from mrfjax.solvers.icm import Labels

# A batch of tiles with this many sampled labels stays in a CPU's cache.
_DRAWS_PER_BATCH = 2**17
# A few samples can cover the useful moves of about this many sites.
_SITES_PER_TILE = 20


class State(NamedTuple):
    labels: Labels
    energies: Float[Array, " patience"]
    """Those of the last steps."""


class TiledCrossEntropy(Solver):
    """Cross entropy in tiles that share no clique, each given the labels around it. It takes any grid's cliques.

    In a round, every tile that holds a boundary picks a label, and samples which of its sites should take it. The
    tile keeps its old labels unless a sample is as good. The tiling shifts each round.

    Tiles alone cannot remove a region much larger than themselves. So a step makes its rounds on a random
    variation of the best labelling, and then keeps the regions that came out better.

    Args:
        rho: The elite's share of a tile's samples.
        samples: The samples that a tile draws in one iteration.
        smoothing: The weight of the elite's frequencies in each update.
        iterations: The iterations of cross entropy in a round.
        rounds: The rounds in a step.
        tile: A tile's length on each axis. The default gives it about 20 sites.
        tolerance, patience: Stop when `patience` steps have gained less than this fraction of the energy.
    """

    rho: ArrayLike = number(0.2)
    samples: int = static(16)
    smoothing: ArrayLike = number(0.7)
    iterations: int = static(2)
    rounds: int = static(5)
    tile: int | None = static(None)
    tolerance: ArrayLike = number(1e-4)
    patience: int = static(20)
    max_steps: int = static(150)

    name: ClassVar = "tiled-ce"
    scope: ClassVar = Scope.LOCAL
    stochastic: ClassVar = True
    needs_grid: ClassVar = True

    def __check_init__(self) -> None:
        require_range("rho", self.rho, "(0, 1)")
        require_range("smoothing", self.smoothing, "(0, 1]")
        require_range("tolerance", self.tolerance, "[0, 1)")
        require_count("samples", self.samples, 2)
        for name in ("iterations", "rounds", "patience", *(["tile"] if self.tile is not None else [])):
            require_count(name, getattr(self, name))

    def init(self, graph: FactorGraph, key: Array) -> State:
        return State(graph.favourites(), jnp.full(self.patience, jnp.inf, jnp.float32))

    def init_from(self, graph: FactorGraph, key: Array, labels: Labels) -> State:
        return self.init(graph, key)._replace(labels=labels)

    def step(self, graph: FactorGraph, state: State, key: Array, index: Array) -> Step:
        keys = jax.random.split(key, 1 + self.rounds)
        trial = restart(graph, state.labels, keys[0], index)
        trial, _ = lax.scan(lambda labels, key: (self.round(graph, labels, key), None), trial, keys[1:])
        labels = crossover(graph, state.labels, trial)
        energy = graph(labels)
        converged = state.energies[0] - energy <= self.tolerance * graph.scale(graph.bounded_costs(labels))
        return Step(State(labels, jnp.append(state.energies[1:], energy)), labels, energy, converged)

    def round(self, graph: FactorGraph, labels: Labels, key: Array) -> Labels:
        """Improve each tile of one random tiling."""
        length = self.tile or max(2, round(_SITES_PER_TILE ** (1 / labels.ndim)))
        tiling = Tiling(graph.shape, graph.reach, tuple(min(length, size) for size in graph.shape))
        slabs = Slabs(graph.mesh, graph.shape, tiling.window[0])

        def improve(labels: Labels, unary: Array, inside: Array, weights: list[Array]) -> Labels:
            factors = tuple(dataclasses.replace(f, weight=w) for f, w in zip(graph.factors, weights, strict=True))
            part = FactorGraph(unary, factors, inside)
            return self._improve(part, tiling._replace(shape=part.shape), slabs.corner, labels, key)

        return slabs.update(improve, labels, graph.unary, graph.inside, [factor.weight for factor in graph.factors])

    def _improve(self, graph: FactorGraph, tiling: Tiling, origin: Array, labels: Labels, key: Array) -> Labels:
        """A round on the part of the grid that starts at `origin`. A tile's draws depend only on where it lies."""
        shifts, site_tags, seeds = sampling.tags(key, origin.shape, (self.iterations, self.samples, *tiling.tile), (1,))
        corners = tiling.corners(((shifts[0] >> 2).astype(jnp.int32) + origin) % np.array(tiling.period, np.int32))
        live = read(unfused(_boundary, labels, graph.inside), tiling.core(tiling.sites(corners)))
        live = live.reshape(-1, corners.shape[1]).any(0)

        def improve(flat: Array, tiles: Array, valid: Array) -> Array:
            sites = unfused(tiling.sites, corners[:, tiles])
            places = (corners[:, tiles] + origin[:, None]).astype(jnp.uint32)
            tile_tags = functools.reduce(lambda tags, place: mix(tags + place[None]), places, seeds)
            move = Move.of(graph, tiling, sites, labels, tile_tags[0])
            taken = self.search(move, site_tags, tile_tags)
            targets = jnp.where(taken & trailing(valid, labels.ndim + 1).T, tiling.core(sites), labels.size)
            return flat.at[targets].set(jnp.broadcast_to(move.label, targets.shape), mode="drop")

        batch = xla.lanes(_DRAWS_PER_BATCH, self.samples * math.prod(tiling.period), len(live))
        return worklist.for_each(live, batch, improve, labels.ravel()).reshape(labels.shape)

    def search(self, move: Move, site_tags: Array, tile_tags: Array) -> Bool[Array, "*tile T"]:
        """Cross entropy over which sites take the move's label: the best sample of each tile."""
        ndim = move.free.ndim
        num_elite = jnp.ceil(self.rho * self.samples)
        # The first samples range from taking no site, which is the old labelling, to taking them all.
        spread = trailing(jnp.linspace(-0.5, 0.5, self.samples, dtype=jnp.float32), ndim + 1)

        def iterate(carry: tuple, site_tags: Array) -> tuple[tuple, None]:
            probabilities, spread, best, best_energy = carry
            limits = unfused(lambda: jnp.where(move.free[None], probabilities[None] + spread, 0) * sampling.RESOLUTION)
            samples = unfused(lambda: sampling.uniforms(site_tags, tile_tags) < limits.astype(jnp.int32))
            energies = move.energies(samples)
            ranks = _ranks(energies)
            frequencies = _count(samples, ranks < num_elite) / num_elite
            probabilities = self.smoothing * frequencies + (1 - self.smoothing) * probabilities
            least = energies.min(0)
            best = jnp.where(trailing(least <= best_energy, ndim).T, _count(samples, ranks == 0) > 0, best)
            return (probabilities, 0 * spread, best, jnp.minimum(least, best_energy)), None

        even, unknown = jnp.full(move.free.shape, 0.5, jnp.float32), jnp.full(tile_tags.shape[1], jnp.inf, jnp.float32)
        return lax.scan(iterate, (even, spread, jnp.zeros_like(move.free), unknown), site_tags.swapaxes(0, 1))[0][2]


def _boundary(labels: Labels, inside: Array) -> Bool[Array, "*grid"]:
    """The sites in the mask beside one with another label."""
    offsets = grid.ball(1, labels.ndim, centre=False)
    differs = (grid.shift(inside, offset) & (grid.shift(labels, offset) != labels) for offset in offsets)
    return inside & functools.reduce(jnp.logical_or, differs)


def _ranks(energies: Float[Array, "S T"]) -> Int[Array, "S T"]:
    """Each sample's place in its tile. Of equals the later comes first, so that labels drift across a plateau."""
    order = jnp.arange(len(energies))[:, None, None]
    ahead = jnp.where(
        order > order.swapaxes(0, 1), energies[:, None] <= energies[None], energies[:, None] < energies[None]
    )
    return unfused(total, unfused(lambda: ahead.astype(jnp.float32)))


def _count(samples: Bool[Array, "S *tile T"], chosen: Bool[Array, "S T"]) -> Float[Array, "*tile T"]:
    chosen = chosen.reshape(len(samples), *[1] * (samples.ndim - 2), -1)
    return unfused(total, unfused(lambda: (samples & chosen).astype(jnp.float32)))
