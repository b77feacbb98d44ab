"""`mrfjax train` and `mrfjax predict`."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.options import Images, Output, Seed
from mrfjax.cli.terminal import describe_ending, for_each, naming, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.io import Image


class RecipeName(enum.StrEnum):
    PAPER = "paper"


def train(
    images: Annotated[Path, typer.Option(metavar="DIR", help="The training images.")],
    labels: Annotated[Path, typer.Option(metavar="DIR", help="Their label maps, under the same names.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    recipe: Annotated[
        RecipeName | None, typer.Option(help="The features and classifiers.  [default: the most accurate]")
    ] = None,
    radius: Annotated[
        float | None, typer.Option(help="Paper recipe: use the grey values within this radius.  [default: 1]")
    ] = None,
    context_radius: Annotated[
        float | None, typer.Option(help="Paper recipe: use the labels within this radius.  [default: 1]")
    ] = None,
    position: Annotated[
        bool | None,
        typer.Option("--position/--no-position", help="Paper recipe: use pixel coordinates.  [default: use]"),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Train a model on labelled images."""
    from mrfjax import io
    from mrfjax.cli import batch, paths

    pairs = batch.pairs(images, labels)
    paths.check_output(output, [path for pair in pairs for path in pair])

    import jax

    from mrfjax import icpc
    from mrfjax.io.image import blaming
    from mrfjax.io.models import save_model

    options: dict[str, Any] = {"radius": radius, "context_radius": context_radius, "position": position}
    options = {name: value for name, value in options.items() if value is not None}
    chosen = icpc.paper(**options) if recipe is RecipeName.PAPER or options else None

    grey_maps: list[np.ndarray] = []
    label_maps: list[np.ndarray] = []

    def read(pair: tuple[Path, Path]) -> None:
        image = batch.read_grey(pair[0])
        truth = batch.on_grid(batch.read_labels(pair[1]), pair[1], image, pair[0])
        grey = io.upright(image).squeezed()
        if grey_maps and grey.ndim != grey_maps[0].ndim:
            raise ValueError(f"{pair[0]}: it is {grey.ndim}-D, but those before it are {grey_maps[0].ndim}-D")
        grey_maps.append(grey)
        label_maps.append(io.upright(truth).squeezed())

    if not for_each(pairs, read):
        raise typer.Exit(1)
    key = jax.random.key(seed)
    with naming(images):
        model = with_progress(
            "training", lambda progress: icpc.fit(grey_maps, label_maps, chosen, key=key, progress=progress)
        )
    with blaming(output, "write"):
        save_model(model, output)
    typer.echo(
        f"{output}: trained on {sum(grey.size for grey in grey_maps):,} pixels of {len(pairs)} "
        f"image{'s' * (len(pairs) != 1)}, with labels {', '.join(map(str, model.label_values.tolist()))}"
    )


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `mrfjax train`.")],
    images: Images,
    output: Output,
    seed: Seed = 0,
) -> None:
    """Label images with a trained model, in the label values that it was trained on."""
    from mrfjax import io
    from mrfjax.cli import batch

    if not model.is_file():
        raise io.FileError(f"{model}: no such file; the first argument is a model from `mrfjax train`")
    jobs = batch.plan(images, output, [model])

    import jax
    import numpy as np

    from mrfjax import icpc
    from mrfjax.io.models import load_model
    from mrfjax.loop import Status

    trained, key = load_model(model), jax.random.key(seed)

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        standard = io.upright(image)
        grey = standard.squeezed()
        with naming(source):
            result = with_progress(
                source.name, lambda progress: icpc.predict(trained, grey, key=key, progress=progress)
            )
        labels = standard.with_values(np.asarray(result.labels).reshape(standard.shape))
        summary = f": {describe_ending(Status(int(result.status)), int(result.num_steps))}"
        if num_outside := int(result.num_outside):
            summary += f"; {num_outside:,} NaN or infinite pixels got the lowest label"
        return io.align(labels, image), summary

    batch.label_files(jobs, label)
