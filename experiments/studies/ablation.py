"""Wu and Chung's claims on rho, the number of samples and the start, and CE against annealing."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrfjax.core.settings import require_range
from mrfjax.solvers.annealing import SimulatedAnnealing
from mrfjax.solvers.cross_entropy.cross_entropy import CrossEntropy

from ..charts import Chart, save_charts
from ..checks import require_choice
from ..data.cases import Case
from ..run import Report, Run
from ..tables import Row, Section, grouped, mean, summary
from .trials import Entry, Trial, baselines, report_of, run_trials

_STARTS = ("uniform", "likeliest", "unlikeliest", "constant", "random")
_CLAIMS = {
    "rho": "A smaller rho needs fewer iterations, and likely ends at a higher energy (section 3.3).",
    "samples_per_site": "N = cn samples, with c often between 1 and 10 (section 2).",
    "start": "CE is insensitive to its start, which is always uniform (sections 1 and 4).",
    "annealing_sweeps": "CE is more efficient than simulated annealing (section 4).",
}


def ablate(
    run: Run,
    *,
    rho: list[float],
    samples_per_site: list[float],
    starts: list[str],
    start_share: float,
    annealing_sweeps: list[int],
) -> Report:
    """Vary one thing at a time. An empty list leaves its factor out."""
    solver = run.solver
    if not isinstance(solver, CrossEntropy):
        raise ValueError(f"the ablation is of solver=ce, but got solver={run.solver_name}")
    if not (rho or samples_per_site or starts or annealing_sweeps):
        raise ValueError("every list of the ablation is empty; give values for one, such as experiment.rho")
    require_range("experiment.start_share", start_share, "[0, 1)")
    for start in starts:
        require_choice("experiment.starts", start, _STARTS)

    def entry(name: str, factor: str, value: object, variant: CrossEntropy | SimulatedAnnealing) -> Entry:
        return Entry(name, variant, {"factor": factor, "value": value}, series=factor)

    name = run.solver_name
    fixed = [
        *baselines(run),
        *(entry(name, "rho", value, dataclasses.replace(solver, rho=jnp.float32(value))) for value in rho),
        *(
            entry(name, "samples_per_site", c, dataclasses.replace(solver, samples_per_site=c))
            for c in samples_per_site
        ),
        *(entry("annealing", "annealing_sweeps", n, SimulatedAnnealing(max_steps=n)) for n in annealing_sweeps),
    ]
    data = run.load()
    trials: list[Trial] = []
    for case in [case.with_gaussians() for case in data.cases]:
        started = [
            entry(name, "start", start, dataclasses.replace(solver, start=_start(run, case, start, start_share)))
            for start in starts
        ]
        trials += run_trials(run, case, fixed + started, {"factor": "", "value": ""})

    rows: list[Row] = [trial.row for trial in trials]
    sections: list[Section] = ["# Wu and Chung's claims on CE's settings", data.description, _bounds(rows)]
    charts = []
    for factor, claim in _CLAIMS.items():
        if own := [row for row in rows if row["factor"] == factor]:
            table = [_line(factor, value, group) for (value,), group in grouped(own, "value").items()]
            sections += [f"## {factor}", f"The paper: {claim}", table]
            charts.append([Chart(own, "value", y, ["case"], factor) for y in ("gap_percent", "error_percent", "steps")])
    return report_of(trials, sections, functools.partial(save_charts, charts=charts))


def _start(run: Run, case: Case, name: str, share: float) -> Float[Array, "*grid K"]:
    """The uniform distribution, with `share` of it moved to the labelling of this name."""
    unary = case.unary()
    shape, count = unary.shape[:-1], unary.shape[-1]
    labels = {
        "likeliest": unary.argmin(-1),
        "unlikeliest": unary.argmax(-1),
        "random": jax.random.randint(run.key(f"start of {case.name}"), shape, 0, count),
    }.get(name, jnp.zeros(shape, int))
    share = 0.0 if name == "uniform" else share
    return (1 - share) / count + share * jax.nn.one_hot(labels, count)


def _bounds(rows: list[Row]) -> list[Row]:
    cases = grouped(rows, "case").items()
    return [{"case": name, "lower bound": summary(own[:1], "lower_bound", 1)} for (name,), own in cases]


def _line(factor: str, value: object, rows: list[Row]) -> Row:
    return {
        factor: f"{value:g}" if isinstance(value, float) else value,
        "above the bound, %": summary(rows, "gap_percent", 2),
        "error, %": summary(rows, "error_percent", 2),
        "steps": summary(rows, "steps", 1),
        # The values of the other factors run in one batch, which has one time.
        "seconds a run": f"{mean(rows, 'seconds'):.2g}" if factor in ("samples_per_site", "annealing_sweeps") else "",
    }
