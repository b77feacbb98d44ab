"""Solvers on energies that come as files, with no image behind them."""

import functools

from ..charts import Chart, save_charts
from ..run import Report, Run
from ..tables import grouped, summary
from .trials import Entry, baselines, report_of, run_trials


def minimise(run: Run) -> Report:
    """Run the solver and the baselines on each energy."""
    if run.solver is None:
        raise ValueError("this study needs a solver, such as solver=trw-cut")
    entries, data = [*baselines(run), Entry(run.solver_name, run.solver)], run.load()
    trials = [trial for case in data.cases for trial in run_trials(run, case, entries, {})]
    rows = [trial.row for trial in trials]
    lines = [
        {"case": case, "lower bound": summary(group, "lower_bound", 4)}
        | {solver: summary(own, "energy", 4) for (solver,), own in grouped(group, "solver").items()}
        for (case,), group in grouped(rows, "case").items()
    ]
    charts = [[Chart(rows, "case", column, ["solver"]) for column in ("energy", "seconds")]]
    return report_of(
        trials, ["# Energies on graphs", data.description, lines], functools.partial(save_charts, charts=charts)
    )
