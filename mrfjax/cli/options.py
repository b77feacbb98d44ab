"""Arguments that several commands share."""

from collections.abc import Sequence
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
SkipFinished = Annotated[
    bool,
    typer.Option("--skip-finished/--redo", help="Whether to keep results whose inputs and options have not changed."),
]


def saved_kinds(text: str | None, kinds: Sequence[str]) -> list[str]:
    """Those of `kinds` that a `--save` lists."""
    listed = [] if text is None else [word.strip() for word in text.split(",")]
    if unknown := [word for word in listed if word not in (*kinds, "all")]:
        raise ValueError(f"--save takes {', '.join(kinds)} or all, not {unknown[0]!r}")
    return [kind for kind in kinds if kind in listed or "all" in listed]
