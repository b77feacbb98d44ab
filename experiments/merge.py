"""The `mrfjax-merge` command: a sweep's results in one table and one plot."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from omegaconf import OmegaConf

from mrfjax.cli.terminal import reporting_errors, tell
from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number, write_text

from .charts import Chart, save_charts
from .tables import Row, columns, grouped, markdown, mean, read_csv, summary, write_csv

_DIGITS = {"energy": 1, "lower_bound": 1, "gap_percent": 3, "error_percent": 2, "steps": 1, "seconds": 3}
_PLOTTED = ("error_percent", "energy", "gap_percent", "seconds")
_AVERAGED_OVER = ("job", "case", "size", "repeat", "status")


def merge(
    sweep: Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep's folder, such as multirun/5f0c2a91be.")],
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Keep a column apart, such as case or seed.")
    ] = None,
) -> None:
    """Write merged.csv, merged.md and merged.png in a sweep's folder.

    Each override that differs between jobs becomes a column. The table and the plot give means over cases,
    repeats and seeds.
    """
    jobs = {path.parents[1]: _overrides(path) for path in sorted(sweep.glob("**/.hydra/overrides.yaml"))}
    finished = [job for job in jobs if (job / "results.csv").exists()]
    if not finished:
        raise ValueError(f"{sweep}: found no finished job; name the folder of a sweep made with --multirun")
    swept = [name for name in columns(jobs.values()) if len(grouped(jobs.values(), name)) > 1]
    settings = {job: {name: overrides.get(name, "default") for name in swept} for job, overrides in jobs.items()}
    rows = [
        {"job": job.relative_to(sweep).as_posix(), **_beside(settings[job], row)}
        for job in sorted(finished, key=lambda job: [_rank(value) for value in settings[job].values()])
        for row in read_csv(job / "results.csv")
    ]
    if unknown := [name for name in by or [] if name not in columns(rows)]:
        raise ValueError(f"--by must name one of {', '.join(columns(rows))}, but got {unknown[0]}")
    pooled = {*_DIGITS, *_AVERAGED_OVER, "seed"} - set(by or [])
    if all(row.get("solver_choice") == row.get("solver") for row in rows):
        pooled.add("solver_choice")
    apart = [name for name in columns(rows) if name not in pooled and len(grouped(rows, name)) > 1] or ["solver"]

    text = markdown([_line(group, apart) for group in grouped(rows, *apart).values()])
    if unfinished := [job for job in jobs if job not in finished]:
        tell("warning", f"no results in {', '.join(job.name for job in unfinished)}; each one's log says why")
        table = markdown([{"job": job.name, **settings[job]} for job in unfinished])
        text += f"\n\nThese jobs failed or have not finished:\n\n{table}"
    write_csv(sweep / "merged.csv", rows)
    write_text(sweep / "merged.md", text + "\n")
    x = next((name for name in apart if all(is_number(row.get(name)) for row in rows)), apart[0])
    series = [name for name in apart if name != x]
    measured = [name for name in _PLOTTED if not math.isnan(mean(rows, name))] or _PLOTTED[:1]
    save_charts(sweep / "merged.png", [[Chart(rows, x, name, series) for name in measured]])
    typer.echo(f"{text}\n\nWrote merged.csv, merged.md and merged.png in {sweep}")


def main() -> None:
    """Run the command line."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(no_args_is_help=True)(reporting_errors(merge))
    app(prog_name="mrfjax-merge")


def _overrides(path: Path) -> dict[str, str]:
    with blaming(path, "read"):
        pairs = [str(override).partition("=") for override in OmegaConf.to_container(OmegaConf.load(path)) or []]
    return {key.lstrip("+~"): "removed" if key.startswith("~") else value for key, _, value in pairs}


def _beside(settings: Row, row: Row) -> Row:
    """A job's settings before one of its rows. A group such as `energy` must not hide the column of that name."""
    named = {f"{name}_choice" if name in ("energy", "solver") else name: value for name, value in settings.items()}
    return {**named, **row}


def _rank(value: str) -> tuple[float, str]:
    return (float(value), "") if is_number(value) else (math.inf, value)


def _line(rows: Sequence[Row], apart: Sequence[str]) -> Row:
    # A seed is one more way to repeat.
    runs = [{**row, "repeat": (row.get("seed"), row.get("repeat"))} for row in rows]
    measures = {name: summary(runs, name, digits) for name, digits in _DIGITS.items()}
    return {name: rows[0].get(name, "") for name in apart} | {"rows": len(rows)} | measures
