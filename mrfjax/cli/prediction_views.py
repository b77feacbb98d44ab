"""What `mrfjax predict --save` writes beside the labels."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mrfjax import io
from mrfjax.cli import batch
from mrfjax.cli.options import saved_kinds
from mrfjax.cli.paths import beside, make_folder
from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming

KINDS = ("overlay", "probabilities", "doubt")

_OPACITY = 0.4  # Of a label's tint, under which the image still shows.
_WINDOW = 0.1, 99.9  # The percentiles shown as black and white, so that a hot pixel does not darken the rest.


def paths(target: Path, kinds: str | None, label_values: Sequence[int]) -> dict[str, list[Path]]:
    """The files for each of the kinds that `--save` lists."""
    files = {
        "overlay": [beside(target, "overlay.png")],
        "probabilities": [beside(target, f"probability_{value}", of_floats=True) for value in label_values],
        "doubt": [beside(target, "doubt", of_floats=True)],
    }
    return {kind: files[kind] for kind in saved_kinds(kinds, KINDS)}


def write(
    files: dict[str, list[Path]], probabilities: np.ndarray, image: io.Image, as_stored: Callable[..., np.ndarray]
) -> None:
    """`as_stored` puts a map like those of `probabilities` on the grid of `image`."""
    for index, path in enumerate(files.get("probabilities", [])):
        batch.write_image(path, as_stored(probabilities[..., index]), image)
    for path in files.get("doubt", []):
        batch.write_image(path, as_stored(np.maximum(1 - probabilities.max(axis=-1), 0)), image)
    for path in files.get("overlay", []):
        make_folder(path.parent)
        _write_overlay(path, image, as_stored(probabilities.argmax(axis=-1)))


def _write_overlay(path: Path, image: io.Image, classes: np.ndarray) -> None:
    """A picture is tinted pixel for pixel, but for the lowest label. A scan gets the views that `segment` draws."""
    from matplotlib import colormaps
    from matplotlib.image import imsave

    from mrfjax.plots import save_overlay

    if len(image.shape) > 2 or image.order == "xyz":
        return save_overlay(path, io.upright(image.split()[0]), io.upright(image.with_values(classes)).values)
    shown = np.atleast_3d(image.values)
    shown = np.nan_to_num(shown[..., : 3 if shown.shape[-1] == 3 else 1].astype(np.float32), posinf=0, neginf=0)
    low, high = np.percentile(shown, _WINDOW)
    shown = np.clip((shown - low) / (high - low or 1), 0, 1)
    tints = np.array(colormaps["tab10"](np.arange(classes.max() + 1) % 10)[:, :3], np.float32)
    with blaming(path, "write"), replacing(path) as temporary:
        imsave(temporary, np.clip(shown + _OPACITY * (classes > 0)[..., None] * (tints[classes] - shown), 0, 1))
