"""Pictures of images, labels and runs. Each call draws on `ax`, by default the current axes, and returns it."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mrfjax.core.settings import as_spacing
from mrfjax.io.atomic import replacing
from mrfjax.io.geometry import upright
from mrfjax.io.image import Image, blaming

__all__ = ["doubt", "history", "label_map", "overlay", "views"]

Spacing = Sequence[float] | None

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
# Between a volume's views, as a share of their height.
_GAP = 0.04
# The percentiles that become black and white, so that a hot pixel does not darken the rest.
_WINDOW = (0.1, 99.9)


def overlay(
    image: ArrayLike | Image,
    labels: ArrayLike | None = None,
    *,
    spacing: Spacing = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an image, tinted by its labels. Label 0 stays clear, and a volume gets its three `views`.

    Args:
        image: Grey values, an `Image`, or `(rows, columns, 3)` colours. RGBA is taken as RGB.
        labels: Whole numbers on the image's grid.
        spacing: The distance between neighbours along each axis. An `Image` has its own.
        title: Written above the picture.
        ax: Where to draw.
    """
    shape = np.shape(image.values if isinstance(image, Image) else image)
    in_colour = len(shape) == 3 and shape[-1] in (3, 4) and (labels is None or np.ndim(labels) == 2)
    return _draw(_views(_as_image(image, spacing, in_colour), labels), title, ax)


