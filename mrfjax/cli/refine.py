"""`mrfjax refine`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from mrfjax.cli.options import Output
from mrfjax.cli.terminal import for_each, naming, silenced, with_progress

if TYPE_CHECKING:
    from mrfjax.segmentation.refine import Refinement


class _Case(NamedTuple):
    """One prediction. It is in one file or one for each class, and so is its image for each channel."""

    name: Path
    classes: list[Path]
    channels: list[Path]


def _setting(metavar: str, text: str, default: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text}  [default: {default}]")


def refine(
    probabilities: Annotated[
        list[Path],
        typer.Argument(
            metavar="PROBABILITIES...", help="A .npy or .npz file, an image for each class, or a folder of either."
        ),
    ],
    image: Annotated[
        Path, typer.Option(metavar="FILE|DIR", help="The image, or a folder with one named like each prediction.")
    ],
    output: Output,
    logits: Annotated[bool, typer.Option("--logits", help="The values are logits, not probabilities.")] = False,
    class_axis: Annotated[int | None, _setting("AXIS", "An array's axis of classes.", "by its shape")] = None,
    weight: Annotated[float | None, _setting("W", "How hard borders are drawn to edges.", "estimated")] = None,
    scale: Annotated[float | None, _setting("MM", "From how far they are drawn.", "5 voxels")] = None,
    contrast: Annotated[float | None, _setting("C", "The change of value that is an edge.", "estimated")] = None,
    smoothness: Annotated[float | None, _setting("W", "How hard specks are removed.", "4")] = None,
) -> None:
    """Clean up a classifier's probabilities with a dense CRF.

    Labels run from 0, in the order of the classes. A single map is the probability of label 1.
    """
    import numpy as np

    from mrfjax import io
    from mrfjax.cli import batch, paths
    from mrfjax.io import formats
    from mrfjax.segmentation.refine import check_settings
    from mrfjax.segmentation.refine import refine as refine_arrays

    given = {"weight": weight, "scale": scale, "contrast": contrast, "smoothness": smoothness}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    check_settings(**settings)
    with silenced():
        cases = _cases(probabilities, image)
    read = [path for case in cases for path in (*case.classes, *case.channels)]
    # nnU-Net leaves its own labels beside the probabilities, under the names that ours would take.
    read += [entry for path in probabilities if path.is_dir() for entry in path.iterdir()]
    targets = paths.plan_outputs([case.name for case in cases], output, read)

    def label(job: tuple[Path, _Case, Path]) -> None:
        source, case, target = job
        if not case.channels:
            raise io.FileError(f"{image}: no image for {source.name}")
        first, *others = map(batch.read_image, case.channels)
        formats.output_format(target, first.shape)
        channels = [part.values for part in first.split()]
        for path, other in zip(case.channels[1:], others, strict=True):
            channels += [batch.on_grid(part, path, first, case.channels[0]).values for part in other.split()]
        with silenced():
            scores = io.read_probabilities(case.classes, first, class_axis)

        def work(_: object) -> "Refinement":
            values = np.stack(channels, axis=-1)
            return refine_arrays(scores, values, first.spacing, channel_axis=-1, logits=logits, **settings)

        with naming(source):
            result = with_progress(source.name, work)
        batch.write_image(target, result.labels, first)
        typer.echo(f"{source} -> {target}\n  {result.num_changed:,} voxels changed; weight {result.weight:.2f}")

    if not for_each([(case.classes[0], case, target) for case, target in zip(cases, targets, strict=True)], label):
        raise typer.Exit(1)


def _cases(probabilities: list[Path], image: Path) -> list[_Case]:
    from mrfjax import io
    from mrfjax.io import folders
    from mrfjax.io.formats import result_name, split_name

    for path in (*probabilities, image):
        if not path.exists():
            raise io.FileError(f"{path}: no such file or folder")
    files = [file for path in probabilities for file in (_listed(path) if folders.is_collection(path) else [path])]
    if not folders.is_collection(image):
        return [_Case(image, files, [image])]

    images, cases = folders.list_images(image), []
    for file in files:
        stem = split_name(file)[0]
        # nnU-Net numbers each case's channels.
        numbered = [path for path in images if re.fullmatch(rf"{re.escape(stem)}_\d{{4}}", split_name(path)[0])]
        channels = [path for path in images if split_name(path)[0] == stem] or numbered
        suffix = split_name(Path(result_name(channels[0] if channels else file)))[1]
        cases.append(_Case(file.with_name(stem + suffix), [file], channels))
    return cases


def _listed(folder: Path) -> list[Path]:
    """A folder's arrays or, if it has none, its images, with class 2 before class 10."""
    from mrfjax.io import folders
    from mrfjax.io.formats import split_name
    from mrfjax.io.probabilities import ARRAY_SUFFIXES

    files = folders.list_images(folder)
    files = [path for path in files if split_name(path)[1] in ARRAY_SUFFIXES] or files
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name))
