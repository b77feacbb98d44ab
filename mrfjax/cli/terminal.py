"""What the user sees besides results: errors, warnings and progress, all on standard error."""

import concurrent.futures
import contextlib
import functools
import os
import re
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, NoReturn, ParamSpec, TypeVar

import typer

if TYPE_CHECKING:
    from mrfjax.core.loop import Progress, Status

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")

_INTERRUPTED = 130  # the shell's status after SIGINT
_SECONDS_PER_LOG_LINE = 5.0  # a sign of life that does not flood a cluster's log
# XLA and ITK have no class for it, and each backend words it differently.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|[Oo]ut of memory|bad_alloc|Failed to allocate")


def tell(kind: str, message: object) -> None:
    """Print one line on standard error."""
    print(f"{kind}: {' '.join(str(message).splitlines())}", file=sys.stderr, flush=True)


def describe_ending(status: "Status", num_steps: int) -> str:
    """How a loop ended, in words."""
    words = {"MAX_STEPS": "stopped at the limit", "OSCILLATING": "stopped with a few sites flipping"}
    return f"{words.get(status.name, status.name.lower())} after {num_steps} step{'s' * (num_steps != 1)}"


def reporting_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Make a command report bad input and warnings in one line each, and stop at once on Ctrl-C."""

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except Exception as error:
                if not (isinstance(error, ValueError | OSError) or _memory_shortage(error)):
                    raise
                tell("error", _memory_shortage(error) or error)
                raise typer.Exit(1) from error
            except KeyboardInterrupt:
                _stop()

    return run


def on_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Handle Ctrl-C. An exception inside the import of a C++ extension would abort with a traceback."""
    if any("importlib._bootstrap" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)):
        _stop()
    raise KeyboardInterrupt


def _stop() -> NoReturn:
    tell("error", "interrupted")
    leave(_INTERRUPTED)


def leave(status: int) -> NoReturn:
    """Exit at once. An ordinary exit would wait for any compiled program that is still running."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)


def for_each(
    items: Iterable[Item], work: Callable[[Item], None], failed: Callable[[Item, str], None] = lambda *_: None
) -> bool:
    """Work through files or tuples of them, reporting each bad item and going on. Returns whether all succeeded."""
    succeeded = True
    for item in items:
        try:
            work(item)
        except Exception as error:
            shortage = _memory_shortage(error)
            if not (shortage or isinstance(error, ValueError)):
                raise
            name = item[0] if isinstance(item, tuple) else item
            message = f"{name}: {shortage}" if shortage else str(error)
            tell("error", message)
            failed(item, message)
            succeeded = False
    return succeeded


def _memory_shortage(error: BaseException) -> str | None:
    """What to tell the user, if the error or its cause is that the host or a device ran out of memory."""
    while error.__cause__:
        error = error.__cause__
    if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
        return None
    size = re.search(r"\d[\d.]* ?(bytes|[KMGTP]i?B|[KMGT]\b)", str(error))
    return (
        f"not enough memory{f' for {size[0]}' if size else ''}; use a smaller image, a tighter mask or fewer classes, "
        "or more memory (JAX_PLATFORMS=cpu uses the host's, not a GPU's)"
    )


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put a file's name before the message of an error about its contents."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop what file libraries print by themselves, from C++ too. Their failures arrive as exceptions."""
    with contextlib.ExitStack() as stack:
        null = stack.enter_context(Path(os.devnull).open("w"))
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(null.fileno(), descriptor)
        yield


def with_progress(description: str, work: Callable[["Progress"], Item], place: tuple[int, int] | None = None) -> Item:
    """Run `work(progress)` under a progress bar, or with a line every few seconds if there is no terminal.

    With a `place`, which counts the files that are done and all files, the bar shows that instead of the steps.

    The work runs in another thread, because Python takes Ctrl-C only between calls to compiled code.
    """
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[state]}"),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
    done, total = place or (0, None)
    task = display.add_task(
        description, completed=done, total=total, state=f"{done + 1} of {total}" if place else "starting"
    )
    outcome: concurrent.futures.Future[Item] = concurrent.futures.Future()

    def report(step: int, most: int, measure: float) -> None:
        if not place:
            display.update(task, completed=step, total=most, state=f"step {step} of at most {most}")

    def run() -> None:
        try:
            outcome.set_result(work(report))
        except BaseException as error:
            outcome.set_exception(error)

    with display if console.is_terminal else contextlib.nullcontext():
        threading.Thread(target=run, daemon=True).start()
        start = time.monotonic()
        while not concurrent.futures.wait([outcome], timeout=_SECONDS_PER_LOG_LINE).done:
            if not console.is_terminal:
                tell(description, f"{display.tasks[0].fields['state']} ({time.monotonic() - start:.0f} s)")
    return outcome.result()
