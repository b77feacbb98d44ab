"""`mrfjax evaluate`."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mrfjax.cli.canvases import Canvases
from mrfjax.cli.terminal import for_each

if TYPE_CHECKING:
    import numpy as np


@dataclasses.dataclass(frozen=True)
class _Scores:
    name: str
    num_voxels: int
    error: float
    num_foreground: int
    foreground_error: float
    by_label: dict[int, tuple[float, ...]]
    """Dice, Jaccard and the two surface distances, for each label that either map holds."""


def evaluate(
    predicted: Annotated[Path, typer.Argument(metavar="PREDICTED", help="A label file, or a folder of them.")],
    true: Annotated[Path, typer.Argument(metavar="TRUE", help="The same, with matching names in a folder.")],
    report: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Also write a row for each file and label.")
    ] = None,
) -> None:
    """Score labels against the true ones: error, Dice, Jaccard, and Hausdorff (95%) and mean surface distance.

    Errors are pooled over all voxels. Dice and Jaccard are means over the files in which either map has a label,
    and the distances, in mm or else in pixels, over those in which both have.
    """
    from mrfjax.cli import batch, paths

    pairs = batch.pairs(predicted, true)
    if report:
        paths.check_output(report, [path for pair in pairs for path in pair])
    scores: list[_Scores] = []
    canvases = Canvases()
    complete = for_each(pairs, lambda pair: scores.append(_score(*pair, canvases)))
    if scores:
        _print_summary(scores)
    if not complete:
        raise typer.Exit(1)
    if report:
        _write_report(report, scores)


def _score(predicted_path: Path, true_path: Path, canvases: Canvases) -> _Scores:
    import numpy as np

    from mrfjax.cli import batch

    truth, guess = batch.read_labels(true_path), batch.read_labels(predicted_path)
    if truth.values.size < guess.values.size and truth.located and guess.located:  # cropped to its box
        truth = batch.on_grid(truth, true_path, guess, predicted_path)
    guess = batch.on_grid(guess, predicted_path, truth, true_path)

    from mrfjax import metrics
    from mrfjax.core.grid import pad_to

    guess = guess.with_values(_in_terms_of(truth.values, guess.values))
    labels = np.union1d(np.unique(guess.values), np.unique(truth.values)).astype(np.int64)
    canvas = canvases.around(truth.shape)
    predicted, true = (
        pad_to(np.searchsorted(labels, image.values).astype(np.int32), canvas, -1) for image in (guess, truth)
    )
    dice, jaccard = (score(predicted, true, len(labels)).tolist() for score in (metrics.dice, metrics.jaccard))
    distances = [metrics.surface_distances(predicted == k, true == k, truth.spacing) for k in range(len(labels))]
    foreground = pad_to(truth.values != 0, canvas, False)
    return _Scores(
        name=predicted_path.name,
        num_voxels=truth.values.size,
        error=float(metrics.error_rate(predicted, true, true >= 0)),
        num_foreground=int(foreground.sum()),
        foreground_error=float(metrics.error_rate(predicted, true, foreground)),
        by_label={label: (dice[k], jaccard[k], *map(float, distances[k])) for k, label in enumerate(labels.tolist())},
    )


def _in_terms_of(true: "np.ndarray", predicted: "np.ndarray") -> "np.ndarray":
    """A mask of 0 and 1 beside one of 0 and white, or the reverse, marks the same thing."""
    import numpy as np

    ours, theirs = (np.unique(labels[labels != 0]).tolist() for labels in (predicted, true))
    return (predicted != 0) * theirs[0] if sorted([ours, theirs]) in ([[1], [255]], [[1], [65535]]) else predicted


def _print_summary(scores: Sequence[_Scores]) -> None:
    voxels = [score.num_voxels for score in scores]
    error = statistics.fmean([score.error for score in scores], voxels)
    typer.echo(f"error {error:.2%} of {sum(voxels):,} voxels in {len(scores)} file{'s' * (len(scores) != 1)}")
    if filled := [score for score in scores if score.num_foreground]:
        voxels = [score.num_foreground for score in filled]
        error = statistics.fmean([score.foreground_error for score in filled], voxels)
        typer.echo(f"error {error:.2%} of the {sum(voxels):,} voxels whose true label is not 0")

    typer.echo(f"{'label':>7} {'Dice':>7} {'Jaccard':>7} {'Hausdorff95':>12} {'mean surface':>13}")
    for label in sorted({label for score in scores for label in score.by_label}):
        rows = [score.by_label[label] for score in scores if label in score.by_label]
        dice, jaccard = map(statistics.fmean, zip(*(row[:2] for row in rows), strict=True))
        measured = [row[2:] for row in rows if not math.isnan(row[2])]
        hausdorff, mean = [f"{statistics.fmean(column):.4g}" for column in zip(*measured, strict=True)] or "--"
        missed = len(rows) - len(measured)
        note = f"  (in only one map of {missed} pair{'s' * (missed != 1)})" if missed else ""
        typer.echo(f"{label:>7} {dice:>7.4f} {jaccard:>7.4f} {hausdorff:>12} {mean:>13}{note}")


def _write_report(path: Path, scores: Sequence[_Scores]) -> None:
    from mrfjax.io.tables import write_table

    names = ["file", "label", "dice", "jaccard", "hausdorff95", "mean_surface", "error", "foreground_error"]
    lines = (
        [score.name, label, *own, score.error, score.foreground_error]
        for score in scores
        for label, own in score.by_label.items()
    )
    write_table(path, [names, *lines], digits=6)
