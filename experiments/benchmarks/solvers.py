"""The default solver and GraphCut against gco, PyMaxflow and PGMax, from host arrays in to labels out."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mrfjax as mj

from . import solver_peers as peers
from .measure import Timing, in_fresh_process, print_table, timed
from .problems import Problem, blobs, brainweb, stereo

# Beyond this, PGMax takes a minute to set up and compile.
_PGMAX_MOST_SITES = 256**2


def _ours(make: Callable[[], Problem]) -> Timing:
    problem = make()
    return timed(lambda: mj.solve(problem.mrf()).labels, repeats=2 if problem.unary.size > 1e6 * 3 else 10)


def compare(make: Callable[[], Problem], pgmax: Path | None) -> dict[str, Any]:
    problem = make()
    ours, peak = in_fresh_process(_ours, make)
    cuts = {"gco": peers.gco(problem)} if problem.unary.shape[-1] > 2 else {}
    if problem.table is None:
        cuts["PyMaxflow"] = peers.pymaxflow(problem)
    best = min(problem.energy(timing.result) for timing in cuts.values())

    def above(timing: Timing) -> str:
        return f"{100 * (problem.energy(timing.result) / best - 1):+.3f}%"

    row = {
        "energy": problem.name,
        "above the best cut": above(ours),
        "ms": 1000 * ours.best,
        "speed-up": min(timing.best for timing in cuts.values()) / ours.best,
        "compile s": ours.first - ours.best,
        "peak GB": peak / 1e9,
    } | {f"{name} ms": 1000 * timing.best for name, timing in cuts.items()}
    if problem.table is None:

        def cut() -> Any:
            return mj.solve(problem.mrf(), mj.GraphCut()).labels

        # On a volume, compiling is a small part of the one run.
        timing = timed(cut, repeats=0 if problem.unary.size > 1e7 else 2)
        row["GraphCut / PyMaxflow time"] = timing.best / cuts["PyMaxflow"].best
        if pgmax and problem.unary.shape[-1] > 2 and problem.unary[..., 0].size <= _PGMAX_MOST_SITES:
            timing = peers.pgmax(problem, pgmax)
            row |= {"PGMax above": above(timing), "speed-up on PGMax": timing.best / ours.best}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["2d", "3d", "binary", "brainweb", "middlebury"])
    parser.add_argument("--data", type=Path, help="the folder of the BrainWeb or Middlebury files")
    parser.add_argument("--pgmax", type=Path, help="a Python interpreter that has PGMax")
    args = parser.parse_args()
    if args.suite in ("brainweb", "middlebury") and args.data is None:
        parser.error(f"{args.suite} needs --data")
    settings: dict[str, list[tuple]] = {
        "2d": [
            ((128, 128), 3, 0.6, 1),
            ((256, 256), 5, 0.5, 2),
            ((512, 512), 3, 0.3, 1),
            ((512, 512), 4, 0.7, 1.5),
            ((512, 512), 8, 1, 2),
            ((512, 512), 4, 1.5, 3),
            ((1600, 1600), 4, 0.6, 1),
        ],
        "3d": [((64, 64, 64), 3, 0.5, 0.5), ((96, 96, 96), 4, 0.7, 1), ((64, 64, 64), 8, 1, 1)],
        "binary": [((512, 512), 2, 0.5, 1), ((512, 512), 2, 1, 2), ((96, 96, 96), 2, 0.8, 1), ((512, 512), 2, 2, 2)],
    }
    if args.suite == "brainweb":
        makers = [partial(brainweb, args.data, 1, 80), partial(brainweb, args.data, 1)]
    elif args.suite == "middlebury":
        makers = [partial(stereo, args.data / f"{name}.npz") for name in ("tsukuba", "venus", "teddy")]
    else:
        makers = [partial(blobs, *setting) for setting in settings[args.suite]]
    print_table([compare(make, args.pgmax) for make in makers])


if __name__ == "__main__":
    main()
