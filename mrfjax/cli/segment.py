"""`mrfjax segment`."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.options import Images, Output, Seed, SkipFinished, saved_kinds
from mrfjax.cli.terminal import describe_ending, naming, tell, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.io import Image
    from mrfjax.segmentation.result import Segmentation

_WHOLE_HEAD = (
    "it looks like a whole head, whose scalp and skull take classes too; "
    "`mrfjax brain` finds the brain first, and labels its tissues"
)


def _option(metavar: str, text: str, default: str = "", *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text + f"  [default: {default}]" * bool(default))


def segment(
    images: Images,
    output: Output,
    classes: Annotated[int | None, _option("K", "Classes inside the mask.", "3", "--classes", "-k")] = None,
    mask: Annotated[
        str | None,
        _option("FILE|none", "Classify where this is not 0, or everywhere.", "leave out a surround"),
    ] = None,
    channel: Annotated[list[Path] | None, _option("FILE", "A further channel, such as a T2. Repeatable.")] = None,
    atlas: Annotated[list[Path] | None, _option("FILE", "A prior probability map. Give one for each class.")] = None,
    seeds: Annotated[Path | None, _option("FILE", "Labels that voxels must take, and 0 elsewhere.")] = None,
    save: Annotated[
        str | None,
        _option("WHAT,...", "Also write probabilities, fractions, outliers, corrected, parameters, overlay, or all."),
    ] = None,
    means: Annotated[str | None, _option("A,B,...", "The class means; A1:A2 for two channels.", "estimated")] = None,
    sigma: Annotated[str | None, _option("S[,...]", "The standard deviation, or one per class.", "estimated")] = None,
    weight: Annotated[float | None, _option("W", "The cost of an edge between classes.", "estimated")] = None,
    bias: Annotated[
        str | None, _option("DEGREE|FILE|none", "The bias field's polynomial degree, or a known gain.", "4")
    ] = None,
    partial_volume: Annotated[
        bool | None,
        typer.Option("--partial-volume/--crisp", help="Whether borders are gradual.  [default: estimated]"),
    ] = None,
    solver: Annotated[
        str | None,
        _option("NAME", "Minimise the energy with this, such as trw, tiled-ce or ce.", "each voxel's likeliest class"),
    ] = None,
    csv: Annotated[Path | None, _option("FILE", "Also write a table of volumes, with a row for each image.")] = None,
    skip_finished: SkipFinished = False,
    seed: Seed = 0,
) -> None:
    """Segment images without training data.

    Labels are 0 outside the mask, and 1 to K in order of ascending mean. Any FILE can be a folder that
    holds a file for each image, under the same name.
    """
    from mrfjax import io
    from mrfjax.cli import batch, details, paths
    from mrfjax.cli.companions import Companions
    from mrfjax.cli.receipts import Receipts

    bias_degree = 0 if _is_none(bias) else int(bias) if bias and bias.lstrip("-").isdecimal() else None
    if bias and bias_degree is None and not Path(bias).exists():
        raise ValueError(f"--bias takes a whole degree, none or a file, and there is no file {bias}")
    companions = Companions(
        mask=None if mask is None or _is_none(mask) else Path(mask),
        channels=channel or [],
        atlas=atlas or [],
        seeds=seeds,
        gain=Path(bias) if bias and bias_degree is None else None,
    )
    class_means = None if means is None else _numbers("--means", means)
    sigmas = None if sigma is None else _numbers("--sigma", sigma).squeeze()
    if classes is None and len(companions.atlas) == 1:
        raise ValueError("give --atlas once for each class, not just once")
    if classes is None:
        classes = len(class_means) if class_means is not None else len(companions.atlas) or 3
    if companions.atlas and len(companions.atlas) != classes:
        raise ValueError(f"{classes} classes need --atlas {classes} times, not {len(companions.atlas)}")
    kinds = saved_kinds(save, details.KINDS)
    also_read = companions.files()
    jobs = batch.plan(images, output, also_read)
    if csv and not (Path(output).resolve() == csv.resolve().parent and not Path(output).exists()):
        paths.check_output(csv, [*also_read, *dict(jobs)])

    import jax

    from mrfjax.segmentation.brain.head import is_whole_head
    from mrfjax.segmentation.checks import check_settings
    from mrfjax.segmentation.pipeline import segment as segment_image
    from mrfjax.solvers import SOLVERS

    check_settings(classes, class_means, sigmas, weight, bias_degree)
    if solver is not None and solver not in SOLVERS:
        raise ValueError(f"there is no solver named {solver!r}; choose from {', '.join(SOLVERS)}")
    beside = [(source, path) for source, target in jobs for path in details.possible_paths(target, kinds, classes)]
    paths.check_apart([*jobs, *beside], also_read)
    if csv and csv.resolve() in {path.resolve() for _, path in [*jobs, *beside]}:
        raise ValueError(f"{csv}: both a result and --csv would be written there")
    settings = classes, mask, channel, atlas, seeds, kinds, means, sigma, weight, bias, partial_volume, solver, seed
    receipts = Receipts(settings, companions.files_for, [*jobs, *beside], skip_finished)
    run = functools.partial(
        segment_image,
        num_classes=classes,
        mask="none" if _is_none(mask) else None,
        channel_axis=-1,
        means=class_means,
        sigma=sigmas,
        weight=weight,
        bias_degree=bias_degree,
        partial_volume=partial_volume,
        solver=None if solver is None else SOLVERS[solver](),
        key=None if solver is None else jax.random.key(seed),
    )

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        standard, arrays = companions.gather(source, image)
        with naming(source):
            result = with_progress(
                source.name, lambda progress: run(spacing=standard.spacing, progress=progress, **arrays)
            )
        if mask is None and image.has_volume and is_whole_head(standard.values, standard.spacing, result.labels > 0):
            tell("warning", f"{source}: {_WHOLE_HEAD}")
        receipts.facts[source] = _volumes(result, image)
        details.write(dict(jobs)[source], kinds, result, standard, image)
        return io.align(standard.with_values(result.labels), image), _summary(result, image, solver)

    try:
        batch.label_files(jobs, label, batch.read_image, receipts)
    finally:
        if csv:
            _write_volumes(csv, [(source, receipts.facts.get(source, [])) for source, _ in jobs], classes)


def _volumes(result: "Segmentation", image: "Image") -> list[Any]:
    """The unit, then each class's volume by labels, then by fractions."""
    unit, size = ("mm3", 1) if image.has_volume else ("voxels", math.prod(image.spacing))
    return [unit, *(result.volumes / size).tolist(), *(result.fraction_volumes / size).tolist()]


