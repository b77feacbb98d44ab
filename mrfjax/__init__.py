"""Contextual image segmentation in JAX.

`__init__.pyi` lists the public names. Each loads on first use, so that the command line starts without JAX.
"""

import importlib
import re
from pathlib import Path
from typing import Any

_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_HOMES = {name: home for home, name in re.findall(r"^from (\S+) import (\w+)", _STUB, re.MULTILINE)}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == ".":
        return importlib.import_module(f".{name}", __name__)
    return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name], __name__), name))


def __dir__() -> list[str]:
    return __all__
