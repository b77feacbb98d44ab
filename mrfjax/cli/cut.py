"""`mrfjax cut`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mrfjax.cli.options import Images, Output
from mrfjax.cli.terminal import naming, silenced, with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.io import Image

_WHITE = 255
# Two decoders of one JPEG file differ by a few levels.
_LEAST_PAINT = 16


def cut(
    images: Images,
    seeds: Annotated[
        Path,
        typer.Option(
            metavar="FILE|DIR",
            help="Strokes: a label file, or a picture in flat colours, on nothing or over the image. "
            "A folder holds one named like each image.",
        ),
    ],
    output: Output,
    smoothness: Annotated[float, typer.Option(metavar="W", help="Multiplies the cost of a border.")] = 1.0,
    appearance: Annotated[
        float,
        typer.Option(metavar="W", help="Multiplies the weight of colour. With 0, only stroked objects are found."),
    ] = 1.0,
) -> None:
    """Segment images from a few strokes on each object and on the background.

    Each voxel gets the label of one of the strokes. Red, green, blue, yellow, magenta and cyan are labels 1 to 6.
    """
    import numpy as np

    from mrfjax import io
    from mrfjax.cli import batch
    from mrfjax.io import folders

    if not seeds.exists():
        raise io.FileError(f"{seeds}: no such file or folder")
    with silenced():
        stroke_files = folders.expand([seeds])
    jobs = batch.plan(images, output, stroke_files)

    from mrfjax.segmentation.cut import check_settings
    from mrfjax.segmentation.cut import cut as cut_arrays

    check_settings(smoothness, appearance)

    def label(source: Path, image: "Image") -> tuple["np.ndarray", str]:
        with silenced():
            path = folders.match(source, seeds) if folders.is_collection(seeds) else seeds
        strokes = io.upright(_read_strokes(path, image, source))
        values = np.stack([io.upright(part).values for part in image.split()], axis=-1)
        options: dict = {"channel_axis": -1, "smoothness": smoothness, "appearance": appearance}
        with naming(path):
            result = with_progress(
                source.name, lambda _: cut_arrays(values, strokes.values, strokes.spacing, **options)
            )
        lines = [
            f"label {value}: {count:,} voxels" + f", {count * np.prod(image.spacing):,.7g} mm³" * image.has_volume
            for value, count in zip(*np.unique(result.labels, return_counts=True), strict=True)
        ]
        return io.align(strokes.with_values(result.labels), image), "".join(f"\n  {line}" for line in lines)

    batch.label_files(jobs, label, batch.read_image)


def _read_strokes(path: Path, image: "Image", source: Path) -> "Image":
    """The seeds on the image's grid, with 0 for the ground that they were painted on."""
    import numpy as np

    from mrfjax import io
    from mrfjax.cli import batch
    from mrfjax.io import labels

    if (paint := _paint_over(image, batch.read_image(path))) is not None:
        with naming(path):
            return image.with_values(labels.from_colours(paint))
    strokes = batch.on_grid(batch.read_labels(path), path, image, source)
    if np.mean(strokes.values == _WHITE) > 0.5 and strokes.values.all():
        return strokes.with_values(np.where(strokes.values == _WHITE, 0, strokes.values))
    if strokes.values.all():
        raise io.FileError(f"{path}: every voxel has a seed; leave the rest 0, black, white or transparent")
    return strokes


def _paint_over(image: "Image", picture: "Image") -> "np.ndarray | None":
    """If a colour picture is the image with paint on it, the paint on black."""
    import numpy as np

    if not (picture.has_channels and picture.shape == image.shape and picture.values.dtype == image.values.dtype):
        return None
    under = image.values.reshape(*image.shape, -1).astype(np.float32)
    if under.shape[-1] not in (1, picture.values.shape[-1]):
        return None
    painted = (np.abs(picture.values - under) >= _LEAST_PAINT).any(axis=-1)
    # Strokes on a black or white ground can match a dark or bright image too, but that ground is flat.
    if painted.mean() > 0.5 or not np.ptp(picture.values[~painted], axis=0).any():
        return None
    return picture.values * painted[..., None]
