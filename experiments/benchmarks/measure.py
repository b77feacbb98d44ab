"""Timing, peak memory and tables, shared by the benchmarks."""

import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    """Seconds for the first call, which compiles, and for the fastest later one."""

    first: float
    best: float
    result: Any


def timed(function: Callable[[], Any], repeats: int = 3) -> Timing:
    """Time `function` until its result is on the host. With no repeats, `best` is the first call."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.device_get(function())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:] or seconds), result)


def in_fresh_process(function: Callable[..., Any], *args: Any) -> tuple[Any, int]:
    """`function(*args)` from a new interpreter, and that process's peak resident memory in bytes."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()


def _with_peak(function: Callable[..., Any], *args: Any) -> tuple[Any, int]:
    result = function(*args)
    if sys.platform == "linux":
        # Here `ru_maxrss` would include the parent's peak, which a child inherits.
        return result, 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def command(line: Sequence[object], folder: Path) -> tuple[float, float]:
    """The seconds and the peak GB of a program of this environment, run in `folder`, which also takes its cache."""
    program = [str(Path(sys.executable).with_name(str(line[0]))), *map(str, line[1:])]
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    start = time.perf_counter()
    with subprocess.Popen(program, env=settings, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: {shlex.join(program)}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows as a Markdown table, with floats to three significant digits."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(name, "")) for name in columns] for row in rows),
    ]
    print("\n".join("| " + " | ".join(line) + " |" for line in lines), end="\n\n", flush=True)
