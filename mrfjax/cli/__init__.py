"""The `mrfjax` command. Commands import JAX only once their arguments are checked, so help is quick."""

import gc
import signal
from typing import Annotated

import typer

from mrfjax.cli.brain.command import brain
from mrfjax.cli.cache import use_compilation_cache
from mrfjax.cli.cut import cut
from mrfjax.cli.demo import demo
from mrfjax.cli.evaluate import evaluate
from mrfjax.cli.refine import refine
from mrfjax.cli.segment import segment
from mrfjax.cli.supervised import predict, train
from mrfjax.cli.terminal import leave, on_interrupt, reporting_errors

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
app.command()(reporting_errors(brain))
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
