import shlex

import numpy as np
import PIL.Image
import pytest
from typer.testing import CliRunner

from mrfjax.cli import app


@pytest.fixture
def mrfjax(tmp_path, monkeypatch):
    """Run a command line in an empty folder. With `fails`, expect one error line with those words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))

    def run(line, *, fails=None):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == (0 if fails is None else 1), result.output
        if fails is not None:
            (error,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
            assert fails in error
        return result

    return run


@pytest.fixture
def save(tmp_path):
    """Save 8-bit values as a picture under the working folder."""

    def write(name, values):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PIL.Image.fromarray(np.asarray(values).astype(np.uint8)).save(tmp_path / name)

    return write
