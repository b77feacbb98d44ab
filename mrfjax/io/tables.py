"""Text files and CSV tables, written whole or not at all."""

import csv
import io
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def is_number(value: Any) -> bool:
    """Whether a value or its text is a finite number."""
    return _NUMBER.fullmatch(str(value)) is not None


def write_text(path: Path, text: str) -> None:
    with blaming(path, "write"), replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_table(path: Path, lines: Iterable[Iterable[Any]], digits: int = 8) -> None:
    """None and floats that are not finite leave their cells empty."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}g}" if math.isfinite(value) else ""
        text = "" if value is None else str(value)
        # A spreadsheet would run such text as a formula.
        return f"'{text}" if text.startswith(_FORMULA_STARTS) and not is_number(text) else text

    table = io.StringIO()
    csv.writer(table).writerows(map(cell, line) for line in lines)
    write_text(path, table.getvalue())
