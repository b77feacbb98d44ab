"""Writes that leave either the whole new file or whatever was there before."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    The temporary name is hidden, so folder listings skip it, and it keeps the target's last two suffixes in
    lower case, from which file libraries choose the format.
    """
    path = Path(path)
    temporary = path.with_name(f".{secrets.token_hex(6)}{''.join(path.suffixes[-2:])[-32:].lower()}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
