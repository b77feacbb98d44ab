"""Solvers on energies that come as files, with no image behind them."""

import functools

from ..charts import Chart, save_charts
from ..run import Report, Run
from ..tables import grouped, markdown, summary
from .trials import Entry, baselines, run_trials


def minimise(run: Run) -> Report:
    """Run the solver and the baselines on each energy."""
    if run.solver is None:
        raise ValueError("this study needs a solver, such as solver=trw-cut")
    entries, data = [*baselines(run), Entry(run.solver_name, run.solver)], run.load()
    rows = [trial.row for case in data.cases for trial in run_trials(run, case, entries, {})]
    lines = [
        {"case": case, "lower bound": summary(group, "lower_bound", 4)}
        | {solver: summary(own, "energy", 4) for (solver,), own in grouped(group, "solver").items()}
        for (case,), group in grouped(rows, "case").items()
    ]
    charts = [[Chart(rows, "case", column, ["solver"]) for column in ("energy", "seconds")]]
    text = "\n\n".join(["# Energies on graphs", data.description, markdown(lines)])
    return Report(rows, text, functools.partial(save_charts, charts=charts))
