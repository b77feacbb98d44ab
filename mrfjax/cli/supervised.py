"""`mrfjax train` and `mrfjax predict`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.canvases import Canvases
from mrfjax.cli.options import Images, Output, Seed
from mrfjax.cli.recipes import Choices, ContextName, OrderName, RecipeName, ReductionName
from mrfjax.cli.terminal import describe_ending, for_each, naming, tell, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.io import Image

_BYTES_TO_KEEP = 1 << 29
"""Training files beyond this much are read again for each stage."""


def train(
    images: Annotated[Path, typer.Option(metavar="DIR", help="The training images.")],
    labels: Annotated[Path, typer.Option(metavar="DIR", help="Their label maps, under the same names.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    unlabelled: Annotated[
        int | None, typer.Option(metavar="VALUE", help="The value that stands for no label, as between scribbles.")
    ] = None,
    recipe: Annotated[
        RecipeName | None, typer.Option(help="The most accurate recipe, or the paper's. The options below change it.")
    ] = None,
    features: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as rings, neighbourhood or derivatives.")
    ] = None,
    radius: Annotated[
        float | None, typer.Option(help="Use the grey values within this many pixels. Implies --recipe paper.")
    ] = None,
    scales: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The scales of rings, in pixels, or derivatives, in mm.")
    ] = None,
    position: Annotated[bool, typer.Option(help="Whether a pixel's coordinates are features.")] = True,
    context: Annotated[ContextName | None, typer.Option(help="What a classifier sees of the segmentation.")] = None,
    context_radius: Annotated[
        float | None, typer.Option(help="Use the labels within this many pixels. Implies --recipe paper.")
    ] = None,
    order: Annotated[OrderName | None, typer.Option(help="The visiting order. Implies --recipe paper.")] = None,
    classifier: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as knn, fisher, quadratic, svm or mlp.")
    ] = None,
    neighbours: Annotated[int | None, typer.Option(metavar="K", help="Classify by this many neighbours.")] = None,
    reduction: Annotated[ReductionName | None, typer.Option(help="The linear map before the classifier.")] = None,
    components: Annotated[int | None, typer.Option(help="The axes that PCA or LDA keeps.")] = None,
    max_samples: Annotated[int | None, typer.Option(help="The most pixels that each stage learns from.")] = None,
    seed: Seed = 0,
) -> None:
    """Train a model on labelled images."""
    from mrfjax.cli import batch, paths

    pairs = batch.pairs(images, labels)
    paths.check_output(output, [path for pair in pairs for path in pair])

    import jax

    from mrfjax import icpc
    from mrfjax.io.models import save_model

    chosen = Choices(
        recipe=recipe,
        features=features,
        radius=radius,
        scales=scales,
        position=position,
        context=context,
        context_radius=context_radius,
        order=order,
        classifier=classifier,
        neighbours=neighbours,
        reduction=reduction,
        components=components,
        max_samples=max_samples,
    ).build()
    files = _TrainingFiles()
    if not for_each(pairs, files.add):
        raise typer.Exit(1)
    fit = functools.partial(icpc.fit, files.column(0), files.column(1), chosen, key=jax.random.key(seed))
    with naming(images):
        model = with_progress(
            "training", lambda progress: fit(spacing=files.spacing(), unlabelled=unlabelled, progress=progress)
        )
    save_model(model, output)
    typer.echo(
        f"{output}: trained on {len(pairs)} image{'s' * (len(pairs) != 1)}, "
        f"with labels {', '.join(map(str, model.label_values.tolist()))}"
    )


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `mrfjax train`.")],
    images: Images,
    output: Output,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each image's class probabilities, as a NumPy file.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Label images with a trained model, in the label values that it was trained on."""
    from mrfjax import io
    from mrfjax.cli import batch, paths

    if not model.is_file():
        raise io.FileError(f"{model}: no such file; the first argument is a model from `mrfjax train`")
    jobs = batch.plan(images, output, [model])
    if probabilities:
        paths.check_folder(probabilities)
    extras = {source: probabilities / f"{target.name}.probabilities.npy" for source, target in jobs if probabilities}
    for path in filter(Path.exists, extras.values()):
        paths.check_output(path, [model, *extras])

    import jax
    import numpy as np

    from mrfjax import icpc
    from mrfjax.core.loop import Status
    from mrfjax.io.atomic import replacing
    from mrfjax.io.image import blaming
    from mrfjax.io.models import load_model

    trained, canvases = load_model(model), Canvases()
    run = functools.partial(icpc.predict, trained, key=jax.random.key(seed))

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        standard = io.upright(image)
        grey, spacing = standard.squeezed(), _spacing(standard) if trained.calibrated else None
        if spacing is None and trained.sides and not trained.sides[0] / 2 < max(grey.shape) < 2 * trained.sides[1]:
            sides = " to ".join(map(str, sorted(set(trained.sides))))
            tell(
                "warning",
                f"{source}: it is {max(grey.shape)} pixels long, and the training images were {sides}; "
                "if it shows objects at another scale, resize it first",
            )
        with naming(source):
            canvas = canvases.around(grey.shape)
            result = with_progress(
                source.name, lambda progress: run(grey, spacing=spacing, canvas=canvas, progress=progress)
            )

        def as_stored(values: np.ndarray) -> np.ndarray:
            return io.align(standard.with_values(values.reshape(standard.shape)), image)

        if path := extras.get(source):
            paths.make_folder(path.parent)
            with blaming(path, "write"), replacing(path) as temporary:
                maps = np.moveaxis(np.asarray(result.probabilities), -1, 0)
                np.save(temporary, np.stack([as_stored(one) for one in maps], axis=-1))
        summary = f": {describe_ending(Status(int(result.status)), int(result.num_steps))}"
        if num_outside := int(result.num_outside):
            summary += f"; {num_outside:,} NaN or infinite pixels got the lowest label"
        return as_stored(np.asarray(result.labels)), summary

    batch.label_files(jobs, label)


