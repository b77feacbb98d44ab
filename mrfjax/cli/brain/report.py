"""A cohort's table, and its report: one HTML file with no scripts, which needs no other file and no network."""

import base64
import html
import math
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from mrfjax.cli.brain.contours import MASK_COLOUR, WHITE_COLOUR
from mrfjax.cli.brain.derivatives import Files, Record
from mrfjax.io.tables import write_table, write_text

# Each measure's column in the table, and its heading and format in the report.
_COLUMNS = {
    "csf_ml": ("CSF, ml", ".0f"),
    "grey_ml": ("grey, ml", ".0f"),
    "white_ml": ("white, ml", ".0f"),
    "total_ml": ("total, ml", ".0f"),
    "noise": ("noise", ".1%"),
    "contrast": ("contrast", ".2f"),
    "outliers": ("outliers", ".2%"),
}
# In the chart's pixels: its width, the room for its labels, and the height of a row.
_WIDTH, _MARGIN, _ROW = 900, 90, 44
# The scale is marked at multiples of this many ml.
_TICK, _MOST_TICKS = 250, 10

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 1.5em auto; padding: 0 1em; max-width: 1800px; color: #1c1c1c }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; text-align: right; vertical-align: top; border-bottom: 1px solid #ddd }
:is(th, td):is(:first-child, :last-child) { text-align: left; overflow-wrap: anywhere }
h3, p, li { margin: .3em 0; overflow-wrap: anywhere } section { margin: 1.6em 0; break-inside: avoid }
img { width: 100%; display: block } svg { max-width: 900px; font-size: 13px } a { color: inherit }
circle { fill: #0072b2; opacity: .6 } .doubtful { color: #b3261e } .doubtful circle { fill: #b3261e; opacity: .9 }
"""


def tally(records: Mapping[str, Record]) -> str:
    failed = sum(not record.measures for record in records.values())
    flagged = sum(bool(record.flags) for record in records.values()) - failed
    return f"{len(records)} scan{'s' * (len(records) != 1)}, {flagged} flagged, {failed} failed"


def write_volumes(path: Path, records: Mapping[str, Record]) -> None:
    rows = (
        [name, record.source, *map(record.measures.get, _COLUMNS), "; ".join(record.flags)]
        for name, record in sorted(records.items())
    )
    write_table(path, [["name", "source", *_COLUMNS, "flags"], *rows], digits=6)


def write_report(path: Path, records: Mapping[str, Record]) -> None:
    """Scans that failed come first, and then those with the most flags."""
    scans = sorted(records.items(), key=lambda scan: (bool(scan[1].measures), -len(scan[1].flags), scan[0]))
    headings = "".join(f"<th>{heading}" for heading, _ in _COLUMNS.values())
    rows = "\n".join(_row(index, *scan) for index, scan in enumerate(scans))
    sections = "\n".join(_section(index, *scan, path.parent) for index, scan in enumerate(scans))
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Brain volumes</title>
<style>{_STYLE}</style>
<h1>Brain volumes</h1>
<p>{tally(records)}. Doubtful scans come first. No check finds every fault, so look at each.
Made by mrfjax {version("mrfjax")}</p>
{_chart(scans)}
<table><tr><th>scan{headings}<th>flags
{rows}
</table>
<h2>Contours</h2>
<p><b style="color: rgb{MASK_COLOUR}">&#9632;</b> brain mask
<b style="color: rgb{WHITE_COLOUR}">&#9632;</b> white matter.
Two sagittal, two coronal and two axial slices, with the subject's right on the right if the file states it.</p>
{sections}
</html>
"""
    write_text(path, page)


def _class(record: Record) -> str:
    return ' class="doubtful"' * bool(record.flags)


def _row(index: int, name: str, record: Record) -> str:
    cells = (format(record.measures[key], form) if record.measures else "" for key, (_, form) in _COLUMNS.items())
    flags = ", ".join(flag.partition(":")[0] for flag in record.flags)
    link = f'<a href="#scan-{index}">{html.escape(name)}</a>'
    return f"<tr{_class(record)}><td>{link}<td>{'<td>'.join(cells)}<td>{html.escape(flags)}"


def _section(index: int, name: str, record: Record, folder: Path) -> str:
    parts = [f"<h3{_class(record)}>{html.escape(name)}</h3><p>{html.escape(record.source)}</p>"]
    parts += [f"<p{_class(record)}>{html.escape(flag)}</p>" for flag in record.flags]
    if record.measures:
        picture = base64.b64encode(Files(folder, name).contours.read_bytes()).decode()
        parts += [f'<p>{record.volumes()}</p><img alt="Slices with contours" src="data:image/jpeg;base64,{picture}">']
    return f'<section id="scan-{index}">{"".join(parts)}</section>'


def _chart(scans: list[tuple[str, Record]]) -> str:
    """A row of dots for each volume, on one scale from 0. Each dot links to its scan."""
    measured = [(index, name, record) for index, (name, record) in enumerate(scans) if record.measures]
    if not measured:
        return ""
    keys = [key for key in _COLUMNS if key.endswith("_ml")]
    most = max(record.measures["total_ml"] for *_, record in measured)
    tick = _TICK * math.ceil(most / _TICK / _MOST_TICKS)
    ticks, height = [number * tick for number in range(int(most / tick) + 2)], _ROW * len(keys)

    def x(volume: float) -> str:
        return f"{_MARGIN + volume / ticks[-1] * (_WIDTH - 1.5 * _MARGIN):.1f}"

    parts = [
        f'<path d="M{x(at)} 0V{height}" stroke="#ddd"/>'
        f'<text x="{x(at)}" y="{height + 16}" text-anchor="middle">{at:g}</text>'
        for at in ticks
    ]
    for row, key in enumerate(keys):
        parts.append(f'<text y="{(row + 0.6) * _ROW:.0f}">{_COLUMNS[key][0]}</text>')
        for index, name, record in reversed(measured):
            # Scans of one size stay apart by their height in the row.
            y, volume = (row + 0.2 + 0.6 * (index + 0.5) / len(scans)) * _ROW, record.measures[key]
            title = f"<title>{html.escape(name)}: {volume:.0f} ml</title>"
            dot = f'<circle cx="{x(volume)}" cy="{y:.1f}" r="5">{title}</circle>'
            parts.append(f'<a href="#scan-{index}"{_class(record)}>{dot}</a>')
    return f'<svg viewBox="0 0 {_WIDTH} {height + 30}" role="img" aria-label="Volumes in ml">{"".join(parts)}</svg>'
