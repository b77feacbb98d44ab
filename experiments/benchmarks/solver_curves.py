"""Energy against time for every solver and peer, as a picture."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import jax
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mrfjax as mj
from mrfjax.solvers import SOLVERS
from mrfjax.solvers.base import Solver

from . import solver_peers as peers
from .problems import Problem, blobs

Curve = list[tuple[float, float]]


def _curve(problem: Problem, solver: Solver | None) -> Curve:
    """The second run's progress reports. The first run compiles."""
    points: Curve = []
    for _ in range(2):
        points.clear()
        start = time.perf_counter()

        def record(step: int, max_steps: int, energy: float, start: float = start) -> None:
            points.append((time.perf_counter() - start, energy))

        mj.solve(problem.mrf(), solver, key=jax.random.key(0), progress=record)
    return points


def _draw(axes: Axes, problem: Problem, names: list[str], pgmax: Path | None) -> None:
    runs = {
        "gco": [peers.gco(problem, cycles) for cycles in (1, 2, -1)],
        "PyMaxflow": [peers.pymaxflow(problem, cycles) for cycles in (1, 2, None)],
    } | ({"PGMax": [peers.pgmax(problem, pgmax, iterations) for iterations in (10, 50)]} if pgmax else {})
    curves = {name: [(run.best, problem.energy(run.result)) for run in timings] for name, timings in runs.items()}
    solvers: dict[str, Callable] = {"default": lambda: None, **SOLVERS}
    curves |= {name: _curve(problem, solvers[name]()) for name in ["default", *names]}
    bound = float(mj.solve(problem.mrf(), mj.TreeReweighted()).lower_bound)
    for index, (name, points) in enumerate(curves.items()):
        seconds, energies = zip(*points, strict=True)
        gaps = [max(100 * (energy / bound - 1), 1e-3) for energy in energies]
        line, width = ("--" if name in runs else "-"), (3 if name == "default" else 1.2)
        colour = "black" if name == "default" else f"C{index % 10}"
        axes.loglog(seconds, gaps, line, marker="o", markevery=[-1], linewidth=width, color=colour, label=name)
    axes.set(title=problem.name, xlabel="seconds", ylabel="% above the lower bound")
    axes.grid(alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--pgmax", type=Path, help="a Python interpreter that has PGMax")
    args = parser.parse_args()
    figure = Figure((12, 4.6), layout="constrained")
    small, large = figure.subplots(1, 2, sharey=True)
    linear = [name for name in SOLVERS if name not in ("ce", "trw-cut")]
    _draw(small, blobs((56, 56), 3, 0.8, 1.5), [*linear, "ce"], args.pgmax)
    _draw(large, blobs((384, 384), 4, 0.8, 1.5), linear, args.pgmax)
    figure.legend(*small.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
