"""Plain against contextual pixel classification: Loog and van Ginneken's section 3."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mrfjax import icpc, metrics
from mrfjax.core.loop import Status
from mrfjax.core.settings import require_count
from mrfjax.plots import save_panels

from ..charts import panels
from ..checks import require_choice, require_list
from ..data.cases import DataSet
from ..run import Report, Run, log, on_host
from ..tables import Row, Section, grouped, mean, summary
from .published import LOOG_VAN_GINNEKEN

_PICTURED = 2


def classify(
    run: Run,
    *,
    title: str,
    paper: str | None,
    radii: list[float],
    context_radii: list[float],
    wide_tests: int | None,
    wide_radius: float | None,
    position: bool,
    feature: Any,
    order: str,
    max_steps: int,
) -> Report:
    """Train and test the paper's recipe for each pair of radii. A repeat draws new visiting orders.

    Args:
        paper: Which of the paper's tables to set beside the results.
        radii, context_radii: The paper's r and rho.
        wide_tests: How many test images the wide settings take. None is all of them.
        wide_radius: The r from which a setting is wide. So is every rho but the least; the least r and rho never are.
        position: Whether a pixel's coordinates are features.
        feature: A further `Feature`, as from `+feature=derivatives`, or None.
        order: The visiting order: random, raster or colouring.
        max_steps: The most cycles over an image.
    """
    if paper is not None:
        require_choice("experiment.paper", paper, LOOG_VAN_GINNEKEN)
    require_list("experiment.radii", radii)
    require_list("experiment.context_radii", context_radii)
    require_count("experiment.max_steps", max_steps)
    if wide_tests is not None:
        require_count("experiment.wide_tests", wide_tests)
    recipes = {
        (radius, context): icpc.paper(radius, context, position, classifier=run.classifier, order=order)
        for radius, context in itertools.product(radii, sorted(context_radii))
    }
    if feature is not None:
        recipes = {radii: one.replace(features=(*one.features, feature)) for radii, one in recipes.items()}
    data = run.load()
    if not data.training or any(case.truth is None for case in [*data.training, *data.cases]):
        raise ValueError("ICPC needs labelled images to train and to test on, as from data=shapes or data=folder")

    rows: list[Row] = []
    complete: list[Row] = []
    history: list[Row] = []
    pictures: dict[tuple[Any, ...], np.ndarray] = {}
    for (radius, context), recipe in recipes.items():
        log.info("Training with r = %g and rho = %g", radius, context)
        narrowest = context == min(context_radii)
        wide = not narrowest or (wide_radius is not None and radius >= wide_radius and radius > min(radii))
        cases = data.cases[:wide_tests] if wide else data.cases
        for row, labels, steps in _trials(run, data._replace(cases=cases), recipe, max_steps):
            # Plain classification does not depend on the context radius, so it is recorded once.
            if narrowest or row["solver"] == "icpc":
                settings = {"radius": radius, "context_radius": context if row["solver"] == "icpc" else ""}
                rows.append({"case": row["case"], **settings, **row})
                history += [{"case": row["case"], **settings, "solver": "icpc", **step} for step in steps]
                complete += rows[-1:] if len(cases) == len(data.cases) else []
                if narrowest and row["case"] in [case.name for case in data.cases[:_PICTURED]]:
                    pictures.setdefault((row["case"], row["solver"], radius), labels)

    counts = f"{len(data.training)} training and {len(data.cases)} test images."
    sections: list[Section] = [f"# {title}", f"{data.description} {counts}", "## Error, %", _errors(complete, paper)]
    if len(complete) < len(rows):
        names = [case.name for case in data.cases[:wide_tests]]
        sections += [
            "## Error with wider neighbourhoods, %",
            f"Their search is slow, so this table covers only {len(names)} of the test images. "
            "`experiment.wide_tests=null` runs them all.",
            _errors([row for row in rows if row["case"] in names], paper),
        ]
    sections += ["## How the runs ended", _endings([row for row in rows if row["solver"] == "icpc"])]

    # Like the paper, draw each method at its best radius.
    groups = grouped([row for row in complete if row["context_radius"] in ("", min(context_radii))], "solver", "radius")
    ranked = sorted(groups, key=lambda setting: mean(groups[setting], "error_percent"))
    best = {solver: next(radius for name, radius in ranked if name == solver) for solver in ("pc", "icpc")}
    figure = [
        panels(case, {f"{solver.upper()}, r = {r:g}": pictures[case.name, solver, r] for solver, r in best.items()})
        for case in data.cases[:_PICTURED]
    ]
    return Report(rows, sections, functools.partial(save_panels, rows=figure), history)


class _Clock:
    """The time of each progress report."""

    def __init__(self) -> None:
        self.start, self.steps = time.perf_counter(), list[Row]()

    def note(self, step: int, max_steps: int, relabelled: float) -> None:
        self.steps.append({"step": step, "relabelled": int(relabelled), "seconds": time.perf_counter() - self.start})


def _trials(
    run: Run, data: DataSet, recipe: icpc.Recipe, max_steps: int
) -> Iterator[tuple[Row, np.ndarray, Sequence[Row]]]:
    images, truths = [case.image for case in data.training], [np.asarray(case.truth) for case in data.training]
    model = icpc.fit(images, truths, recipe, key=run.key("training"))
    for case, repeat in itertools.product(data.cases, range(run.repeats)):
        clock, key = _Clock(), run.repeat_key(case, repeat)
        # On a mesh, a report would gather the labels.
        progress = clock.note if run.history and not repeat and run.mesh is None else None
        result = icpc.predict(model, case.image, key=key, max_steps=max_steps, mesh=run.mesh, progress=progress)
        result = on_host(result, run.mesh)
        ending = {
            "steps": int(result.num_steps),
            "status": Status(int(result.status)).name.lower(),
            "seconds": time.perf_counter() - clock.start,
        }
        log.info("%s: %d cycles in %.1f s", case.name, ending["steps"], ending["seconds"])
        for solver in ("pc", "icpc") if repeat == 0 else ("icpc",):
            labels = np.asarray(result.initial_labels if solver == "pc" else result.labels)
            error = 100 * float(metrics.error_rate(labels, np.asarray(case.truth)))
            extra = ending if solver == "icpc" else {}
            row = {"case": case.name, "solver": solver, "repeat": repeat, "error_percent": error, **extra}
            yield row, labels, clock.steps if solver == "icpc" else []


def _errors(rows: Sequence[Row], paper: str | None) -> list[Row]:
    errors: list[Row] = []
    for (radius,), own in grouped(rows, "radius").items():
        line = {"r": f"{radius:g}"}
        for (context,), group in grouped(own, "context_radius").items():
            line["PC" if context == "" else f"ICPC, rho = {context:g}"] = summary(group, "error_percent", 2)
        theirs = LOOG_VAN_GINNEKEN.get(paper or "", {}).get(radius, ("", ""))
        errors.append(line | {"paper's PC": theirs[0], "paper's ICPC, rho = 1": theirs[1]})
    return errors


def _endings(rows: Sequence[Row]) -> list[Row]:
    return [
        {
            "r": f"{radius:g}",
            "rho": f"{context:g}",
            "mean cycles": f"{mean(group, 'steps'):.1f}",
            "most cycles": max(row["steps"] for row in group),
            **{status: len(own) for (status,), own in grouped(group, "status").items()},
        }
        for (radius, context), group in grouped(rows, "radius", "context_radius").items()
    ]
