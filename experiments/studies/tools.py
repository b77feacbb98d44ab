"""`cut`, `refine` and `segment` on each image of a data set, scored against its true labels."""

import functools
import importlib.util
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import mrfjax as mj
from mrfjax import io, metrics
from mrfjax.cli import batch
from mrfjax.io.folders import match
from mrfjax.plots import Panel, save_panels

from ..charts import panels
from ..checks import require_choice
from ..data.cases import Case
from ..data.predictions import FLAWS
from ..data.strokes import STYLES
from ..run import Report, Run, log
from ..tables import Row, grouped, summary

_PICTURED = 3
_DIGITS = {"error_percent": 2, "dice": 4, "seconds": 3}


class _Subject(NamedTuple):
    """A case as its files have it, with its colours and spacing."""

    case: Case
    image: io.Image
    truth: np.ndarray | None

    @staticmethod
    def of(case: Case) -> "_Subject":
        if case.mrf is not None:
            raise ValueError(f"{case.name} is an energy with no image: use experiment=graphs")
        if case.files is None:
            return _Subject(case, io.Image(case.image), case.truth)
        image, labels = batch.read_image(case.files[0]), case.files[1]
        subject = _Subject(case, image, None)
        return subject if labels is None else subject._replace(truth=subject.read_labels(labels))

    @property
    def geometry(self) -> dict[str, Any]:
        return {"spacing": self.image.spacing, "channel_axis": -1 if self.image.has_channels else None}

    def read_labels(self, path: Path) -> np.ndarray:
        return batch.on_grid(batch.read_labels(path), path, self.image, Path(self.case.name)).values.astype(np.int32)

    def file_in(self, folder: str) -> Path:
        if self.case.files is None:
            raise ValueError(f"{self.case.name} is no file, so nothing in {folder} can match it; use data=folder")
        return match(self.case.files[0], Path(folder))

    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of the true labels, and the index of each site's."""
        if self.truth is None:
            raise ValueError(f"{self.case.name} has no true labels, from which this study generates its input")
        values = np.unique(self.truth)
        return values, np.searchsorted(values, self.truth)


Methods = Mapping[str, Callable[[], np.ndarray]]
"""Under each name, what labels one subject in the values of its true labels."""


def cut(run: Run, *, strokes: str, seeds: str | None, smoothness: float, appearance: float) -> Report:
    """`cut`, from new strokes in each repeat. A seed of yours is one more than the true label that it stands for."""
    require_choice("experiment.strokes", strokes, STYLES)
    if strokes == "skeletons" and not importlib.util.find_spec("skimage"):
        raise ValueError("experiment.strokes=skeletons needs scikit-image; install it, or choose lines or crosses")

    def methods(subject: _Subject, rng: np.random.Generator) -> Methods:
        if seeds is None:
            values, classes = subject.classes()
            given = STYLES[strokes](classes.squeeze(), rng).reshape(classes.shape)
        else:
            given = subject.read_labels(subject.file_in(seeds))
            values = np.arange(given.max())
        settings = {**subject.geometry, "smoothness": smoothness, "appearance": appearance}
        return {"cut": lambda: values[mj.cut(subject.image.values, given, **settings).labels - 1]}

    source = f"Strokes are {strokes}, generated from the true labels." if seeds is None else f"Seeds from {seeds}."
    return _study(run, "Seeded cuts", source, methods, run.repeats if seeds is None and strokes == "lines" else 1)


def refine(
    run: Run,
    *,
    flaw: str,
    probabilities: str | None,
    logits: bool,
    weight: float | None,
    scale: float | None,
    contrast: float | None,
    smoothness: float,
    smoothness_scale: float | None,
    sharpening: float | None,
    steps: int,
) -> Report:
    """`refine`, beside the labels of the prediction that it was given. Each repeat spoils the true labels anew."""
    require_choice("experiment.flaw", flaw, FLAWS)
    kernels = {"weight": weight, "scale": scale, "contrast": contrast, "smoothness_scale": smoothness_scale}
    settings: dict[str, Any] = {**kernels, "smoothness": smoothness, "sharpening": sharpening, "steps": steps}
    settings["logits"] = logits and probabilities is not None

    def methods(subject: _Subject, rng: np.random.Generator) -> Methods:
        if probabilities is None:
            values, classes = subject.classes()
            given = FLAWS[flaw](np.eye(max(len(values), 2), dtype=np.float32)[classes], rng)
        else:
            given = io.read_probabilities(subject.file_in(probabilities), subject.image)
            values = np.arange(max(given.shape[-1], 2))
        # One map is the probability, or the logit, of label 1.
        before = given.argmax(-1) if given.shape[-1] > 1 else (given[..., 0] > (0 if logits else 0.5)).astype(int)
        refined = functools.partial(mj.refine, given, subject.image.values, **subject.geometry, **settings)
        return {"given": lambda: values[before], "refine": lambda: values[refined().labels]}

    source = (
        f"Predictions from {probabilities}." if probabilities else f"Predictions are true labels with the flaw {flaw}."
    )
    return _study(run, "Refinement", source, methods, 1 if probabilities else run.repeats)


