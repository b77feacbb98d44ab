"""The figures of reports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number
from mrfjax.plots import Panel

from .data.cases import Case
from .tables import Row, grouped, mean


class Chart(NamedTuple):
    """The mean of column `y` at each value of column `x`, with a series for each combination of `series`."""

    rows: Sequence[Row]
    x: str
    y: str
    series: Sequence[str] = ()
    x_label: str = ""


def save_charts(path: Path, charts: Sequence[Sequence[Chart]]) -> None:
    """Draw rows of charts, with a legend at the end of each row that needs one."""
    width = max(map(len, charts))
    figure = Figure(figsize=(4 * width + 2, 3.2 * len(charts)), layout="constrained")
    for row, line in enumerate(charts):
        for column, chart in enumerate(line):
            axes = figure.add_subplot(len(charts), width, row * width + column + 1)
            numeric = all(is_number(each.get(chart.x)) for each in chart.rows)
            for names, rows in grouped(chart.rows, *chart.series).items():
                points = [
                    (float(x) if numeric else _plain(x), mean(group, chart.y))
                    for (x,), group in grouped(rows, chart.x).items()
                ]
                label = ", ".join(f"{name}={value}" for name, value in zip(chart.series, names, strict=True) if value)
                xs, ys = zip(*(sorted(points) if numeric else points), strict=True)
                axes.plot(xs, ys, "o-" if numeric else "o", label=_plain(label))
            axes.set(xlabel=_plain(chart.x_label or chart.x), ylabel=chart.y)
            axes.tick_params("x", labelrotation=0 if numeric else 30)
            axes.grid(alpha=0.3)
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    with blaming(path, "write"), replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def panels(case: Case, labellings: Mapping[str, np.ndarray]) -> list[Panel]:
    """A case's image, its truth and some labellings of it. A volume shows its middle slice."""
    maps = dict(labellings) if case.truth is None else {"truth": case.truth, **labellings}
    values = np.unique(np.concatenate([np.unique(labels) for labels in maps.values()]))
    middle = (..., *(size // 2 for size in case.image.shape[2:]))
    return [
        Panel(_plain(case.name), case.image[middle]),
        *(Panel(_plain(name), np.searchsorted(values, labels[middle]), True) for name, labels in maps.items()),
    ]


def _plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return str(text).encode(errors="backslashreplace").decode().replace("$", r"\$")
