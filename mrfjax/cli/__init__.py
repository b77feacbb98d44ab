"""The `mrfjax` command. Commands import JAX only once their arguments are checked, so help is quick."""

import contextlib
import gc
import os
import signal
import stat
import warnings
from pathlib import Path
from typing import Annotated

import typer

from mrfjax.cli.cut import cut
from mrfjax.cli.demo import demo
from mrfjax.cli.evaluate import evaluate
from mrfjax.cli.refine import refine
from mrfjax.cli.segment import segment
from mrfjax.cli.supervised import predict, train
from mrfjax.cli.terminal import leave, on_interrupt, reporting_errors

# Room for some hundreds of image shapes. Beyond it, JAX drops the programs that were used longest ago.
_CACHE_BYTES = 1 << 30
# Importing and tracing make millions of lasting objects. Searching them for garbage on the way, and
# freeing them at the exit, would take a fifth of a short run.
_OBJECTS_PER_COLLECTION = 1_000_000

app = typer.Typer(
    help="Contextual image segmentation with Markov random fields and iterated pixel classification.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(reporting_errors(demo))
app.command()(reporting_errors(segment))
app.command()(reporting_errors(cut))
app.command()(reporting_errors(refine))
app.command()(reporting_errors(train))
app.command()(reporting_errors(predict))
app.command()(reporting_errors(evaluate))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"mrfjax {version('mrfjax')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line."""
    signal.signal(signal.SIGINT, on_interrupt)
    use_compilation_cache()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        app(prog_name="mrfjax")
    except SystemExit as ending:
        leave(int(ending.code or 0))


def use_compilation_cache() -> None:
    """Keep compiled programs between runs. JAX reads these settings when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Without a folder of the user's own there is no cache, which costs only time.
        with contextlib.suppress(OSError, RuntimeError):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_private_cache())
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache")


def _private_cache() -> Path:
    """The cache's folder, closed to other users, because JAX runs whatever code it finds there."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mrfjax"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and status.st_uid != os.getuid():
        raise PermissionError(f"{folder} is another user's")
    was_open = os.name == "posix" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    folder.chmod(0o700)
    # One entry without its time of last use, as a kill leaves it, would make JAX fail on every later write.
    names = {entry.name for entry in folder.iterdir()}
    for name in names:
        if name.endswith("-cache") and (was_open or name.removesuffix("cache") + "atime" not in names):
            (folder / name).unlink(missing_ok=True)
    return folder