def views(
    volume: ArrayLike | Image,
    labels: ArrayLike | None = None,
    *,
    at: Sequence[int] | None = None,
    spacing: Spacing = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a slice across each axis of a volume, side by side and to one scale, tinted by its labels.

    A scan that is an `Image` gets sagittal, coronal and axial views, with the patient's right on the right.

    Args:
        volume: Grey values, or an `Image`.
        labels: Whole numbers on the volume's grid.
        at: The voxel that the slices pass through. By default it is in the middle of the labelled part.
        spacing: The distance between neighbours along each axis. An `Image` has its own.
        title: Written above the picture.
        ax: Where to draw.
    """
    return _draw(_views(_as_image(volume, spacing), labels, at), title, ax)


def label_map(labels: ArrayLike, *, spacing: Spacing = None, title: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw labels alone, in the colours of `overlay`, with 0 black."""
    shown = _views(_as_image(labels, spacing), labels)
    return _draw([view._replace(values=_coloured(view.labels), labels=None) for view in shown], title, ax)


def doubt(
    probabilities: ArrayLike, *, spacing: Spacing = None, title: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the chance that each site's likeliest label is wrong, from `(*grid, K)` probabilities, with a colour bar."""
    if np.ndim(probabilities) not in (3, 4):
        raise ValueError(f"expected probabilities of shape (*grid, K) in 2-D or 3-D, but got {np.shape(probabilities)}")
    given = np.asarray(probabilities, np.float32)
    # Outside a mask, all the probabilities are 0.
    shown = _views(_as_image(given.sum(-1) - given.max(-1), spacing), None)
    ax = _draw(shown, title, ax, cmap="magma", limits=(0, 1 - 1 / max(given.shape[-1], 2)))
    ax.figure.colorbar(ax.images[-1], cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="doubt")
    return ax


def history(result: Any, *, label: str | None = None, title: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the energy at each step of `solve`, with any lower bound dashed, or the loss at each step of `learn`.

    Calls on the same axes add curves, and `label` names each in the legend.
    """
    if np.ndim(getattr(result, "history", None)) != 1:  # type: ignore[arg-type]
        raise ValueError(f"expected the result of one call of solve or learn, but got {result!r}")
    ax = _axes(ax, title)
    values = np.asarray(result.history)[: int(result.num_steps)]
    (line,) = ax.plot(np.arange(1, len(values) + 1), values, marker="o", markevery=[-1][: len(values)], label=label)
    if np.isfinite(bound := getattr(result, "lower_bound", -np.inf)):
        ax.axhline(float(bound), color=line.get_color(), linestyle="--", linewidth=1)
    ax.set(xlabel="step", ylabel="energy" if hasattr(result, "energy") else "loss")
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if label is not None:
        ax.legend()
    return ax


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
            view = _View("", _coloured(values) if panel.is_labels else values, panel.overlay, (panel.aspect, 1))
            _draw([view], None, axes).set_title(panel.title, fontsize=11)
    with blaming(Path(path), "write"), replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def save_overlay(path: str | os.PathLike[str], image: Image, labels: np.ndarray) -> None:
    """Draw a one-channel image above its labels: a slice, or three views through a volume's labelled part."""
    shown = _views(image, labels)
    plain = [Panel(view.name, view.values, aspect=view.spacing[0] / view.spacing[1]) for view in shown]
    tinted = [dataclasses.replace(panel, title="", overlay=v.labels) for panel, v in zip(plain, shown, strict=True)]
    save_panels(path, [plain + tinted] if len(shown) == 1 else [plain, tinted])


class _View(NamedTuple):
    """A slice, with its rows and columns as they are to be shown."""

    name: str
    values: np.ndarray
    labels: Any
    spacing: Any


def _as_image(values: ArrayLike | Image, spacing: Spacing, in_colour: bool = False) -> Image:
    if isinstance(values, Image):
        return values
    values = np.asarray(values)
    ndim = values.ndim - in_colour
    if ndim not in (2, 3) or not values.size:
        raise ValueError(f"expected an image or a volume, but got an array of shape {values.shape}")
    steps = () if spacing is None else as_spacing(spacing, ndim)
    return Image(values, np.diag([*steps, 1, 1, 1, 1][:4]).astype(float), has_channels=in_colour)


def _views(image: Image, labels: ArrayLike | None, at: Sequence[int] | None = None) -> list[_View]:
    """The image, if it is flat, or a slice across each axis."""
    marks = np.zeros(image.shape, np.uint8) if labels is None else np.asarray(labels)
    if marks.shape != image.shape:
        raise ValueError(f"the labels have shape {marks.shape}, but the image has {image.shape}")
    if marks.dtype.kind == "f" and (marks != np.rint(marks)).any():
        raise ValueError("expected whole numbers as labels, but got fractions: take the argmax of probabilities")
    if at is not None and (len(at) != marks.ndim or not all(0 <= i < n for i, n in zip(at, marks.shape, strict=True))):
        raise ValueError(f"expected a voxel of a grid of shape {marks.shape}, but got at={at}")
    if image.has_channels and (image.located or image.values.shape[-1] not in (3, 4)):
        image = image.split()[0]
    standard, marks = upright(image), upright(image.with_values(marks)).values
    if marks.ndim == 2 or 1 in marks.shape:
        kept = np.delete(range(3), marks.shape.index(1)) if marks.ndim == 3 else [0, 1]
        return [_View("", standard.squeezed(), standard.with_values(marks).squeezed(), np.take(standard.spacing, kept))]

    if at is not None:
        at = np.rint(np.linalg.solve(standard.affine, image.affine @ [*at, 1]))[:3].astype(int).tolist()
    # An upright scan's later axes point forwards and upwards, so its views are turned.
    turn = np.rot90 if image.located else np.asarray
    names = ("sagittal", "coronal", "axial") if image.located else ("axis 0", "axis 1", "axis 2")
    shown = []
    for axis, place in enumerate(at or _middle(marks)):
        steps = np.delete(standard.spacing, axis)[:: -1 if image.located else 1]
        shown.append(_View(names[axis], turn(standard.values.take(place, axis)), turn(marks.take(place, axis)), steps))
    return shown


def _middle(labels: np.ndarray) -> list[int]:
    """The median position of the sites outside the commonest label, which finds a small object too."""
    values, counts = np.unique(labels, return_counts=True)
    others = labels != values[counts.argmax()]
    return [int(np.median(at)) for at in np.nonzero(others)] if others.any() else [n // 2 for n in labels.shape]


def _draw(
    shown: Sequence[_View], title: str | None, ax: Axes | None, cmap: str = "gray", limits: Sequence[float] = ()
) -> Axes:
    """Views side by side. One alone keeps the coordinates of `imshow`, so that more can be drawn on it."""
    ax = _axes(ax, title)
    low, high = limits or _window(np.concatenate([view.values.ravel() for view in shown]))
    sizes = np.array([np.multiply(view.values.shape[:2], view.spacing) for view in shown])
    left, tallest = 0.0, sizes[:, 0].max()
    for view, (height, width) in zip(shown, sizes, strict=True):
        place: dict[str, Any] = {"aspect": view.spacing[0] / view.spacing[1]}
        if len(shown) > 1:
            place = {"extent": (left, left + width, -height / 2, height / 2)}
            left += width + _GAP * tallest
        values = view.values.astype(np.float32) if view.values.dtype == bool else view.values
        if values.ndim == 3:
            values = (
                values[..., :3] if values.dtype == np.uint8 else (values[..., :3].clip(low, high) - low) / (high - low)
            )
        ax.imshow(values, cmap=cmap, vmin=low, vmax=high, interpolation="auto", **place)
        if view.labels is not None and view.labels.any():
            tints = np.dstack([_coloured(view.labels), np.uint8(_OPACITY) * (view.labels != 0)])
            ax.imshow(tints, interpolation="auto", **place)
    if len(shown) > 1:
        ax.set(xlim=(0, left - _GAP * tallest), ylim=(-tallest / 2, tallest / 2))
    ax.set_axis_off()
    return ax


def _axes(ax: Axes | None, title: str | None) -> Axes:
    if ax is None:
        # Importing pyplot chooses a window system, which the commands do not need.
        from matplotlib import pyplot

        ax = pyplot.gca()
    if title is not None:
        ax.set_title(title)
    return ax


def _window(values: np.ndarray) -> tuple[float, float]:
    """The values to show as black and as white."""
    finite = values[np.isfinite(values)].astype(np.float64)
    for low, high in (np.percentile(finite, ends) for ends in (_WINDOW, (0, 100)) if finite.size):
        if low < high:
            return low, high
    return 0, max(finite.max(initial=0), 1)


def _coloured(labels: np.ndarray) -> np.ndarray:
    labels = labels.astype(np.intp)
    return _COLOURS[np.where(labels == 0, 0, 1 + (labels - 1) % (len(_COLOURS) - 1))]
