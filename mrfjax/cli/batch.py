"""The path that every labelling command takes: from image files, through a labeller, to label files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import typer

from mrfjax import io
from mrfjax.cli import paths
from mrfjax.cli.receipts import Receipts
from mrfjax.cli.terminal import for_each, naming, silenced, tell
from mrfjax.io import folders, formats

Labeller = Callable[[Path, io.Image], tuple[np.ndarray, str]]
"""From a file's path and its image to labels on the same grid, and a summary of them."""


def plan(images: Sequence[Path], output: str, also_read: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each image that the arguments stand for, with the path of its result."""
    with silenced():
        sources = folders.expand(images)
    return list(zip(sources, paths.plan_outputs(sources, output, also_read), strict=True))


def read_image(path: Path) -> io.Image:
    with silenced():
        return io.read_image(path)


def read_grey(path: Path) -> io.Image:
    """An image with one channel, with a warning if that loses its colours."""
    image = read_image(path)
    with naming(path):
        grey = image.grey()
    if image.has_channels:
        tell("warning", f"{path}: it is in colour; using its luminance")
    return grey


def write_image(path: Path, values: np.ndarray, like: io.Image) -> None:
    paths.make_folder(path.parent)
    with silenced():
        io.write_image(path, values, like=like)


def label_files(
    jobs: Sequence[tuple[Path, Path]],
    labeller: Labeller,
    read: Callable[[Path], io.Image] = read_grey,
    receipts: Receipts | None = None,
) -> None:
    """Label each source and write its target. A bad file costs only its own result, and the exit status."""

    def label(job: tuple[Path, Path]) -> None:
        source, target = job
        if receipts and receipts.is_finished(source):
            return typer.echo(f"{source} -> {target}: finished already")
        image = read(source)
        formats.output_format(target, image.shape)
        labels, summary = labeller(source, image)
        write_image(target, labels, image)
        if receipts:
            receipts.keep(source)
        typer.echo(f"{source} -> {target}{summary}")

    if not for_each(jobs, label):
        raise typer.Exit(1)


def read_labels(path: Path) -> io.Image:
    with silenced():
        return io.read_labels(path)


def read_mask(path: Path) -> io.Image:
    with silenced():
        return io.read_mask(path)


def pairs(images: Path, labels: Path) -> list[tuple[Path, Path]]:
    """The matching files of two folders, or the two paths themselves if each is one image."""
    for path in (images, labels):
        if not path.exists():
            raise io.FileError(f"{path}: no such file or folder")
    with silenced():
        if not (images.is_dir() and folders.is_collection(labels)):
            if folders.is_collection(images) or folders.is_collection(labels):
                raise ValueError(f"{images} and {labels} must be two files or two folders")
            return [(images, labels)]
        matched, spare = folders.pair_up(images, labels)
    if spare:
        tell("warning", f"{images}: nothing matches {', '.join(path.name for path in spare)} in {labels}")
    return matched


def on_grid(labels: io.Image, labels_path: Path, image: io.Image, image_path: Path) -> io.Image:
    """The labels on the image's own grid, or an error that names both files."""
    try:
        return image.with_values(io.align(labels, image))
    except ValueError as error:
        raise io.FileError(f"{labels_path} does not fit {image_path}: {error}") from error
