"""Energies that cuts and message passing cannot take: four-site cliques, and a global term."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mrfjax as mj
from mrfjax import phantoms

from .measure import print_table, timed

_SNR = 1.5
_KEY = jax.random.key(0)
_WEIGHTS = (0.2, 0.3, 0.45, 0.7, 1.0, 1.5)
_CORNER = np.array([[1, -1], [-1, 1]])


def streets(seed: int, side: int = 64) -> tuple[np.ndarray, jax.Array]:
    """Crossing lines two pixels wide, and the unary costs of a noisy picture of them."""
    rows, columns = np.repeat(np.random.default_rng(seed).random((2, side // 2)) < 0.2, 2, axis=1)
    truth = rows[:, None] | columns
    return truth, mj.gaussian_unary(phantoms.noisy(truth, _SNR, key=jax.random.key(seed)), np.arange(2), 1 / _SNR)


def _prior_row(name: str, priors: Callable[..., list], solver: Any, count: int = 1) -> dict[str, Any]:
    def error(weights: tuple[float, ...], seeds: range) -> float:
        found = [(mj.solve(mj.MRF(u, *priors(*weights)), solver, key=_KEY).labels, t) for t, u in map(streets, seeds)]
        return 100 * float(np.mean([labels != truth for labels, truth in found]))

    best = min(itertools.product(_WEIGHTS, repeat=count), key=lambda weights: error(weights, range(3)))
    return {"prior": name, "weights": best, "error %": error(best, range(100, 110))}


def _solver_rows() -> list[dict[str, Any]]:
    unary = streets(200, 128)[1]
    energies = {
        "MLL, 3 sites": mj.MRF(unary, mj.MultiLevelLogistic(0.25, size=3)),
        "MLL, 4 sites": mj.MRF(unary, mj.MultiLevelLogistic(0.7)),
        "Potts and FRAME": mj.MRF(unary, mj.Potts(0.3), mj.Frame([_CORNER], weight=0.7)),
    }
    rows = []
    for (name, mrf), solver in itertools.product(
        energies.items(), (mj.ICM(), mj.SimulatedAnnealing(), mj.TiledCrossEntropy())
    ):
        run = timed(functools.partial(mj.solve, mrf, solver, key=_KEY), repeats=1)
        rows.append({"prior": name, "solver": type(solver).__name__, "energy": float(run.result.energy), "s": run.best})
    return rows


def _volume_rows() -> list[dict[str, Any]]:
    """A faint disc, which Potts alone erases and a target volume keeps."""
    truth = np.hypot(*(np.indices((32, 32)) - 15.5)) < 6
    unary = mj.gaussian_unary(phantoms.noisy(truth, 1, key=_KEY), np.arange(2), 1)
    mrf, target = mj.MRF(unary, mj.Potts(1.5)), int(truth.sum())
    box = mj.BlackBox(lambda labels: mrf(labels) + 0.05 * jnp.square(labels.sum() - target), (32, 32), 2)
    results = {
        "Potts, exact": mj.solve(mrf, mj.GraphCut()),
        f"Potts and a target of {target}, CE": mj.solve(box, mj.CrossEntropy(smoothing=0.3), key=_KEY),
    }
    return [
        {"energy": name, "volume": int(result.labels.sum()), "error %": 100 * float(np.mean(result.labels != truth))}
        for name, result in results.items()
    ]


def main() -> None:
    print_table(
        [
            _prior_row("Potts, 4 neighbours", lambda w: [mj.Potts(w)], mj.GraphCut()),
            _prior_row("Potts, 8 neighbours", lambda w: [mj.Potts(w, neighbours=8)], mj.GraphCut()),
            _prior_row("MLL, 4 sites", lambda w: [mj.MultiLevelLogistic(w)], None),
            _prior_row("Potts and FRAME", lambda w, v: [mj.Potts(w), mj.Frame([_CORNER], weight=v)], None, 2),
        ]
    )
    print_table(_solver_rows())
    print_table(_volume_rows())


if __name__ == "__main__":
    main()
