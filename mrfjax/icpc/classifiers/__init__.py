"""Classifiers. Each is a file here, with a `Classifier` that holds settings and the `Rule` that it learns."""

from mrfjax.core.plugins import find
from mrfjax.icpc.classifiers.base import Classifier


def by_name() -> dict[str, type]:
    """Every classifier in this folder, under the name of its file."""
    return find(__name__, Classifier, lambda kind: kind.__module__.rpartition(".")[2])
