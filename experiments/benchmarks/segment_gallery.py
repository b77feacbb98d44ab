"""`segment` with its defaults on images unlike BrainWeb, as a table and a picture for each.

scripts/env --no-dev --group peers python -m mrfjax.experiments.benchmarks.segment_gallery DATA OUTPUT
"""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import matplotlib
import numpy as np

import mrfjax as mj
from mrfjax import io, phantoms
from mrfjax.experiments.benchmarks.measure import print_table
from mrfjax.plots import save_overlay

_THICKNESS = 5


class Case(NamedTuple):
    name: str
    image: io.Image
    num_classes: int
    mask: Any = None
    truth: np.ndarray | None = None


def cases(data: Path) -> Iterator[Case]:
    from dipy.data import get_fnames
    from nilearn.datasets import MNI152_FILE_PATH

    yield Case("MNI template", io.upright(io.read_image(MNI152_FILE_PATH)), 3)
    yield Case("dipy T1 slice", io.read_image(get_fnames(name="t1_coronal_slice")), 3)
    yield Case("angiogram", io.upright(io.read_image(data / "mra" / "chris_MRA.nii.gz")), 2, "none")

    brain = io.read_image(data / "brainweb" / "t1_noisy_brain.nii.gz")
    truth = io.read_labels(data / "brainweb" / "labels4.nii.gz").values[..., _THICKNESS // 2 :: _THICKNESS]
    slabs = np.lib.stride_tricks.sliding_window_view(brain.values, _THICKNESS, axis=2)[:, :, ::_THICKNESS]
    thick = dataclasses.replace(brain, values=slabs.mean(-1), affine=brain.affine @ np.diag([1, 1, _THICKNESS, 1]))
    yield Case(f"BrainWeb in {_THICKNESS} mm slices", thick, 3, truth, truth)

    yield Case("colour photograph", io.read_image(Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg")), 5)

    key = jax.random.key(0)
    drawn = {"bars": phantoms.bars(), "circles": phantoms.circles(), "shapes": phantoms.shapes(key=jax.random.key(1))}
    for name, labels in drawn.items():
        for snr in (2, 3):
            image = io.Image(np.asarray(phantoms.noisy(labels, snr, key=key)))
            yield Case(f"{name} at SNR {snr}", image, int(labels.max()) + 1, truth=np.asarray(labels) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds brainweb/ and mra/")
    parser.add_argument("output", type=Path, help="a folder for the pictures")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)

    rows = []
    for name, image, num_classes, mask, truth in cases(arguments.data):
        channel_axis = -1 if image.has_channels else None
        result = mj.segment(image.values, num_classes, mask, image.spacing, channel_axis=channel_axis)
        save_overlay(arguments.output / f"{name}.png", image.grey(), result.labels)
        row = {"image": name, "borders": "gradual" if result.partial_volume else "crisp", "weight": result.weight}
        row["class shares, %"] = " ".join(f"{100 * count / result.counts.sum():.3g}" for count in result.counts)
        row["largest correction"] = float(np.abs(result.corrected - image.values).max() / np.ptp(result.means))
        rows.append(row if truth is None else row | {"error, %": 100 * np.mean((result.labels != truth)[truth > 0])})
    print_table(rows)


if __name__ == "__main__":
    main()
