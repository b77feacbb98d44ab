"""The `mrfjax-merge` command: a sweep's results in one table, and figures of what was swept."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from omegaconf import OmegaConf

from mrfjax.cli.terminal import reporting_errors, tell
from mrfjax.io.image import blaming
from mrfjax.io.tables import is_number

from .charts import Chart, Curves, save_charts, save_in_each_format
from .tables import Row, Section, columns, grouped, markdown, mean, read_csv, summary, write_csv, write_tables

_DIGITS = {"energy": 1, "lower_bound": 1, "gap_percent": 3, "error_percent": 2, "dice": 4, "steps": 1, "seconds": 3}
_SCORES = ("error_percent", "dice", "energy", "gap_percent", "seconds")
_AVERAGED_OVER = ("job", "case", "size", "repeat", "status", "seed")
_OF_A_STEP = ("step", "energy", "lower_bound", "seconds", "level", "entropy")
_CURVES_IN_A_ROW = 4


def merge(
    sweep: Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep's folder, such as multirun/5f0c2a91be.")],
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Keep a column apart, such as case or seed.")
    ] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The case whose energy is drawn against time.  [default: the first]"),
    ] = None,
) -> None:
    """Write a sweep's results, tables and figures in its folder.

    Each override that differs between jobs becomes a column. The table and the figures give means over cases,
    repeats and seeds, with the standard deviation over repeats and seeds.
    """
    jobs = {path.parents[1]: _overrides(path) for path in sorted(sweep.glob("**/.hydra/overrides.yaml"))}
    swept = [name for name in columns(jobs.values()) if len(grouped(jobs.values(), name)) > 1]
    settings = {job: {name: overrides.get(name, "default") for name in swept} for job, overrides in jobs.items()}
    finished = {job: settings[job] for job in jobs if (job / "results.csv").exists()}
    if not finished:
        raise ValueError(f"{sweep}: found no finished job; name the folder of a sweep made with --multirun")
    rows, steps = (_gathered(sweep, finished, name) for name in ("results.csv", "history.csv"))
    if unknown := [name for name in by or [] if name not in columns(rows)]:
        raise ValueError(f"--by must name one of {', '.join(columns(rows))}, but got {unknown[0]}")
    if case is not None and (case,) not in (cases := grouped(rows, "case")):
        raise ValueError(f"--case must name one of {'; '.join(name for (name,) in cases)}, but got {case}")
    pooled = {*_DIGITS, *_AVERAGED_OVER} - set(by or [])
    if all(row.get("solver_choice") == row.get("solver") for row in rows):
        pooled.add("solver_choice")
    apart = [name for name in columns(rows) if name not in pooled and len(grouped(rows, name)) > 1] or ["solver"]

    sections: list[Section] = [[_line(group, apart) for group in grouped(rows, *apart).values()]]
    if unfinished := [job for job in jobs if job not in finished]:
        tell("warning", f"no results in {', '.join(job.name for job in unfinished)}; see each one's log")
        sections += ["These jobs failed or have not finished:", [{"job": j.name, **settings[j]} for j in unfinished]]
    write_csv(sweep / "merged.csv", rows)
    write_tables(sweep / "merged", sections)
    if steps:
        write_csv(sweep / "merged_history.csv", steps)
    figures = _scores(rows, apart) | _curves(steps, swept, case)
    with blaming(sweep / "figures", "make the folder"):
        (sweep / "figures").mkdir(exist_ok=True)
    for name, charts in figures.items():
        save_in_each_format(functools.partial(save_charts, charts=charts), sweep / name)
    typer.echo(
        f"{markdown(sections)}\nWrote merged.csv, .md, .tex, .png and .pdf in {sweep}, and each chart in figures/"
    )


def main() -> None:
    """Run the command line."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(no_args_is_help=True)(reporting_errors(merge))
    app(prog_name="mrfjax-merge")


def _overrides(path: Path) -> dict[str, str]:
    with blaming(path, "read"):
        pairs = [str(override).partition("=") for override in OmegaConf.to_container(OmegaConf.load(path)) or []]
    return {key.lstrip("+~"): "removed" if key.startswith("~") else value for key, _, value in pairs}


def _gathered(sweep: Path, jobs: Mapping[Path, Row], name: str) -> list[Row]:
    """The rows of each job's file after that job's settings, in the order of those."""
    return [
        {"job": job.relative_to(sweep).as_posix(), **{_column(key): value for key, value in jobs[job].items()}, **row}
        for job in sorted(jobs, key=lambda job: [_rank(value) for value in jobs[job].values()])
        if (job / name).exists()
        for row in read_csv(job / name)
    ]


def _column(setting: str) -> str:
    """A group such as `energy` must not hide the column of that name."""
    return f"{setting}_choice" if setting in ("energy", "solver") else setting


def _rank(value: str) -> tuple[float, str]:
    return (float(value), "") if is_number(value) else (math.inf, value)


def _line(rows: Sequence[Row], apart: Sequence[str]) -> Row:
    measures = {name: summary(rows, name, digits) for name, digits in _DIGITS.items()}
    return {name: rows[0].get(name, "") for name in apart} | {"rows": len(rows)} | measures


def _scores(rows: Sequence[Row], apart: Sequence[str]) -> dict[str, list[list[Chart | Curves]]]:
    """Each score against each setting: all in one figure, and each in its own."""
    scores = [name for name in _SCORES if not math.isnan(mean(rows, name))] or _SCORES[:1]
    charts = {(x, y): Chart(rows, x, y, [name for name in apart if name != x]) for x in apart for y in scores}
    figures: dict[str, list[list[Chart | Curves]]] = {"merged": [[charts[x, y] for y in scores] for x in apart]}
    return figures | {
        "figures/" + re.sub(r"[^\w.-]", "_", f"{y}_by_{x}"): [[chart]] for (x, y), chart in charts.items()
    }


def _curves(steps: Sequence[Row], swept: Sequence[str], case: str | None) -> dict[str, list[list[Chart | Curves]]]:
    """Energy against time, on one case and with one seed. Only curves of the same energy share a chart."""
    of_energy = [_column(name) for name in swept if not re.match(r"seed$|solver\b|baselines\b", name)] + ["region"]
    solved = [step for step in steps if is_number(step.get("energy")) and case in (None, step["case"])]
    series = [name for name in columns(solved) if name not in (*_OF_A_STEP, *_AVERAGED_OVER, *of_energy)]
    if all(step.get("solver_choice") == step["solver"] for step in solved):
        series = [name for name in series if name != "solver_choice"]
    charts: list[Chart | Curves] = []
    for values, own in grouped(solved, *of_energy).items():
        (name, _), first = next(iter(grouped(own, "case", "seed").items()))
        named = (f"{key}={value}" for key, value in zip(of_energy, values, strict=True) if value not in ("", "whole"))
        charts.append(Curves(first, series, "\n".join([name, *named])))
    lines = [charts[start : start + _CURVES_IN_A_ROW] for start in range(0, len(charts), _CURVES_IN_A_ROW)]
    return {"figures/energy_by_time": lines} if lines else {}