def segment(
    run: Run, *, num_classes: int | None, weight: float | None, bias_degree: int | None, partial_volume: bool | None
) -> Report:
    """`segment`, whose classes stand for the true ones in the order of their means."""
    settings: dict[str, Any] = {"weight": weight, "bias_degree": bias_degree, "partial_volume": partial_volume}

    def methods(subject: _Subject, rng: np.random.Generator) -> Methods:
        image, truth, values = subject.image, subject.truth, np.arange(num_classes or 3)
        if truth is not None:
            values, first = np.setdiff1d(truth, [0] if subject.case.partly_labelled else []), image.split()[0].values
            values = values[np.argsort([first[truth == value].mean() for value in values])].astype(int)
        count = len(values) if num_classes is None else num_classes
        # A surround counts as the darkest class. Classes beyond the true ones are wrong everywhere.
        outside = 0 if subject.case.partly_labelled else values[0]
        named = np.r_[outside, values, values.max() + 1 + np.arange(count)]
        found = functools.partial(mj.segment, image.values, count, **subject.geometry, **settings)
        return {"segment": lambda: named[found(solver=run.solver, key=run.repeat_key(subject.case, 0)).labels]}

    return _study(run, "Unsupervised segmentation", "", methods, 1)


def _study(
    run: Run, title: str, source: str, methods: Callable[[_Subject, np.random.Generator], Methods], repeats: int
) -> Report:
    data = run.load()
    rows: list[Row] = []
    figure: list[list[Panel]] = []
    for subject in map(_Subject.of, data.cases):
        pictured: dict[str, np.ndarray] = {}
        for repeat, name, method in _runs(run, subject, methods, repeats):
            try:
                if repeat == 0:
                    # This call compiles.
                    pictured[name] = method().squeeze()
                start = time.perf_counter()
                labels = method()
            except ValueError as error:
                raise ValueError(f"{subject.case.name}: {error}") from error
            seconds = math.nan if name == "given" else time.perf_counter() - start
            scores = {} if subject.truth is None else _scores(labels, subject.truth, subject.case.partly_labelled)
            rows.append({"case": subject.case.name, "solver": name, "repeat": repeat, **scores, "seconds": seconds})
        log.info("%s: %.2f s", subject.case.name, seconds)
        if len(figure) < _PICTURED:
            truth = None if subject.truth is None else subject.truth.squeeze()
            figure.append(panels(Case(subject.case.name, subject.image.grey().squeezed(), truth), pictured))

    cases = [*((name, own) for (name,), own in grouped(rows, "case").items()), ("mean", rows)]
    table = [
        {"case": case, "method": name} | {score: summary(own, score, digits) for score, digits in _DIGITS.items()}
        for case, group in cases
        for (name,), own in grouped(group, "solver").items()
    ]
    return Report(rows, [f"# {title}", data.description, source, table], functools.partial(save_panels, rows=figure))


def _runs(
    run: Run, subject: _Subject, methods: Callable[[_Subject, np.random.Generator], Methods], repeats: int
) -> Iterator[tuple[int, str, Callable[[], np.ndarray]]]:
    for repeat in range(repeats):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(run.repeat_key(subject.case, repeat))))
        yield from ((repeat, name, method) for name, method in methods(subject, rng).items())


def _scores(labels: np.ndarray, truth: np.ndarray, partly_labelled: bool) -> Row:
    """The error, and the mean Dice coefficient of the true labels but 0."""
    scored = truth > 0 if partly_labelled else np.ones(truth.shape, bool)
    count = int(max(labels.max(), truth.max())) + 1
    dice = np.asarray(metrics.dice(np.where(scored, labels, -1), truth, count))[np.setdiff1d(truth, [0])]
    return {
        "error_percent": 100 * float(np.mean((labels != truth)[scored])),
        "dice": float(dice.mean()) if dice.size else math.nan,
    }
