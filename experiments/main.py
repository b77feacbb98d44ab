"""The `mrfjax-experiment` command. It is thin because a launcher's workers never run it."""

import os
import re
import sys

import typer

from mrfjax.cli import use_compilation_cache
from mrfjax.cli.terminal import reporting_errors

# What submitit and joblib raise when a job's process dies. Both are extras, and so are not imported here.
_DEATHS = ("UncompletedJobError", "TerminatedWorkerError")


def main() -> None:
    """Run the study or the sweep that the command line describes."""
    # The cache is set through the environment, which JAX reads on import and which workers inherit.
    use_compilation_cache()
    # JAX would reserve three quarters of a GPU's memory for the first job, and leave none for a second on that card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Hydra then raises its errors, where it would print a traceback.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        reporting_errors(_launch)()
    except typer.Exit as ending:
        sys.exit(ending.exit_code)


def _launch() -> None:
    import hydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    from mrfjax.conf import schema

    from . import job

    schema.register()
    job.register_resolvers()
    try:
        hydra.main("pkg://mrfjax.conf", "config", version_base="1.3")(job.run_job)()
    except (HydraException, OmegaConfBaseException) as error:
        # The search path, which Hydra appends to some messages, tells a user nothing.
        causes = [str(error).partition("Config search path:")[0], str(error.__cause__ or "").partition("\n")[0]]
        message = ": ".join(" ".join(cause.split()) for cause in causes if cause)
        if extra := re.search(r"Could not (?:find|load) 'hydra/launcher/(joblib|submitit)", message):
            message = f"this launcher needs an extra: install mrfjax[{extra[1]}], as with pip install '.[{extra[1]}]'"
        raise ValueError(message) from error
    except RuntimeError as error:
        if type(error).__name__ not in _DEATHS:
            raise
        advice = "mrfjax-merge names it, and the same command runs what is missing"
        raise ValueError(f"a job was killed, perhaps for lack of memory or time; {advice}") from error
