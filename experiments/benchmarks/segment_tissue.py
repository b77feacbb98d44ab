"""`segment` on real brains with manual labels, beside FAST and Atropos, and its tissue fractions on BrainWeb.

scripts/env --no-dev --group peers python -m mrfjax.experiments.benchmarks.segment_tissue DATA --atropos

DATA holds `brainweb/`, and `oasis/` with a folder for each scan: `t1.nii.gz`, `labels.nii.gz` and `fast.nii.gz`.
"""

import argparse
from pathlib import Path

import numpy as np

import mrfjax as mj
from mrfjax import io

from .measure import print_table
from .segment import atropos

_TISSUES = {"grey": 2, "white": 3}
_NOISE = 0.03


def dice(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Only where there are manual labels. Their CSF is little more than the ventricles, so it is not scored."""
    found, wanted = labels[truth > 0], truth[truth > 0]
    return {
        name: 2 * np.sum((found == label) & (wanted == label)) / (np.sum(found == label) + np.sum(wanted == label))
        for name, label in _TISSUES.items()
    }


def real_brains(folder: Path, with_atropos: bool) -> None:
    rows = []
    for subject in sorted(path for path in folder.iterdir() if path.is_dir()):
        scan, truth = io.read_image(subject / "t1.nii.gz"), io.read_labels(subject / "labels.nii.gz").values
        found = {"mrfjax": mj.segment(scan.values, 3, spacing=scan.spacing).labels}
        found["FAST"] = io.read_labels(subject / "fast.nii.gz").values
        if with_atropos:
            found["Atropos"] = atropos(subject / "t1.nii.gz", scan.values > 0, folder)[0]
        rows.append(
            {f"{method}, {name}": score for method in found for name, score in dice(found[method], truth).items()}
        )
    print_table([*rows, {column: np.mean([row[column] for row in rows]) for column in rows[0]}])


def fractions(folder: Path) -> None:
    """At 2 mm, from the phantom with one value for each tissue, and from the simulated scan, which is blurred more."""
    labels, scan = io.read_labels(folder / "labels4.nii.gz").values, io.read_image(folder / "t1_pn0_rf0.nii.gz").values

    def halved(fine: np.ndarray) -> np.ndarray:
        x, y, z = np.array(fine.shape) // 2
        return fine[: 2 * x, : 2 * y, : 2 * z].reshape(x, 2, y, 2, z, 2).mean((1, 3, 5))

    truth = np.stack([halved(labels == label) for label in (1, 2, 3)], -1)
    means, brain = np.array([np.median(scan[labels == label]) for label in (1, 2, 3)]), truth.sum(-1) == 1
    noise, rows = np.random.default_rng(0).normal(0, _NOISE * means[-1], brain.shape), []
    for name, image in {"phantom": truth @ means, "simulated T1": halved(scan)}.items():
        result = mj.segment(image + noise, 3, brain)
        maps = {"fractions": result.fractions, "probabilities": result.probabilities}
        errors = {f"{kind}, RMS": np.sqrt(np.mean((each - truth)[brain] ** 2)) for kind, each in maps.items()}
        excess = 100 * (result.fraction_volumes / truth[brain].sum(0) - 1)
        rows.append({"image": name, **errors, **{f"{each}, %": excess[label - 1] for each, label in _TISSUES.items()}})
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--atropos", action="store_true")
    arguments = parser.parse_args()
    real_brains(arguments.data / "oasis", arguments.atropos)
    fractions(arguments.data / "brainweb")


if __name__ == "__main__":
    main()
