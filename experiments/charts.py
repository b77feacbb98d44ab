"""The figures of reports."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number
from mrfjax.plots import Panel

from .data.cases import Case
from .tables import Row, grouped, mean, spread

FORMATS = (".png", ".pdf")

# A column of a two-column paper is 3.5 inches wide.
_CHART_INCHES, _DOTS_PER_INCH = (3.5, 2.8), 150
# Positive values that span this ratio get a logarithmic axis.
_WIDE_RATIO = 16
# Times that span less than this may pass fewer than two powers of ten, so their axis is linear.
_NARROW_RATIO = 100
# With the ten colours these tell 70 series apart, and a few in grey print too.
_MARKERS = "os^Dv<>"
# The share of a category's width over which its series are set apart.
_DODGE = 0.4


class Chart(NamedTuple):
    """The mean of column `y` at each value of column `x`, with a series for each combination of `series`.

    Bars show the standard deviation over repeats.
    """

    rows: Sequence[Row]
    x: str
    y: str
    series: Sequence[str] = ()
    x_label: str = ""

    def draw(self, axes: Axes, styles: "Styles") -> None:
        rows = [row for row in self.rows if row.get(self.x, "") != "" and is_number(row.get(self.y))]
        values = [value for (value,) in grouped(rows, self.x)]
        numeric, series = all(map(is_number, values)), grouped(rows, *self.series)
        places = {value: float(value) if numeric else index for index, value in enumerate(values)}
        heights: list[float] = []
        for number, own in enumerate(series.values()):
            aside = 0 if numeric else _DODGE * ((number + 0.5) / len(series) - 0.5)
            groups = grouped(own, self.x).items()
            points = sorted((places[x] + aside, mean(group, self.y), spread(group, self.y)) for (x,), group in groups)
            xs, ys, deviations = zip(*points, strict=True)
            axes.errorbar(
                xs, ys, deviations, linestyle="-" if numeric else "", capsize=2, **styles.of(own[0], self.series)
            )
            heights += ys
        if numeric and _is_wide(list(places.values())):
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            axes.set_xticks(list(places.values()), [f"{place:g}" for place in places.values()])
        elif not numeric:
            axes.set_xticks(range(len(values)), map(_plain, values), rotation=30, ha="right", rotation_mode="anchor")
        axes.set(xlabel=_plain(self.x_label or self.x), ylabel=self.y, yscale="log" if _is_wide(heights) else "linear")


class Curves(NamedTuple):
    """The least energy so far against time, for each combination of `series`. A dashed line is a lower bound."""

    steps: Sequence[Row]
    series: Sequence[str]
    title: str

    def draw(self, axes: Axes, styles: "Styles") -> None:
        for own in grouped(self.steps, *self.series).values():
            seconds, energy, bound = (
                [mean([step], name) for step in own] for name in ("seconds", "energy", "lower_bound")
            )
            style = styles.of(own[0], self.series)
            axes.plot(seconds, energy, drawstyle="steps-post", markevery=[-1], **style)
            axes.plot(seconds, bound, "--", drawstyle="steps-post", color=style["color"], linewidth=1)
        axes.set(xlabel="seconds", ylabel="energy", xscale="log")
        if np.divide(*axes.get_xlim()[::-1]) < _NARROW_RATIO:
            axes.set_xscale("linear")
            axes.locator_params("x", nbins=4)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_title(_plain(self.title), fontsize=9, wrap=True)


class Styles:
    """Gives a series the same colour and marker throughout a figure."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def of(self, row: Row, names: Sequence[str]) -> dict:
        parts = (row[name] if name == "solver" else f"{name}={row[name]}" for name in names if row.get(name, "") != "")
        label = _plain(", ".join(parts))
        number = self.numbers.setdefault(label, len(self.numbers))
        return {"label": label, "color": f"C{number % 10}", "marker": _MARKERS[number % len(_MARKERS)], "markersize": 4}


def save_charts(path: Path, charts: Sequence[Sequence[Chart | Curves]]) -> None:
    """Draw rows of charts, with a legend at the end of each row that needs one."""
    width, styles = max(map(len, charts)), Styles()
    figure = Figure((_CHART_INCHES[0] * width, _CHART_INCHES[1] * len(charts)), layout="constrained")
    for row, line in enumerate(charts):
        legend: dict[str, Artist] = {}
        for column, chart in enumerate(line):
            axes = figure.add_subplot(len(charts), width, row * width + column + 1)
            chart.draw(axes, styles)
            axes.grid(alpha=0.3)
            legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if legend:
            axes.legend(
                legend.values(), list(legend), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8
            ).set_in_layout(False)
    legends = [axes.get_legend() for axes in figure.axes if axes.get_legend()]
    with blaming(path, "write"), replacing(path) as temporary:
        # The page grows to hold the legends, so that however long they are, the charts keep their size.
        extra = [*figure.get_default_bbox_extra_artists(), *legends]
        figure.savefig(temporary, dpi=_DOTS_PER_INCH, bbox_inches="tight", bbox_extra_artists=extra)


def save_in_each_format(save: Callable[[Path], None], stem: Path) -> None:
    # Publishers refuse Matplotlib's default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for suffix in FORMATS:
            save(stem.with_name(stem.name + suffix))


def panels(case: Case, labellings: Mapping[str, np.ndarray]) -> list[Panel]:
    """A case's image, its truth and some labellings of it. A volume shows its middle slice."""
    maps = dict(labellings) if case.truth is None else {"truth": case.truth, **labellings}
    values = np.unique(np.concatenate([np.unique(labels) for labels in maps.values()]))
    middle = (..., *(size // 2 for size in case.image.shape[2:]))
    return [
        Panel(_plain(case.name), case.image[middle]),
        *(Panel(_plain(name), np.searchsorted(values, labels[middle]), True) for name, labels in maps.items()),
    ]


def _is_wide(values: Sequence[float]) -> bool:
    return len(values) > 1 and 0 < _WIDE_RATIO * min(values) <= max(values)


def _plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return str(text).encode(errors="backslashreplace").decode().replace("$", r"\$")
