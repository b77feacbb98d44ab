"""gco, PyMaxflow and PGMax on a `Problem`. Converting it to a peer's form is not timed."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .measure import Timing, timed
from .problems import Problem

# gco takes integers. Its sums overflow if a term exceeds ten million.
_GCO_SCALE = 1000


def steady(function: Callable[[], np.ndarray]) -> Timing:
    """Repeat a call, unless it is so slow that one timing is steady."""
    once = timed(function, repeats=0)
    return once if once.best > 1 else timed(function, repeats=1 if once.best > 0.2 else 4)


def gco(problem: Problem, cycles: int = -1) -> Timing:
    """Alpha-expansion, or swaps where the table is no metric, which gco would refuse."""
    import gco

    ends, weights = problem.edges()
    table = problem.pair_costs().astype(np.int32)
    scale = _GCO_SCALE if problem.table is None else 1
    unary, weights = (np.round(scale * x).astype(np.int32) for x in (problem.unary[problem.inside()], weights))
    move = "expansion" if np.all(table[:, :, None] + table[None] >= table[:, None]) else "swap"
    return steady(lambda: gco.cut_general_graph(ends, weights, unary, table, cycles, move, down_weight_factor=1))


def pymaxflow(problem: Problem, cycles: int | None = None) -> Timing:
    """One cut for two labels, and alpha-expansion for more, which takes only Potts with one weight."""
    import maxflow

    unary, ndim = problem.unary.astype(float), problem.unary.ndim - 1
    weights = problem.weights if isinstance(problem.weights, list) else []
    axes = np.eye(ndim, dtype=int)
    padded = [np.pad(weight, [(0, end) for end in axis]) for weight, axis in zip(weights, axes, strict=False)]

    def cut() -> np.ndarray:
        graph = maxflow.Graph[float](unary.size // 2, unary.size // 2 * ndim)
        nodes = graph.add_grid_nodes(unary.shape[:-1])
        if not padded:
            graph.add_grid_edges(nodes, problem.weights, maxflow.vonNeumann_structure(ndim, directed=True), True)
        for weight, axis in zip(padded, axes, strict=False):
            forward = np.zeros((3,) * ndim)
            forward[*(1 + axis)] = 1
            graph.add_grid_edges(nodes, weight, forward, symmetric=True)
        graph.add_grid_tedges(nodes, unary[..., 1], unary[..., 0])
        graph.maxflow()
        return graph.get_grid_segments(nodes)

    if unary.shape[-1] == 2:
        return steady(cut)
    return steady(lambda: maxflow.fastmin.aexpansion_grid(unary, problem.weights * problem.pair_costs(), cycles))


def pgmax(problem: Problem, python: Path, iterations: int = 50) -> Timing:
    """Min-sum at PGMax's default damping, in an interpreter with the older JAX that it needs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arrays.npz")
        np.savez(path, unary=problem.unary, ends=problem.edges()[0], table=problem.weights * problem.pair_costs())
        subprocess.run([python, "-I", Path(__file__).with_name("pgmax_run.py"), path, str(iterations)], check=True)
        with np.load(path) as result:
            return Timing(float(result["first"]), float(result["best"]), result["labels"])
