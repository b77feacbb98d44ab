"""Rows of results: grouped, summarised, and written as CSV or Markdown."""

import csv
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number, write_table, write_text

Row = Mapping[str, Any]
Section = str | Sequence[Row]
"""A paragraph or heading in Markdown, or a table. An empty one is left out."""

_FIGURE = re.compile(r"-?\d[\d,.e+-]*( ± [\d,.]+)?")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # At the start of a row, these two would belong to the command before them.
    | {"[": "{[}", "*": "{*}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


def grouped(rows: Iterable[Row], *names: str) -> dict[tuple[Any, ...], list[Row]]:
    """The rows for each combination of values of these columns, in order of appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(name, "") for name in names), []).append(row)
    return groups


def columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def mean(rows: Iterable[Row], name: str) -> float:
    """The mean of the numbers in a column, or NaN if it has none."""
    return statistics.fmean([float(row[name]) for row in rows if is_number(row.get(name))] or [math.nan])


def spread(rows: Sequence[Row], name: str) -> float:
    """The standard deviation of a column's means in each repeat, or NaN with one. A seed is one more way to repeat."""
    means = [mean(group, name) for group in grouped(rows, "seed", "repeat").values()]
    means = [value for value in means if not math.isnan(value)]
    return statistics.stdev(means) if len(means) > 1 else math.nan


def summary(rows: Sequence[Row], name: str, digits: int) -> str:
    """A column's mean, with its `spread` if there is one."""
    centre, deviation = mean(rows, name), spread(rows, name)
    if math.isnan(centre):
        return ""
    return f"{centre:z,.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:,.{digits}f}")


def markdown(sections: Sequence[Section]) -> str:
    def table(rows: Sequence[Row]) -> str:
        names, *lines = _cells(rows)
        escaped = (
            [re.sub(r"([|<\\])", r"\\\1", cell) for cell in line] for line in (names, ["---"] * len(names), *lines)
        )
        return "\n".join(f"| {' | '.join(line)} |" for line in escaped)

    return "\n\n".join(part if isinstance(part, str) else table(part) for part in sections if part) + "\n"


def latex(sections: Sequence[Section]) -> str:
    """Each table as a `tabular` for the booktabs package, and the text between them as comments."""

    def table(rows: Sequence[Row]) -> str:
        cells = _cells(rows)
        numeric = [
            all(not cell or _FIGURE.fullmatch(cell) for cell in column[1:]) for column in zip(*cells, strict=True)
        ]
        head, *body = (" & ".join(map(_latex_cell, line)) + r" \\" for line in cells)
        begin = rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in numeric)}}}"
        return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])

    parts = (
        f"% {' '.join(part.split()).lstrip('# ')}" if isinstance(part, str) else table(part)
        for part in sections
        if part
    )
    return "\n\n".join(parts) + "\n"


def write_tables(stem: Path, sections: Sequence[Section]) -> None:
    write_text(stem.with_suffix(".md"), markdown(sections))
    write_text(stem.with_suffix(".tex"), latex(sections))


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    names = columns(rows)
    write_table(path, [names, *([row.get(name) for name in names] for row in rows)])


def read_csv(path: Path) -> list[dict[str, str]]:
    with blaming(path, "read"), path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, restval=""))


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    """The names of those columns that are not empty, and then each row's text in them."""
    names = [name for name in columns(rows) if any(row.get(name, "") != "" for row in rows)]
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    return [[" ".join(str(value).split()) for value in line] for line in lines]


def _latex_cell(text: str) -> str:
    return re.sub("^-", "$-$", text.translate(_LATEX)) if _FIGURE.fullmatch(text) else text.translate(_LATEX)
