"""`mrfjax train` and `mrfjax predict`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.canvases import Canvases
from mrfjax.cli.options import Images, Output, Seed, SkipFinished
from mrfjax.cli.recipes import Choices, ContextName, OrderName, RecipeName, ReductionName
from mrfjax.cli.terminal import describe_ending, for_each, naming, tell, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.cli.training_files import Pair
    from mrfjax.icpc import Model, Prediction
    from mrfjax.io import Image

_IMAGES_PER_HELD_OUT = 10  # A tenth fewer images costs less accuracy than another seed may.

Channels = Annotated[
    list[Path] | None,
    typer.Option("--channel", metavar="FILE|DIR", help="A further channel, such as a T2. Repeatable."),
]


def train(
    images: Annotated[Path, typer.Option(metavar="DIR", help="The training images.")],
    labels: Annotated[Path, typer.Option(metavar="DIR", help="Their label maps, under the same names.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    unlabelled: Annotated[
        int | None, typer.Option(metavar="VALUE", help="The value that stands for no label, as between scribbles.")
    ] = None,
    channel: Channels = None,
    hold_out: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Images to score, and not train on.  [default: a tenth, unless scribbled]"
        ),
    ] = None,
    recipe: Annotated[
        RecipeName | None, typer.Option(help="The most accurate recipe, or the paper's. The options below change it.")
    ] = None,
    effort: Annotated[
        float | None, typer.Option(help="Train this many times as long, for more accuracy.  [default: 1]")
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
    from mrfjax.cli import batch, paths, training_files

    pairs, further = batch.pairs(images, labels), training_files.further_channels(channel)
    paths.check_output(output, [*(path for pair in pairs for path in pair), *further.files()])
    if hold_out is None:
        hold_out = len(pairs) // _IMAGES_PER_HELD_OUT if unlabelled is None else 0
    if hold_out >= len(pairs):
        raise ValueError(f"--hold-out is {hold_out}; expected fewer than the {len(pairs)} images")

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
        effort=effort,
    ).build()
    files = training_files.TrainingFiles(further)
    if not for_each(pairs, files.add):
        raise typer.Exit(1)
    kept, held = training_files.split(files.pairs, hold_out)
    num_channels = max(pair.num_channels for pair in kept)
    # An image that states no spacing is taken to be like the first that does.
    known = next(filter(None, (pair.spacing for pair in kept)), None)
    fit = functools.partial(
        icpc.fit,
        training_files.OnDemand(kept, lambda pair: pair.load()[0][..., 0 if num_channels == 1 else slice(None)]),
        training_files.OnDemand(kept, lambda pair: pair.load()[1]),
        chosen,
        key=jax.random.key(seed),
        spacing=known and [pair.spacing or known for pair in kept],
        channel_axis=None if num_channels == 1 else -1,
        colour=not channel,
        unlabelled=unlabelled,
    )
    with naming(images):
        model = with_progress("training", lambda progress: fit(progress=progress))
    save_model(model, output)
    typer.echo(
        f"{output}: trained on {len(kept)} image{'s' * (len(kept) != 1)}, "
        f"with labels {', '.join(map(str, model.label_values.tolist()))}"
    )
    if held:
        _score(model, held, unlabelled, seed)


def _score(model: "Model", held: Sequence["Pair"], unlabelled: int | None, seed: int) -> None:
    import numpy as np

    from mrfjax import metrics

    values, run, scores = np.asarray(model.label_values), _predictor(model, seed, None), []

    def score(pair: "Pair") -> None:
        channels, truth = pair.load()
        found = np.searchsorted(values, run(pair.source, channels, pair.spacing).labels)
        found, true = (np.where(truth != unlabelled, one, -1) for one in (found, np.searchsorted(values, truth)))
        scores.append(metrics.dice(found, true, len(values)))

    for_each(held, score)
    means = np.ma.masked_invalid(scores).mean(axis=0) if scores else np.ma.masked_all(len(values))
    listed = (
        f"{mean:.3f} for label {value}" for value, mean in zip(values, means.tolist(), strict=True) if mean is not None
    )
    typer.echo(f"held-out Dice on {', '.join(pair.source.name for pair in held)}: {', '.join(listed)}")
    typer.echo("--hold-out 0 trains on every image")


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `mrfjax train`.")],
    images: Images,
    output: Output,
    channel: Channels = None,
    save: Annotated[
        str | None, typer.Option(metavar="WHAT,...", help="Also write overlay, probabilities, doubt, or all.")
    ] = None,
    gain: Annotated[
        float | None, typer.Option(help="Multiply grey values by this, to match the training images.  [default: found]")
    ] = None,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each image's class probabilities, as a NumPy file.")
    ] = None,
    skip_finished: SkipFinished = False,
    seed: Seed = 0,
) -> None:
    """Label images with a trained model, in the label values that it was trained on."""
    from mrfjax import io
    from mrfjax.cli import batch, paths, prediction_views, training_files
    from mrfjax.cli.receipts import Receipts

    if not model.is_file():
        raise io.FileError(f"{model}: no such file; the first argument is a model from `mrfjax train`")
    further = training_files.further_channels(channel)
    also_read = [model, *further.files()]
    jobs = batch.plan(images, output, also_read)
    if probabilities:
        paths.check_folder(probabilities)
    extras = {source: probabilities / f"{target.name}.probabilities.npy" for source, target in jobs if probabilities}
    for path in filter(Path.exists, extras.values()):
        paths.check_output(path, [*also_read, *extras])

    import numpy as np

    from mrfjax.core.loop import Status
    from mrfjax.icpc.grey import RGB
    from mrfjax.io.atomic import replacing
    from mrfjax.io.image import blaming
    from mrfjax.io.models import load_model

    trained = load_model(model)
    run = _predictor(trained, seed, gain)
    views = {source: prediction_views.paths(target, save, trained.label_values.tolist()) for source, target in jobs}
    beside = [(source, path) for source, kinds in views.items() for own in kinds.values() for path in own]
    paths.check_apart([*jobs, *beside], also_read)

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        channels, spacing, standard = training_files.Reading.of(source, image, further)
        if len(image.split()) == RGB and channels.shape[-1] - RGB + 1 == len(trained.origin):
            tell("warning", f"{source}: it is in colour, but the model was trained on grey; using its luminance")
            channels = training_files.Reading.of(source, image.grey(), further).channels
        result = run(source, channels, spacing)

        def as_stored(values: np.ndarray) -> np.ndarray:
            return io.align(standard.with_values(values.reshape(standard.shape)), image)

        prediction_views.write(views[source], np.asarray(result.probabilities), image, as_stored)
        if path := extras.get(source):
            paths.make_folder(path.parent)
            with blaming(path, "write"), replacing(path) as temporary:
                maps = np.moveaxis(np.asarray(result.probabilities), -1, 0)
                np.save(temporary, np.stack([as_stored(one) for one in maps], axis=-1))
        summary = f": {describe_ending(Status(int(result.status)), int(result.num_steps))}"
        if num_outside := int(result.num_outside):
            summary += f"; {num_outside:,} NaN or infinite pixels got the lowest label"
        return as_stored(np.asarray(result.labels)), summary

    settings, outputs = (save, gain, probabilities, seed), [*jobs, *beside, *extras.items()]
    receipts = Receipts(settings, lambda source: [model, *further.files_for(source)], outputs, skip_finished)
    batch.label_files(jobs, label, batch.read_image, receipts)


def _predictor(model: "Model", seed: int, gain: float | None) -> Callable[..., "Prediction"]:
    """`icpc.predict` for a file's channels, on shared canvases and under a progress bar."""
    import jax
    import numpy as np

    from mrfjax import icpc

    canvases = Canvases()

    def run(source: Path, channels: np.ndarray, spacing: tuple[float, ...] | None) -> "Prediction":
        shape, count, spacing = channels.shape[:-1], channels.shape[-1], spacing if model.calibrated else None
        if count != len(model.origin) and not (model.colour and count == 1):
            raise ValueError(f"{source}: the model needs {len(model.origin)} channels, but got {count}; see --channel")
        if spacing is None and model.sides and not model.sides[0] / 2 < max(shape) < 2 * model.sides[1]:
            sides = " to ".join(map(str, sorted(set(model.sides))))
            tell(
                "warning",
                f"{source}: it is {max(shape)} pixels long, and the training images were {sides}; "
                "if it shows objects at another scale, resize it first",
            )
        image = channels[..., 0] if model.channel_axis is None else np.moveaxis(channels, -1, model.channel_axis)
        options: dict[str, Any] = {
            "key": jax.random.key(seed),
            "spacing": spacing,
            "gain": gain,
            "canvas": canvases.around(shape),
        }
        with naming(source):
            return with_progress(source.name, lambda progress: icpc.predict(model, image, progress=progress, **options))

    return run
