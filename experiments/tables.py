"""Rows of results: grouped, summarised, and written as CSV or Markdown."""

import csv
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number, write_table

Row = Mapping[str, Any]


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


def summary(rows: Sequence[Row], name: str, digits: int) -> str:
    """A column's mean, with its standard deviation over the repeats' own means if there are several."""
    if math.isnan(centre := mean(rows, name)):
        return ""
    repeats = [mean(group, name) for group in grouped(rows, "repeat").values()]
    repeats = [value for value in repeats if not math.isnan(value)]
    spread = f" ± {statistics.stdev(repeats):,.{digits}f}" if len(repeats) > 1 else ""
    return f"{centre:z,.{digits}f}{spread}"


def markdown(rows: Sequence[Row]) -> str:
    """A table of those columns that are not empty."""
    names = [name for name in columns(rows) if any(row.get(name, "") != "" for row in rows)]
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join("| " + " | ".join(map(_markdown_cell, line)) + " |" for line in lines)


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    names = columns(rows)
    write_table(path, [names, *([row.get(name) for name in names] for row in rows)])


def read_csv(path: Path) -> list[dict[str, str]]:
    with blaming(path, "read"), path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, restval=""))


def _markdown_cell(value: Any) -> str:
    return re.sub(r"([|<\\])", r"\\\1", " ".join(str(value).split()))
