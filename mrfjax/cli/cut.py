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
_BLACK_PAINT = "some strokes are black, or 0, which means no seed; give them another colour or number"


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

    if (paint := _paint_over(image, batch.read_image(path), path)) is not None:
        with naming(path):
            return image.with_values(labels.from_colours(paint))
    strokes = batch.on_grid(batch.read_labels(path), path, image, source)
    if _is_on_white(strokes.values):
        if not strokes.values.all():
            raise io.FileError(f"{path}: {_BLACK_PAINT}")
        return strokes.with_values(np.where(strokes.values == _WHITE, 0, strokes.values))
    if strokes.values.all():
        raise io.FileError(f"{path}: every voxel has a seed; leave the rest 0, black, white or transparent")
    return strokes


def _is_on_white(values: "np.ndarray") -> bool:
    """Whether white is the ground, and not a large seed around a black ground that holds the other strokes."""
    from scipy import ndimage

    white, black = values == _WHITE, values == 0
    if white.mean() <= 0.5:
        return False
    beside = ndimage.binary_dilation(~white & ~black)
    return white[beside].sum() >= black[beside].sum()


def _paint_over(image: "Image", picture: "Image", path: Path) -> "np.ndarray | None":
    """If a picture is the image with paint on it, the paint in colour on black."""
    import numpy as np

    from mrfjax.io import FileError

    if not (picture.shape == image.shape and picture.values.dtype == image.values.dtype == np.uint8):
        return None
    under, over = image.values.reshape(*image.shape, -1), picture.values.reshape(*image.shape, -1)
    if under.shape[-1] not in (1, over.shape[-1]) or over.shape[-1] not in (1, 3):
        return None
    painted = (np.abs(over.astype(np.int16) - under) >= _LEAST_PAINT).any(axis=-1)
    # Strokes on a flat ground can match a dark or bright image too, but they show none of its detail.
    ground = np.median(over.reshape(-1, over.shape[-1]), axis=0)
    # Small label numbers are close to any dark image, so greys must match exactly.
    matches = ~painted if picture.has_channels else (over == under)[..., 0]
    shown = (matches & (over != ground).any(axis=-1))[(under != ground).any(axis=-1)]
    if not 0 < painted.mean() <= 0.5 or 2 * shown.sum() <= shown.size:
        return None
    if not over[painted].any(axis=-1).all():
        raise FileError(f"{path}: {_BLACK_PAINT}")
    return np.broadcast_to(over, (*image.shape, 3)) * painted[..., None]