def _spacing(image: "Image") -> tuple[float, ...] | None:
    """The spacing along the axes of `image.squeezed()`, or None if the file gives none."""
    if not image.calibrated:
        return None
    dropped = image.shape.index(1) if image.squeezed().ndim < len(image.shape) else None
    return tuple(step for axis, step in enumerate(image.spacing) if axis != dropped)


def _count(values: "np.ndarray") -> int:
    import numpy as np

    return len(np.unique(values))


class _TrainingFiles:
    """Pairs of files, each checked once and then kept in memory while there is room."""

    def __init__(self) -> None:
        self._loaders: list[Callable[[], tuple[np.ndarray, np.ndarray]]] = []
        self._spacings: list[tuple[float, ...] | None] = []
        self._ndim = 0
        self._bytes = 0
        # An image and its labels are asked for one after the other.
        self._read = functools.lru_cache(maxsize=1)(self._read_pair)

    def add(self, pair: tuple[Path, Path]) -> None:
        grey, truth, spacing = self._read(pair)
        self._ndim = self._ndim or grey.ndim
        if grey.ndim != self._ndim:
            raise ValueError(f"{pair[0]}: it is {grey.ndim}-D, but those before it are {self._ndim}-D")
        if not self._loaders and _count(truth) > 8 * _count(grey):
            tell("warning", f"{pair[1]}: it has far more values than its image; are --images and --labels swapped?")
        self._bytes += grey.nbytes + truth.nbytes
        self._spacings.append(spacing)
        self._loaders.append((lambda: (grey, truth)) if self._bytes <= _BYTES_TO_KEEP else lambda: self._read(pair)[:2])

    def column(self, side: int) -> Sequence["np.ndarray"]:
        """The images, or their labels."""
        loaders = self._loaders

        class Column(Sequence[Any]):
            def __len__(self) -> int:
                return len(loaders)

            def __getitem__(self, index: Any) -> Any:
                return loaders[index]()[side]

        return Column()

    def spacing(self) -> list[tuple[float, ...]] | None:
        """Each image's spacing. One that has none is taken to be like the first that has."""
        known = next(filter(None, self._spacings), None)
        return None if known is None else [spacing or known for spacing in self._spacings]

    @staticmethod
    def _read_pair(pair: tuple[Path, Path]) -> tuple["np.ndarray", "np.ndarray", tuple[float, ...] | None]:
        from mrfjax import io
        from mrfjax.cli import batch

        image = batch.read_grey(pair[0])
        truth = batch.on_grid(batch.read_labels(pair[1]), pair[1], image, pair[0])
        standard = io.upright(image)
        return standard.squeezed(), io.upright(truth).squeezed(), _spacing(standard)
