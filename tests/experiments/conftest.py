import os
import shlex
import sys

import pytest

from mrfjax.experiments import charts, main, merge, tables


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in this process and an empty folder. With `fails`, expect an error with those words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    monkeypatch.setattr(charts, "FORMATS", (".png",))
    environment = dict(os.environ)

    def run(line, *, fails=None):
        # To set up logging, Hydra would close the handlers that it finds, and with them the streams of pytest.
        quiet = " hydra/job_logging=none hydra/hydra_logging=none" if line.startswith("mrfjax-experiment") else ""
        # A history compiles each solver a second time.
        quiet += " history=false" if quiet and "history=" not in line else ""
        monkeypatch.setattr(sys, "argv", shlex.split(line + quiet))
        capsys.readouterr()
        try:
            {"mrfjax-experiment": main.main, "mrfjax-merge": merge.main}[sys.argv[0]]()
            status = 0
        except SystemExit as ending:
            status = ending.code
        output = capsys.readouterr()
        assert status == (0 if fails is None else 1), output.err
        if fails is not None:
            (error,) = [line for line in output.err.splitlines() if line.startswith("error: ")]
            assert fails in error
        return output

    yield run
    # The command sets variables for its workers.
    for name in set(os.environ) - set(environment):
        del os.environ[name]


@pytest.fixture
def study(command, tmp_path):
    """Run one job in the folder `out`, and return the rows of its results.csv."""

    def run(overrides):
        command(f"mrfjax-experiment hydra.run.dir=out {overrides}")
        return tables.read_csv(tmp_path / "out" / "results.csv")

    return run
