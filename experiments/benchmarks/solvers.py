"""The default solver and GraphCut against gco, PyMaxflow and PGMax, from host arrays in to labels out."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mrfjax as mj

from . import solver_peers as peers
from .measure import Timing, in_fresh_process, print_table, timed
from .problems import Problem, blobs, brainweb, delaunay, disc, head, radiograph, stereo

# Beyond this, PGMax takes a minute to set up and compile.
_PGMAX_MOST_SITES = 256**2
# The minima that toulbar2 proves, for instances of the UAI 2014 competition and of OpenGM.
_MINIMA = {
    "binary_11": 56.0368,
    "binary_13": 82.6695,
    "binary_15": 60.9497,
    "labels21_11": 312.7597,
    "labels21_17": 407.0651,
    "geomsurf": 1078.4299,
    "triplepoint": 484.5907,
}


def _ours(problem: Problem) -> tuple[Timing, Timing | None]:
    """The default, and `GraphCut` where it takes the table."""
    repeats = 1 if problem.unary.size > 3e6 else 3 if problem.unary.size > 5e5 else 10
    default = timed(lambda: mj.solve(problem.mrf()).labels, repeats)
    if problem.table is not None or problem.unary.size > 1e7:
        return default, None
    return default, timed(lambda: mj.solve(problem.mrf(), mj.GraphCut()).labels, repeats)


def compare(make: Callable[[], Problem], pgmax: Path | None) -> dict[str, Any]:
    problem = make()
    (ours, cut), peak = in_fresh_process(_ours, problem)
    labels, uniform = problem.unary.shape[-1], np.isscalar(problem.weights) and problem.table is None
    cuts = {"gco": peers.gco(problem)} if labels > 2 else {}
    if labels == 2 or (uniform and problem.pairs is None and problem.mask is None):
        cuts["PyMaxflow"] = peers.pymaxflow(problem)
    best, soonest = min(problem.energy(peer.result) for peer in cuts.values()), min(peer.best for peer in cuts.values())

    def above(timing: Timing) -> str:
        return f"{100 * (problem.energy(timing.result) / best - 1):+z.3f}%"

    row = {
        "energy": problem.name,
        "above the best cut": above(ours),
        "ms": 1000 * ours.best,
        "speed-up": soonest / ours.best,
        "first call s": ours.first,
        "peak GB": peak / 1e9,
    } | {f"{name} ms": 1000 * timing.best for name, timing in cuts.items()}
    if cut is not None:
        row["GraphCut's speed-up"] = soonest / cut.best
    if pgmax and uniform and labels > 2 and problem.unary[..., 0].size <= _PGMAX_MOST_SITES:
        timing = peers.pgmax(problem, pgmax)
        row |= {"PGMax above": above(timing), "speed-up on PGMax": timing.best / ours.best}
    return row


def _proved(folder: Path, name: str) -> dict[str, Any]:
    if name == "triplepoint":
        arrays = np.load(folder / f"{name}.npz")
        mrf = mj.MRF(arrays["unary"], mj.Pairwise(arrays["pairwise"]))
    else:
        mrf = mj.io.read_uai(folder / f"{name}.uai.gz")
    timing = timed(lambda: mj.solve(mrf).energy)
    row = {"energy": name, "sites": mrf.inside.size, "labels": mrf.num_labels}
    gap = f"{100 * (timing.result / _MINIMA[name] - 1):+z.3f}%"
    return row | {"above the minimum": gap, "ms": 1000 * timing.best, "first call s": timing.first}


def _suites(data: Path) -> dict[str, list[Callable[[], Problem]]]:
    def noisy(*settings: tuple) -> list[Callable[[], Problem]]:
        return [partial(blobs, *setting) for setting in settings]

    square = (512, 512)
    return {
        "2d": noisy(
            ((128, 128), 3, 0.6, 1),
            ((256, 256), 5, 0.5, 2),
            (square, 3, 0.3, 1),
            (square, 4, 0.7, 1.5),
            (square, 8, 1, 2),
            (square, 4, 1.5, 3),
            ((1600, 1600), 4, 0.6, 1),
        ),
        "3d": noisy(((64, 64, 64), 3, 0.5, 0.5), ((96, 96, 96), 4, 0.7, 1), ((64, 64, 64), 8, 1, 1)),
        "brainweb": [partial(brainweb, data / "brainweb", 1, 80), partial(brainweb, data / "brainweb", 1)],
        "binary": [
            *noisy((square, 2, 0.5, 1), (square, 2, 1, 2), (square, 2, 2, 2), ((96, 96, 96), 2, 0.8, 1)),
            partial(disc, 512),
            *(partial(radiograph, data, number, 2, zoom) for number, zoom in ((30, 1), (31, 1), (32, 2))),
            *(partial(head, data, 2, axial) for axial in (110, None)),
        ],
        "seeded": [
            *(partial(radiograph, data, *setting) for setting in ((33, 3), (34, 7), (35, 3, 2), (36, 7, 2))),
            *(partial(head, data, 4, axial) for axial in (110, None)),
        ],
        "middlebury": [partial(stereo, data / f"middlebury/{name}.npz") for name in ("tsukuba", "venus", "teddy")],
        "mesh": [partial(delaunay, 200_000, 5, 0.7, 1)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=[*_suites(Path()), "graphs"])
    parser.add_argument(
        "--data", type=Path, default="data", help="holds brainweb/, montgomery/, middlebury/ and graphs/"
    )
    parser.add_argument("--pgmax", type=Path, help="a Python interpreter that has PGMax")
    args = parser.parse_args()
    if args.suite == "graphs":
        print_table([_proved(args.data / "graphs", name) for name in _MINIMA])
    else:
        print_table([compare(make, args.pgmax) for make in _suites(args.data)[args.suite]])


if __name__ == "__main__":
    main()
