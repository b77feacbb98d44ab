"""The command as a process of its own."""

import importlib.metadata
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import typer

from mrfjax import io
from mrfjax.cli import terminal, use_compilation_cache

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
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((128, 128, 64)))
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


def test_ctrl_c_inside_an_import_is_one_line(start, tmp_path):
    (tmp_path / "jax.py").write_text(
        "import os, signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nfinally:\n    os.abort()\n"
    )
    np.save(tmp_path / "a.npy", np.eye(4))
    errors = (process := start("segment", "a.npy", "-o", "out.npy")).communicate()[1]
    assert (process.returncode, errors) == (130, "error: interrupted\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_under_a_memory_cap_each_large_file_gets_one_line(start, tmp_path):
    with (tmp_path / "header.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (1000,) * 3})
    np.save(tmp_path / "costs.npy", np.random.default_rng(0).integers(0, 256, (200, 200, 200), np.uint8))
    np.lib.format.open_memmap(tmp_path / "memory.npy", "w+", "<f8", (512, 1024, 1024))  # a sparse file
    script = (
        "import jax, resource; jax.numpy.ones(9).block_until_ready(); "
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize(); "
        "resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 2**30,) * 2); " + COMMAND[-1]
    )
    names = ["header.npy", "costs.npy", "memory.npy"]
    process = start("segment", *names, "-k", "255", "-o", "out", command=[sys.executable, "-c", script])
    errors = [line for line in process.communicate(timeout=300)[1].splitlines() if "starting" not in line]
    assert process.returncode == 1 and not (tmp_path / "out").exists()
    for line, name, words in zip(
        errors, names, ["over the limit", "over the limit", "memory for 4.00 GiB"], strict=True
    ):
        assert line.startswith(f"error: {name}: ") and words in line


def test_the_version_is_the_installed_one(mrfjax):
    assert mrfjax("--version").stdout == f"mrfjax {importlib.metadata.version('mrfjax')}\n"


@pytest.mark.parametrize(
    ("error", "size"),
    [
        (MemoryError("Unable to allocate 7.45 GiB for an array with shape (1000, 1000, 1000)"), "7.45 GiB"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 93.13GiB."), "93.13GiB"),
        (ValueError("INTERNAL: Error dispatching computation: Out of memory allocating 4096 bytes."), "4096 bytes"),
    ],
)
def test_running_out_of_memory_is_one_line_with_the_size_and_a_batch_goes_on(error, size, capsys):
    def work(path=Path("large.nii")):
        with terminal.naming(path):
            if path.stem == "large":
                raise error
        print(path)

    assert not terminal.for_each([Path("large.nii"), Path("small.nii")], work)
    with pytest.raises(typer.Exit):
        terminal.reporting_errors(work)()
    output, errors = capsys.readouterr()
    in_batch, alone = errors.splitlines()
    assert output == "small.nii\n" and in_batch.startswith(f"error: large.nii: not enough memory for {size}; use")
    assert f"not enough memory for {size}; use" in alone


def test_a_compiled_program_that_cannot_allocate_is_one_line(capsys):
    assert not terminal.for_each([Path("a.nii")], lambda _: jax.numpy.zeros((2**24, 2**24)).block_until_ready())
    assert capsys.readouterr().err.startswith(f"error: a.nii: not enough memory for {2**50} bytes; use")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("mode", "kept"), [(0o755, ["whole-cache"]), (0o777, [])])
def test_the_cache_is_bounded_and_private_and_drops_what_it_cannot_trust(mode, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    (folder := tmp_path / "mrfjax").mkdir()
    folder.chmod(mode)
    for name in ("whole-cache", "whole-atime", "partial-cache"):
        (folder / name).touch()
    with warnings.catch_warnings():
        use_compilation_cache()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(folder) and folder.stat().st_mode & 0o777 == 0o700
    assert os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] == str(2**30)
    assert [path.name for path in folder.glob("*-cache")] == kept
