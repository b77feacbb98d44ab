"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Images = Annotated[
    list[Path],
    typer.Argument(metavar="IMAGE...", help="Image files, folders of them, or folders of DICOM slices."),
]
Output = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE|DIR",
        help="A label file, whose suffix chooses the format, or a folder, where each input keeps its name.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Decides all randomness.")]
