"""Classifiers. Each is a file here, with a `Classifier` that holds settings and the `Rule` that it learns."""

import importlib
import pkgutil

from mrfjax.icpc.classifiers.base import Classifier


def by_name() -> dict[str, type[Classifier]]:
    """Every classifier in this folder, under the name of its file."""
    modules = {
        importlib.import_module(f"{__name__}.{module.name}").__name__: module.name
        for module in pkgutil.iter_modules(__path__)
    }
    return {modules[kind.__module__]: kind for kind in Classifier.__subclasses__() if kind.__module__ in modules}
