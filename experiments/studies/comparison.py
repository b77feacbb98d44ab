"""A solver against its baselines on every case of a data set: Wu and Chung's section 3."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mrfjax.core.settings import require_count
from mrfjax.plots import Panel, save_panels
from mrfjax.solvers.cross_entropy.cross_entropy import CrossEntropy

from ..charts import panels
from ..checks import require_choice, require_list
from ..data.cases import Case
from ..run import Report, Run
from ..tables import Row, Section, mean, summary
from .published import WU_CHUNG, Figures
from .trials import Entry, Trial, baselines, report_of, run_trials

# Energies this close, relative to their size, differ only by float32 rounding.
_TIE = 5e-6
_PICTURED = 4


class Outcome(NamedTuple):
    """A case or its crop, with the trials on it."""

    case: Case
    trials: Sequence[Trial]

    def rows(self, title: str) -> list[Row]:
        return [trial.row for trial in self.trials if trial.entry.title == title]


def compare(run: Run, *, title: str, paper: str | None, crop: int | None, vary: dict[str, Any]) -> Report:
    """Run the solver and the baselines on each case.

    Args:
        paper: Which of the paper's tables to set beside the results.
        crop: The paper's CE takes only a central window with this side, and the other solvers take that
            window as well as the whole image. With None, every solver takes the whole image.
        vary: Lists of values for settings of the solver. Each combination runs.
    """
    if paper is not None:
        require_choice("experiment.paper", paper, WU_CHUNG)
    if crop is not None:
        require_count("experiment.crop", crop)
    entries = [*baselines(run), *_variants(run, vary)]
    quick = [entry for entry in entries if not isinstance(entry.solver, CrossEntropy)]
    data = run.load()

    whole: list[Outcome] = []
    crops: list[Outcome] = []
    for case in [case.with_gaussians() for case in data.cases]:
        cropped = crop is not None and len(quick) < len(entries) and max(case.image.shape) > crop
        if cropped:
            window = case.window([min(size, crop or size) for size in case.image.shape])
            crops.append(Outcome(window, run_trials(run, window, entries, {"region": "crop"})))
        if trials := run_trials(run, case, quick if cropped else entries, {"region": "whole"}):
            whole.append(Outcome(case, trials))

    sections: list[Section] = [f"# {title}", data.description]
    ran = {trial.entry.name for outcome in whole + crops for trial in outcome.trials}
    if unable := [entry.name for entry in entries if entry.name not in ran]:
        sections.append(f"Left out, as they cannot handle this energy: {', '.join(unable)}.")
    if whole:
        sections += _sections("Whole images", whole, WU_CHUNG.get(paper or "", {}))
    if crops:
        note = (
            f"The paper's CE costs the square of the pixels, so it ran only on central crops of side {crop}. "
            "`experiment.crop=null` runs it on the whole images."
        )
        sections += _sections("Crops", crops, {}, note)
    count = _PICTURED // 2 if whole and crops else _PICTURED
    pictured = [
        outcome for outcomes in (whole, crops) for outcome in outcomes[:: max(1, math.ceil(len(outcomes) / count))]
    ]
    return report_of(
        [trial for outcome in whole + crops for trial in outcome.trials],
        sections,
        functools.partial(save_panels, rows=[_panels(outcome) for outcome in pictured]),
    )


def _variants(run: Run, vary: Mapping[str, Any]) -> list[Entry]:
    if run.solver is None:
        raise ValueError("this study needs a solver, such as solver=ce")
    for name, values in vary.items():
        require_choice("a key of experiment.vary", name, [field.name for field in dataclasses.fields(run.solver)])
        if not isinstance(values, list) or not all(isinstance(value, int | float) for value in values):
            raise ValueError(f"experiment.vary.{name} must be a list of numbers, but got {values!r}")
        require_list(f"experiment.vary.{name}", values)
    choices = [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]
    return [Entry(run.solver_name, dataclasses.replace(run.solver, **choice), choice) for choice in choices]


def _sections(heading: str, outcomes: Sequence[Outcome], paper: Mapping[str, Figures], note: str = "") -> list[Section]:
    titles = list(dict.fromkeys(trial.entry.title for outcome in outcomes for trial in outcome.trials))
    exact = all(min(abs(trial.row["gap_percent"]) for trial in outcome.trials) <= 100 * _TIE for outcome in outcomes)
    bound = "exact minimum" if exact else "lower bound"
    energies, errors = [], []
    lines = [(outcome.case.name, outcome.case.counterpart, [outcome]) for outcome in outcomes] + [
        ("mean", "mean", list(outcomes))
    ]
    for name, counterpart, group in lines:
        theirs = paper.get(counterpart, Figures())
        rows = {title: [row for outcome in group for row in outcome.rows(title)] for title in titles}
        energies.append(
            {"case": name, bound: summary([outcome.trials[0].row for outcome in group], "lower_bound", 1)}
            | {title: summary(rows[title], "energy", 1) for title in titles}
            | {"paper's BP": theirs.bp_energy, "paper's CE": theirs.ce_energy}
        )
        errors.append(
            {"case": name}
            | {title: summary(rows[title], "error_percent", 2) for title in titles}
            | {"paper's BP": theirs.bp_error, "paper's CE": theirs.ce_error}
        )
    scale = "The paper's images and energy scale are not ours, so compare its solvers with each other." if paper else ""
    sections: list[Section] = [f"## {heading}", note, [_overall(outcomes, title, bound) for title in titles]]
    sections += ["### Energy", scale, energies]
    if any(outcome.case.truth is not None for outcome in outcomes):
        sections += ["### Error, %", errors]
    return sections


def _overall(outcomes: Sequence[Outcome], title: str, bound: str) -> Row:
    """A solver's means over all cases, and how its mean energy in each compares with BP's."""
    rows = [row for outcome in outcomes for row in outcome.rows(title)]
    ratios = [
        (mean(outcome.rows(title), "energy") - mean(bp, "energy")) / (abs(mean(bp, "energy")) or 1)
        for outcome in outcomes
        if (bp := outcome.rows("bp")) and outcome.rows(title) and title != "bp"
    ]
    below, above = sum(ratio < -_TIE for ratio in ratios), sum(ratio > _TIE for ratio in ratios)
    return {
        "solver": title,
        f"above the {bound}, %": summary(rows, "gap_percent", 3),
        "error, %": summary(rows, "error_percent", 2),
        "steps": f"{mean(rows, 'steps'):.0f}",
        "seconds a run": f"{mean(rows, 'seconds'):.2g}",
        "cases below, at, above BP's energy": f"{below}, {len(ratios) - below - above}, {above}" if ratios else "",
    }


def _panels(outcome: Outcome) -> list[Panel]:
    return panels(
        outcome.case, {trial.entry.title: trial.labels for trial in outcome.trials if trial.row["repeat"] == 0}
    )
