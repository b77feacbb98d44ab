"""`mrfjax brain` against brainextractor, a port of BET, and ANTs Atropos.

scripts/env --no-dev --group peers --with brainextractor python -m mrfjax.experiments.benchmarks.brain DATA TEMPLATES

DATA holds brainweb/ and oasis/. TEMPLATES holds MRIcron's ch2.nii.gz and ch2bet.nii.gz.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

import mrfjax as mj
from mrfjax import io

from . import measure
from .measure import print_table, timed
from .segment import atropos

# ch2bet holds fluid too. This is halfway between ch2's values for that and for grey matter.
_CH2_LEAST_TISSUE = 60
# The timed head is ch2 in a view of this side, with Rician noise of 3% of white matter, stored as scanners do.
_SIDE, _NOISE, _SCALE = 256, 3.3, 8
_COHORT = 3


def brainextractor(path: Path) -> np.ndarray:
    from brainextractor import BrainExtractor

    extractor = BrainExtractor(img=nibabel.load(path))
    extractor.run()
    return extractor.compute_mask() > 0


def dice(found: np.ndarray, true: np.ndarray) -> str:
    return f"{2 * np.count_nonzero(found & true) / (np.count_nonzero(found) + np.count_nonzero(true)):.4f}"


def masks(data: Path, templates: Path) -> list[dict[str, Any]]:
    labels = io.read_labels(data / "brainweb/labels4.nii.gz").values
    stripped = io.read_image(templates / "ch2bet.nii.gz").values
    rows = []
    for path, brain, tissue in [
        (data / "brainweb/t1_pn0_rf0.nii.gz", labels > 0, labels > 1),
        (templates / "ch2.nii.gz", stripped > 0, stripped >= _CH2_LEAST_TISSUE),
    ]:
        scan = io.read_image(path)
        found = {"mrfjax": mj.find_brain(scan.values, scan.spacing), "brainextractor": brainextractor(path)}
        for method, mask in found.items():
            lost = 100 * float(np.mean(~mask[tissue]))
            rows.append({"scan": path.name, "method": method, "Dice": dice(mask, brain), "tissue lost, %": lost})
    return rows


def tissues(data: Path, templates: Path) -> list[dict[str, Any]]:
    scan = io.read_image(data / "brainweb/t1_pn0_rf0.nii.gz")
    truth, rows = io.read_labels(data / "brainweb/labels4.nii.gz").values, []
    for name, mask in {"found": None, "true": truth > 0}.items():
        labels = mj.segment_brain(scan.values, scan.spacing, mask).labels
        rows.append({"mask": name, "grey": dice(labels == 2, truth == 2), "white": dice(labels == 3, truth == 3)})
    return rows


def rescan(data: Path, templates: Path) -> list[dict[str, Any]]:
    scans = (io.read_image(data / "oasis" / subject / "t1.nii.gz") for subject in ("1003", "1023"))
    first, second = (mj.segment_brain(scan.values, scan.spacing).measures for scan in scans)
    pairs = {"grey": (first.grey_ml, second.grey_ml), "white": (first.white_ml, second.white_ml)}
    return [
        {"tissue": name, "1003, ml": a, "1023, ml": b, "difference, %": 200 * abs(a - b) / (a + b)}
        for name, (a, b) in pairs.items()
    ]


def time(data: Path, templates: Path) -> list[dict[str, Any]]:
    """mrfjax is timed as a whole command. The peers' times leave out their imports, and they write nothing."""
    head = _SCALE * io.read_image(templates / "ch2.nii.gz").values.astype(np.float32)
    head = np.pad(head, [((_SIDE - size) // 2, (_SIDE - size + 1) // 2) for size in head.shape])
    real, imaginary = _SCALE * _NOISE * np.random.default_rng(0).standard_normal((2, *head.shape), np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scans = [folder / f"{index}.nii.gz" for index in range(_COHORT)]
        nibabel.save(nibabel.Nifti1Image(np.hypot(head + real, imaginary).astype(np.int16), np.eye(4)), scans[0])
        for copy in scans[1:]:
            shutil.copy(scans[0], copy)
        first, again, cohort = (
            measure.command(["mrfjax", "brain", *scans[:count], "-o", "out", "--redo"], folder)
            for count in (1, 1, _COHORT)
        )
        stripping = timed(lambda: brainextractor(scans[0]), repeats=0)
        labelling = atropos(scans[0], stripping.result, folder)[1]["s"]
    return [
        {"job": "mrfjax brain, with an empty cache", "s": first[0], "GB": first[1]},
        {"job": "mrfjax brain, again", "s": again[0], "GB": again[1]},
        {"job": "each further head of a cohort", "s": (cohort[0] - again[0]) / (_COHORT - 1), "GB": cohort[1]},
        {"job": "brainextractor", "s": stripping.first},
        {"job": "Atropos", "s": labelling},
    ]


PARTS = {part.__name__: part for part in (masks, tissues, rescan, time)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("templates", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts:
        print_table(PARTS[part](arguments.data, arguments.templates))


if __name__ == "__main__":
    main()
