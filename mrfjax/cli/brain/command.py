"""`mrfjax brain`."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from mrfjax.cli.options import SkipFinished
from mrfjax.cli.terminal import for_each, tell, with_progress

TABLE, REPORT = "volumes.csv", "report.html"


def brain(
    scans: Annotated[
        list[Path],
        typer.Argument(metavar="T1...", help="Scans of heads: files, DICOM folders, folders of them, or a BIDS tree."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for all results.")],
    mask: Annotated[
        str | None, typer.Option(metavar="FILE|DIR", help="The brain is where this is not 0.  [default: found]")
    ] = None,
    channel: Annotated[
        list[str] | None, typer.Option(metavar="FILE|DIR", help="A registered T2 or FLAIR. Repeatable.")
    ] = None,
    skip_finished: SkipFinished = True,
) -> None:
    """Find the brain in T1 scans, and measure its tissues.

    Labels are 1 CSF, 2 grey and 3 white. DIR also gets volumes.csv and report.html, which name every doubtful scan.
    In a FILE, {folder} stands for each scan's folder and {name} for its name, as in '{folder}/{name}_T2w.nii.gz'.
    """
    from mrfjax import io
    from mrfjax.cli import paths, receipts
    from mrfjax.cli.brain import cohort, derivatives, report

    options = [option for option in (mask, *(channel or [])) if option is not None]
    for option in options:
        if not (cohort.is_pattern(option) or Path(option).exists()):
            raise io.FileError(f"{option}: no such file or folder")
    paths.check_folder(output)
    records = derivatives.finished(output)
    earlier = {name: (Path(record.source), record.content) for name, record in records.items()}
    found = cohort.find_scans(scans, earlier, options)
    if mask is not None and not any(cohort.file_for(scan, mask) for scan in found):
        raise io.FileError(f"--mask {mask} has no file for any scan; expected one named like {found[0].name}")
    files = {scan: derivatives.Files(output, scan.name) for scan in found}
    also_read = [cohort.file_for(scan, option) for scan in found for option in options]
    targets = [(scan.path, path) for scan in found for path in files[scan].all()]
    paths.check_apart([*targets, *((output, output / name) for name in (TABLE, REPORT))], filter(None, also_read))

    def process(job: tuple[Path, int]) -> None:
        source, index = job
        scan = found[index]
        companions = cohort.companions_of(scan, mask, channel or [])
        fingerprint = receipts.fingerprint([source, *companions.files_for(source)], bool(companions.mask))
        skipped = skip_finished and scan.name in records and records[scan.name].fingerprint == fingerprint
        if skipped:
            # The scan may have moved, or have come back as it was before a failure.
            here = str(cohort.place(source))
            files[scan].amend(source=here, failure="")
            records[scan.name] = dataclasses.replace(records[scan.name], source=here, failure="")
        else:
            if (outdated := records.pop(scan.name, None)) and skip_finished:
                files[scan].refuse_edited(outdated)
            work = derivatives.Job.read(scan, companions)
            records[scan.name] = with_progress(
                scan.name, lambda _: work.run(files[scan], fingerprint), (index, len(found))
            )
        record = records[scan.name]
        typer.echo(f"{source} -> {files[scan].labels}: {'finished already; ' * skipped}{record.volumes()}")
        for flag in record.flags:
            tell("warning", f"{source}: {flag}")

    def failed(job: tuple[Path, int], message: str) -> None:
        source, index = job
        cause = message.removeprefix(f"{source}: ")
        records[found[index].name] = derivatives.Record(str(cohort.place(source)), [], failure=cause)
        # The cause may be that the folder cannot be written to.
        with contextlib.suppress(io.FileError):
            files[found[index]].amend(failure=cause)

    try:
        succeeded = for_each([(scan.path, index) for index, scan in enumerate(found)], process, failed)
    finally:
        # After Ctrl-C too, the table and the report hold what is finished.
        paths.make_folder(output)
        reported = {name: record.reported() for name, record in records.items()}
        report.write_volumes(output / TABLE, reported)
        report.write_report(output / REPORT, reported)
    typer.echo(f"{output / TABLE}, {output / REPORT}: {report.tally(reported)}")
    if not succeeded:
        raise typer.Exit(1)
