"""The folder that keeps compiled programs and receipts between runs."""

import contextlib
import os
import stat
import warnings
from pathlib import Path

# Room for some hundreds of image shapes. Beyond it, JAX drops the programs that were used longest ago.
_CACHE_BYTES = 1 << 30


def use_compilation_cache() -> None:
    """Keep compiled programs between runs. JAX reads these settings when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Without a folder of the user's own there is no cache, which costs only time.
        with contextlib.suppress(OSError, RuntimeError):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(private_cache())
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache")


def private_cache() -> Path:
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
