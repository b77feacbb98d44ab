"""`mrfjax segment` against ANTs Atropos and dipy, on BrainWeb.

scripts/env --no-dev --group peers python -m mrfjax.experiments.benchmarks.segment DATA/brainweb

mrfjax is timed as a whole command that finds its own mask, first with an empty compilation cache. Each peer is
given the true mask, and only its call is timed.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mrfjax import io

from . import measure
from .measure import print_table, timed
from .segment_cases import CASES, case_file

# dipy's tutorial's weight, and the iterations after which it has nearly settled.
_DIPY_BETA, _DIPY_ITERATIONS = 0.1, 10

Outcome = tuple[np.ndarray, dict[str, float]]


def command(scan: Path, mask: np.ndarray, folder: Path, *options: str) -> Outcome:
    output = folder / "labels.nii.gz"
    run = functools.partial(
        measure.command, ["mrfjax", "segment", scan.resolve(), "-k3", "-o", output, *options], folder
    )
    figures: dict[str, float] = {}
    if not (folder / "cache").exists():
        figures["first use, s"], figures["first use, GB"] = run()
    figures["s"], figures["GB"] = run()
    return io.read_labels(output).values, figures


def atropos(scan: Path, mask: np.ndarray, folder: Path, *, n4: bool = False) -> Outcome:
    import ants

    image = ants.image_read(str(scan))
    inside = image.new_image_like(mask.astype(np.float32))

    def run() -> np.ndarray:
        corrected = ants.n4_bias_field_correction(image, inside) if n4 else image
        # These are the defaults, except that the default radius has two entries and fails on a volume.
        return ants.atropos(a=corrected, x=inside, m="[0.2,1x1x1]")["segmentation"].numpy()

    timing = timed(run, repeats=0)
    return timing.result, {"s": timing.first}


def dipy(scan: Path, mask: np.ndarray, folder: Path) -> Outcome:
    from dipy.segment.tissue import TissueClassifierHMRF

    image, classifier = mask * io.read_image(scan).values.astype(np.float64), TissueClassifierHMRF(verbose=False)
    timing = timed(lambda: classifier.classify(image, 3, _DIPY_BETA, max_iter=_DIPY_ITERATIONS)[1], repeats=0)
    return timing.result, {"s": timing.first}


METHODS: dict[str, Callable[[Path, np.ndarray, Path], Outcome]] = {
    "mrfjax": command,
    "mrfjax-no-bias": lambda *given: command(*given, "--bias", "none"),
    "atropos": atropos,
    "n4-atropos": functools.partial(atropos, n4=True),
    "dipy": dipy,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()

    truth = io.read_labels(arguments.data / "labels4.nii.gz").values
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        for case in arguments.cases:
            scan = case_file(case, arguments.data, Path(folder))
            for method in arguments.methods:
                labels, figures = METHODS[method](scan, truth > 0, Path(folder))
                error = 100 * np.mean((labels != truth)[truth > 0])
                rows.append({"case": case, "method": method, "error, %": error, **figures})
    print_table(rows)


if __name__ == "__main__":
    main()
