"""One scan's results, as files that are named in the manner of BIDS."""

import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import json
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.brain.cohort import Scan, place
from mrfjax.cli.brain.contours import save_contours
from mrfjax.cli.companions import Companions
from mrfjax.cli.paths import make_folder
from mrfjax.cli.receipts import digest, read_json
from mrfjax.cli.terminal import naming
from mrfjax.io.image import blaming
from mrfjax.io.tables import write_text

TISSUES = {"CSF": "Cerebrospinal Fluid", "GM": "Gray Matter", "WM": "White Matter"}
"""In the order of their labels, as BIDS spells them."""

_RECORD = "_dseg.json"
# Compression takes as long as finding the brain, and each further writer holds further copies of a volume.
_WRITERS = 2


@dataclasses.dataclass(frozen=True)
class Record:
    """What the table and the report say of a scan. One that failed has no measures."""

    source: str
    flags: list[str]
    measures: dict[str, float] = dataclasses.field(default_factory=dict)
    fingerprint: str = ""
    content: str = ""
    """The source's digest."""
    outputs: dict[str, str] = dataclasses.field(default_factory=dict)
    """The digest of each file as it was written."""
    failure: str = ""
    """Why the latest run failed. The rest is then of an earlier run."""

    def reported(self) -> "Record":
        return Record(self.source, [f"failed: {self.failure}"]) if self.failure else self

    def volumes(self) -> str:
        return "CSF {csf_ml:.1f} ml, grey {grey_ml:.1f} ml, white {white_ml:.1f} ml".format_map(self.measures)


class Files:
    def __init__(self, folder: Path, name: str) -> None:
        self.labels = folder / f"{name}_dseg.nii.gz"
        self.lookup = folder / f"{name}_dseg.tsv"
        self.mask = folder / f"{name}_desc-brain_mask.nii.gz"
        self.fractions = [folder / f"{name}_label-{tissue}_probseg.nii.gz" for tissue in TISSUES]
        self.corrected = folder / f"{name}_desc-corrected_T1w.nii.gz"
        self.contours = folder / f"{name}_contours.jpg"
        self.record = folder / f"{name}{_RECORD}"

    def all(self) -> list[Path]:
        return [self.labels, self.lookup, self.mask, *self.fractions, self.corrected, self.contours, self.record]

    def refuse_edited(self, record: Record) -> None:
        for path in filter(_has_content, self.all()):
            if path.name in record.outputs and digest(path) != record.outputs[path.name]:
                raise io.FileError(
                    f"{path}: this is out of date, but was changed after it was written, so it is kept; "
                    "move it away, or run this scan with --redo to replace it"
                )

    def amend(self, **changes: str) -> None:
        """Change fields of the stored record, if there is one."""
        if (stored := read_json(self.record)) and stored | changes != stored:
            write_text(self.record, json.dumps(stored | changes, indent=2) + "\n")


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def finished(folder: Path) -> dict[str, Record]:
    """The record of each name. A record is written last, so its files are of one run."""
    records = {}
    for path in folder.glob(f"*{_RECORD}"):
        name, stored = path.name.removesuffix(_RECORD), read_json(path)
        if {"source", "flags", "measures"} <= stored.keys():
            if not all(map(_has_content, Files(folder, name).all())):
                stored |= {"fingerprint": "", "failure": "some of its files are missing"}
            fields = stored.keys() & {field.name for field in dataclasses.fields(Record)}
            records[name] = Record(**{field: stored[field] for field in fields})
    return records


@dataclasses.dataclass(frozen=True)
class Job:
    """A scan and its companions, in memory."""

    scan: Scan
    companions: Companions
    image: io.Image
    upright: io.Image
    arrays: dict[str, Any]

    @staticmethod
    def read(scan: Scan, companions: Companions) -> "Job":
        image = batch.read_grey(scan.path)
        if len(image.shape) < 3 or not image.has_volume:
            raise io.FileError(f"{scan.path}: expected a volume with its voxels' size, as NIfTI and DICOM have")
        return Job(scan, companions, image, *companions.gather(scan.path, image))

    def run(self, files: Files, fingerprint: str) -> Record:
        from mrfjax.segmentation.brain.tissues import segment_brain

        # On a sheared grid, a voxel is smaller than the product of its sides.
        spacing = np.array(self.upright.spacing)
        spacing *= np.cbrt(abs(np.linalg.det(self.upright.affine)) / math.prod(spacing))
        with naming(self.scan.path):
            brain = segment_brain(spacing=spacing.tolist(), channel_axis=-1, **self.arrays)
        _return_free_memory()
        source, content = str(place(self.scan.path)), digest(self.scan.path)

        make_folder(files.record.parent)
        with blaming(files.record, "write"):
            files.record.unlink(missing_ok=True)
        found = brain.segmentation
        maps = {files.corrected: found.corrected[..., 0], files.labels: found.labels, files.mask: found.labels > 0}
        maps |= zip(files.fractions, np.moveaxis(found.fractions, -1, 0), strict=True)
        with concurrent.futures.ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(functools.partial(self._write, brain.box), maps, maps.values()))
        save_contours(files.contours, self.upright, brain.labels)
        rows = (f"{index}\t{name}\t{short}\n" for index, (short, name) in enumerate(TISSUES.items(), 1))
        write_text(files.lookup, "index\tname\tabbreviation\n" + "".join(rows))
        outputs = {path.name: digest(path) for path in files.all() if path != files.record}
        record = Record(source, brain.flags, brain.measures._asdict(), fingerprint, content, outputs)
        described = dataclasses.asdict(record) | {
            "version": version("mrfjax"),
            "mask": self.companions.mask and str(place(self.companions.mask)),
            "channels": [str(place(path)) for path in self.companions.channels],
            "parameters": found.parameters(),
        }
        write_text(files.record, json.dumps(described, indent=2) + "\n")
        return record

    def _write(self, box: tuple[slice, ...], path: Path, values: np.ndarray) -> None:
        # Filling an upright view of an array in the file's own order turns only the box, and only once.
        whole = np.zeros(self.image.shape, values.dtype, order="F" if self.image.order == "xyz" else "C")
        io.upright(self.image.with_values(whole)).values[box] = values
        io.write_image(path, whole, like=self.image)


def _return_free_memory() -> None:
    """glibc keeps half a gigabyte that the search for a brain has freed, on top of which the fractions would come."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
