"""`mrfjax segment`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.options import Images, Output, Seed
from mrfjax.cli.terminal import describe_ending, naming, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.io import Image
    from mrfjax.segmentation import Segmentation


def segment(
    images: Images,
    output: Output,
    classes: Annotated[
        int | None,
        typer.Option("--classes", "-k", metavar="K", help="Classes inside the mask.  [default: 3]"),
    ] = None,
    mask: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|none",
            help="Classify only where this file is not 0, or everywhere with 'none'.  "
            "[default: leave out a constant surround]",
        ),
    ] = None,
    means: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The class means.  [default: estimated]")
    ] = None,
    sigma: Annotated[
        float | None, typer.Option(help="The classes' standard deviation.  [default: estimated]")
    ] = None,
    weight: Annotated[
        float | None,
        typer.Option(help="Smoothing: the cost of an edge between classes.  [default: from the voxel shape]"),
    ] = None,
    solver: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Such as tiled-ce, or ce for the paper's.  [default: the best one]"
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Segment images without training data.

    Labels are 0 outside the mask, and 1 to K in order of ascending mean.
    """
    from mrfjax import io
    from mrfjax.cli import batch

    mask_path = None if mask is None or mask.lower() == "none" else Path(mask)
    jobs = batch.plan(images, output, [mask_path] if mask_path else [])
    mask_image = batch.read_labels(mask_path) if mask_path else None
    class_means = None if means is None else _parse_means(means)
    num_classes = classes if classes is not None else len(class_means) if class_means else 3

    import jax

    from mrfjax import segmentation
    from mrfjax.solvers import SOLVERS

    segmentation.check_settings(num_classes, class_means, sigma, weight)
    if solver is not None and solver not in SOLVERS:
        raise ValueError(f"there is no solver named {solver!r}; choose from {', '.join(SOLVERS)}")
    run = functools.partial(
        segmentation.segment,
        means=class_means,
        sigma=sigma,
        weight=weight,
        solver=None if solver is None else SOLVERS[solver](),
        key=jax.random.key(seed),
    )

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        standard = io.upright(image)
        inside: Any = None if mask is None else "none"
        if mask_path and mask_image:
            inside = io.upright(batch.on_grid(mask_image, mask_path, image, source)).values
        with naming(source):
            result = with_progress(
                source.name,
                lambda progress: run(
                    standard.values, num_classes, inside, standard.spacing, progress=progress
                ),
            )
        return io.align(standard.with_values(result.labels), image), _summary(result)

    batch.label_files(jobs, label)


def _parse_means(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--means takes numbers with commas between, such as 40,90,140, not {text!r}"
        ) from None


def _summary(result: "Segmentation") -> str:
    lines = [
        f"label {label}: mean {mean:.6g}, {(result.labels == label).sum():,} voxels"
        for label, mean in enumerate(result.means, start=1)
    ]
    if result.surround is not None:
        lines.append(
            f"the constant surround ({result.surround:g}) is outside, as label 0; --mask none classifies it"
        )
    if result.num_not_finite:
        lines.append(f"{result.num_not_finite:,} NaN or infinite voxels are outside, as label 0")
    lines.append(
        f"sigma {result.sigma:.4g}, weight {result.weight:.3g}, energy {result.energy:,.1f}; "
        + describe_ending(result.status, result.num_steps)
    )
    return "".join(f"\n  {line}" for line in lines)