def _write_volumes(path: Path, rows: list[tuple[Path, list[Any]]], classes: int) -> None:
    from mrfjax.cli.paths import make_folder
    from mrfjax.io.tables import write_table

    columns = [
        "unit",
        *(f"{kind}_{label}" for kind in ("volume", "fraction_volume") for label in range(1, classes + 1)),
    ]
    make_folder(path.parent)
    write_table(path, [["file", *columns], *([source, *(own or [None] * len(columns))] for source, own in rows)], 10)


def _is_none(word: str | None) -> bool:
    return word is not None and word.lower() == "none"


def _numbers(option: str, text: str) -> "np.ndarray":
    import numpy as np

    try:
        return np.array([[float(number) for number in part.split(":")] for part in text.split(",")])
    except ValueError:
        raise ValueError(f"{option} takes numbers with commas between, such as 40,90,140, not {text!r}") from None


def _summary(result: "Segmentation", image: "Image", solver: str | None) -> str:
    def channels(numbers: "np.ndarray") -> str:
        return ":".join(f"{number:.5g}" for number in numbers)

    def size(index: int) -> str:
        volume = result.fraction_volumes[index]
        return f"{volume:,.7g} mm³" if image.has_volume else f"{volume / math.prod(image.spacing):,.1f} voxels"

    lines = [
        f"label {index + 1}: mean {channels(result.means[index])}, sigma {channels(result.sigma[index])}, "
        f"{count:,} voxels" + f", {result.volumes[index]:,.7g} mm³" * image.has_volume + f"; by fractions {size(index)}"
        for index, count in enumerate(result.counts)
    ]
    if count := result.num_outliers:
        lines.append(f"{count:,} voxels are outliers, and have the nearest class; --save outliers shows them")
    if result.surround is not None:
        surround = channels(result.surround)
        lines.append(f"the surround ({surround}) is outside, as label 0; --mask none classifies it")
    if result.num_not_finite:
        lines.append(f"{result.num_not_finite:,} NaN or infinite voxels are outside, as label 0")
    method = "EM" if solver is None else f"energy {result.energy:,.1f}; {solver}"
    borders = "partial volume" if result.partial_volume else "crisp borders"
    lines.append(f"weight {result.weight:.3g}, {borders}; {method} {describe_ending(result.status, result.num_steps)}")
    return "".join(f"\n  {line}" for line in lines)
