"""The paper's CE against a direct transcription, and tiled CE against the paper's CE and alpha-expansion."""

import argparse
import functools
import math
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import mrfjax as mj
from mrfjax.io import read_image

from . import solver_peers as peers
from .measure import Timing, in_fresh_process, print_table, timed
from .problems import Problem, blobs, brainweb

_RHO = 0.05
_WEIGHT = 2
# All 105,045 samples of a 141x149 slice would take over 20 GB. The transcription's time is linear in the samples.
_MOST_DIRECT_DRAWS = 5e7


@functools.partial(jax.jit, static_argnames="count")
def direct_step(probabilities: Array, unary: Array, key: Array, count: int) -> Array:
    """Steps 2 to 4 as the paper writes them."""

    def energy(labels: Array) -> Array:
        cuts = jnp.sum(labels[1:] != labels[:-1]) + jnp.sum(labels[:, 1:] != labels[:, :-1])
        return jnp.take_along_axis(unary, labels[..., None], -1).sum() + _WEIGHT * cuts

    samples = jax.random.categorical(key, jnp.log(probabilities), shape=(count, *unary.shape[:-1]))
    energies = jax.vmap(energy)(samples)
    elite = energies <= lax.sort(energies)[int(_RHO * count)]
    return jnp.mean(jax.nn.one_hot(samples, unary.shape[-1]), axis=0, where=elite[:, None, None, None])


def _run(problem: Problem, solver: Any, repeats: int) -> tuple[Timing, float]:
    """A solver's timing, and the seconds that it took to compile."""
    key, start = jax.random.key(0), time.perf_counter()
    program = jax.jit(lambda mrf: mj.solve(mrf, solver, key=key)).lower(problem.mrf()).compile()
    compiling = time.perf_counter() - start
    return timed(lambda: program(problem.mrf()), repeats), compiling


def _against_direct(problem: Problem) -> dict[str, Any]:
    sites = math.prod(problem.unary.shape[:-1])
    (ours, compiling), peak = in_fresh_process(_run, problem, mj.CrossEntropy(), 0)
    count = min(5 * sites, int(_MOST_DIRECT_DRAWS / sites))
    uniform = np.full(problem.unary.shape, 1 / problem.unary.shape[-1], np.float32)
    step = timed(lambda: direct_step(uniform, problem.unary, jax.random.key(0), count), repeats=2)
    direct = step.best * 5 * sites / count * int(ours.result.num_steps)
    tiled, _ = _run(problem, mj.TiledCrossEntropy(), 2)
    return {
        "energy": problem.name,
        "steps": int(ours.result.num_steps),
        "CE s": ours.best,
        "direct s": direct,
        "speed-up": direct / ours.best,
        "compile s": compiling,
        "peak GB": peak / 1e9,
        "tiled CE s": tiled.best,
        "tiled speed-up": ours.best / tiled.best,
        "CE above tiled": f"{100 * (ours.result.energy / tiled.result.energy - 1):+.2f}%",
    }


def _against_expansion(problem: Problem) -> dict[str, Any]:
    (ours, compiling), peak = in_fresh_process(_run, problem, mj.TiledCrossEntropy(), 0)
    ratio = problem.energy(ours.result.labels) / problem.energy(peers.gco(problem).result)
    return {
        "energy": problem.name,
        "above gco": f"{100 * (ratio - 1):+.3f}%",
        "steps": int(ours.result.num_steps),
        "s": ours.best,
        "µs per site": 1e6 * ours.best / ours.result.labels.size,
        "compile s": compiling,
        "peak GB": peak / 1e9,
    }


def _brain_slice(folder: Path) -> dict[str, Any]:
    """The paper's CE on the brain pixels of one axial slice, with the three tissues as labels."""
    problem, truth = brainweb(folder, 1, 90), read_image(folder / "labels4.nii.gz").values[:, :, 90]
    box = np.ix_(truth.any(1), truth.any(0))
    mrf, truth = mj.MRF(problem.unary[box][..., 1:], mj.Potts(problem.weights), mask=truth[box] > 0), truth[box]
    run, best = timed(lambda: mj.solve(mrf, mj.CrossEntropy(), key=jax.random.key(0)), 0), mj.solve(mrf)
    return {
        "pixels": int(np.count_nonzero(truth)),
        "steps": int(run.result.num_steps),
        "s": run.best,
        "above the default": f"{100 * (run.result.energy / best.energy - 1):+.2f}%",
        "error %": 100 * float(np.mean((run.result.labels + 1 != truth)[truth > 0])),
        "the default's error %": 100 * float(np.mean((np.asarray(best.labels) + 1 != truth)[truth > 0])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["direct", "memory", "tiled", "brainweb"])
    parser.add_argument("--data", type=Path, help="the folder of the BrainWeb files")
    args = parser.parse_args()
    if args.suite == "direct":
        print_table([_against_direct(blobs(shape, 3, 0.6, _WEIGHT)) for shape in ((56, 56), (141, 149))])
    elif args.suite == "memory":
        solver = mj.CrossEntropy(samples_per_site=1, max_steps=1)
        (run, _), peak = in_fresh_process(_run, blobs((308, 355), 2, 0.5, _WEIGHT), solver, 0)
        print_table([{"one step at 308x355, N = n: s": run.best, "peak GB": peak / 1e9}])
    elif args.suite == "tiled":
        settings: list[tuple] = [((side, side), 3, 0.6, 2) for side in (128, 400, 1280)]
        settings += [((256, 256), 4, 1, 1), ((256, 256), 8, 0.8, 2), ((64, 64, 64), 4, 0.7, 1), ((256, 256), 4, 1.5, 3)]
        print_table([_against_expansion(blobs(*setting)) for setting in settings])
    elif args.data is None:
        parser.error("brainweb needs --data")
    else:
        print_table([_brain_slice(args.data)])


if __name__ == "__main__":
    main()
