"""The command as a process of its own."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from mrfjax import io

COMMAND = [sys.executable, "-c", "from mrfjax.cli import main; main()"]


@pytest.fixture
def start(tmp_path):
    def run(*arguments, command=COMMAND):
        settings = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        settings |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_PLATFORMS": "cpu"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, *arguments], cwd=tmp_path, env=settings, **pipes)

    return run


def test_help_and_the_file_layer_load_no_heavy_library(start):
    script = "import sys, mrfjax.cli, mrfjax.io; print(*sys.modules)"
    loaded = start(command=[sys.executable, "-c", script]).communicate()[0].split()
    assert "mrfjax.cli.segment" in loaded
    assert not {"jax", "matplotlib", "nibabel", "PIL", "SimpleITK", "tifffile"} & set(loaded)


def test_what_libraries_print_about_a_damaged_file_is_not_shown(start, tmp_path):
    io.write_image(path := tmp_path / "a.mha", np.random.default_rng(0).integers(0, 9, (50, 50)))
    path.write_bytes(path.read_bytes()[:-200])
    output, errors = (process := start("evaluate", "a.mha", "a.mha")).communicate()
    assert (process.returncode, output) == (1, "")
    assert errors.startswith("error: a.mha: cannot read") and errors.count("\n") == 1


def test_a_second_process_uses_the_cache_and_gives_the_same_labels(start, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((12, 12)))
    cached = []
    for name in ("first.npy", "second.npy"):
        assert "a.npy ->" in start("segment", "a.npy", "--solver", "tiled-ce", "-o", name).communicate()[0]
        cached.append(sorted((tmp_path / "cache" / "mrfjax").iterdir()))
    assert cached[0] and cached[0] == cached[1]
    np.testing.assert_array_equal(np.load(tmp_path / "first.npy"), np.load(tmp_path / "second.npy"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_job_of_days_says_so_and_stops_on_ctrl_c(start, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((100, 100, 100)))
    (tmp_path / "out.npy").write_text("earlier")
    with start("segment", "a.npy", "--solver", "ce", "-o", "out.npy") as process:
        try:
            warning, progress = process.stderr.readline(), process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
        assert process.stderr.read().endswith("error: interrupted\n")
    assert "days" in warning and "tiled-ce" in warning and progress.startswith("a.npy: ")
    assert (tmp_path / "out.npy").read_text() == "earlier"
