"""Finding the kinds of a part in a folder, so that a new one needs only its own file."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any


def subclasses(base: type) -> Iterator[type[Any]]:
    """Every subclass that has been imported, at any depth."""
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from subclasses(kind)


def defined_in(package: str, base: type) -> list[type[Any]]:
    """The subclasses in all the files of a package, in the order of the files' names."""
    names = [f"{package}.{module.name}" for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    for name in names:
        importlib.import_module(name)
    return sorted((kind for kind in subclasses(base) if kind.__module__ in names), key=lambda kind: kind.__module__)
