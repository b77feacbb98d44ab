"""Finding the kinds of a part in a folder, so that a new one needs only its own file."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any


def subclasses(base: type) -> Iterator[type[Any]]:
    """Every subclass that has been imported, at any depth."""
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from subclasses(kind)


def find(package: str, base: type, name_of: Callable[[Any], str | None]) -> dict[str, type[Any]]:
    """The subclasses in all the files of a package, in the order of their names. Those with no name are left out.

    A file or folder whose name starts with an underscore is not imported, so it may use a library that loads slowly.
    """
    modules = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    files = [module.name for module in modules if "._" not in module.name]
    for file in files:
        importlib.import_module(file)
    found: dict[str, type] = {}
    for kind in subclasses(base):
        name = name_of(kind) if kind.__module__ in files and not inspect.isabstract(kind) else None
        if name and found.setdefault(name, kind) is not kind:
            raise TypeError(f"{found[name].__name__} and {kind.__name__} in {package} are both named {name!r}")
    return dict(sorted(found.items()))
