"""Pictures of images and their labels."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mrfjax.io.atomic import replacing
from mrfjax.io.image import Image, blaming

# Black for label 0, then Okabe and Ito's colours, which stay distinct for colour-blind readers.
_COLOURS = np.array(
    [
        *[(0, 0, 0), (0, 114, 178), (230, 159, 0), (240, 228, 66)],
        *[(0, 158, 115), (204, 121, 167), (86, 180, 233), (213, 94, 0)],
    ],
    np.uint8,
)
_PANEL_INCHES = 3.0
_OPACITY = 130


@dataclasses.dataclass(frozen=True)
class Panel:
    """A 2-D array under a title: grey values, or labels from 0 up.

    `overlay` holds labels to tint the values with, and `aspect` is a pixel's height over its width.
    """

    title: str
    values: ArrayLike
    is_labels: bool = False
    overlay: np.ndarray | None = None
    aspect: float = 1.0


def save_panels(path: str | os.PathLike[str], rows: Sequence[Sequence[Panel]]) -> None:
    """Draw rows of panels, with the same colour for a label in all of them, and write the picture."""
    columns = max(map(len, rows))
    figure = Figure(figsize=(_PANEL_INCHES * columns, (_PANEL_INCHES + 0.3) * len(rows)), layout="constrained")
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            axes = figure.add_subplot(len(rows), columns, row * columns + column + 1)
            values = np.asarray(panel.values)
            show = functools.partial(axes.imshow, aspect=panel.aspect, interpolation="auto")
            show(_coloured(values) if panel.is_labels else _windowed(values), cmap="gray")
            if panel.overlay is not None:
                show(np.dstack([_coloured(panel.overlay), np.uint8(_OPACITY) * (panel.overlay > 0)]))
            axes.set_title(panel.title, fontsize=11)
            axes.set_axis_off()
    with blaming(Path(path), "write"), replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def save_overlay(path: str | os.PathLike[str], image: Image, labels: np.ndarray) -> None:
    """Draw a one-channel image above its labels: a slice, or three views through a volume's labelled part."""
    values, spacing = image.values, np.array(image.spacing)
    if values.squeeze().ndim < 3:
        kept = np.delete(range(3), values.shape.index(1)) if values.ndim == 3 else [0, 1]
        views = [("", image.squeezed(), image.with_values(labels).squeezed(), spacing[kept])]
    else:
        # An upright volume's later axes point forwards and upwards, so its views are turned.
        turn = np.rot90 if image.located else np.asarray
        names = ("sagittal", "coronal", "axial") if image.located else ("axis 0", "axis 1", "axis 2")
        views = []
        for axis, index in enumerate(_middle(labels)):
            steps = np.delete(spacing, axis)[:: -1 if image.located else 1]
            views.append((names[axis], turn(values.take(index, axis)), turn(labels.take(index, axis)), steps))
    plain = [Panel(name, grey, aspect=steps[0] / steps[1]) for name, grey, _, steps in views]
    tinted = [dataclasses.replace(panel, title="", overlay=view[2]) for panel, view in zip(plain, views, strict=True)]
    save_panels(path, [plain + tinted] if len(views) == 1 else [plain, tinted])


def _middle(labels: np.ndarray) -> list[int]:
    """The median position of the sites outside the commonest label, which finds a small object too."""
    others = labels != np.bincount(labels.ravel()).argmax()
    return [int(np.median(at)) for at in np.nonzero(others if others.any() else ~others)]


def _windowed(values: np.ndarray) -> np.ndarray:
    """Grey values without the extremes, so that a hot pixel does not darken the rest."""
    finite = values[np.isfinite(values)].astype(np.float64)
    low, high = np.percentile(finite, [0.1, 99.9]) if finite.size else (0, 0)
    return np.clip(values, low, high) if low < high else values


def _coloured(labels: np.ndarray) -> np.ndarray:
    labels = labels.astype(np.intp)
    return _COLOURS[np.where(labels == 0, 0, 1 + (labels - 1) % (len(_COLOURS) - 1))]
