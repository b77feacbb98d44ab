"""Pictures of images and their labels."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming

# Black for label 0, then Okabe and Ito's colours, which stay distinct for colour-blind readers.
_COLOURS = np.array(
    [
        *[(0, 0, 0), (0, 114, 178), (230, 159, 0), (240, 228, 66)],
        *[(0, 158, 115), (204, 121, 167), (86, 180, 233), (213, 94, 0)],
    ],
    np.uint8,
)
_PANEL_INCHES = 3.0


@dataclasses.dataclass(frozen=True)
class Panel:
    """A 2-D array under a title: grey values, or labels from 0 up."""

    title: str
    values: ArrayLike
    is_labels: bool = False


def save_panels(path: str | os.PathLike[str], rows: Sequence[Sequence[Panel]]) -> None:
    """Draw rows of panels, with the same colour for a label in all of them, and write the picture."""
    columns = max(map(len, rows))
    figure = Figure(
        figsize=(_PANEL_INCHES * columns, (_PANEL_INCHES + 0.3) * len(rows)), layout="constrained"
    )
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            axes = figure.add_subplot(len(rows), columns, row * columns + column + 1)
            values = np.asarray(panel.values)
            axes.imshow(
                _coloured(values) if panel.is_labels else values, cmap="gray", interpolation="nearest"
            )
            axes.set_title(panel.title, fontsize=11)
            axes.set_axis_off()
    with blaming(Path(path), "write"), replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def _coloured(labels: np.ndarray) -> np.ndarray:
    labels = labels.astype(np.intp)
    return _COLOURS[np.where(labels == 0, 0, 1 + (labels - 1) % (len(_COLOURS) - 1))]
