"""Classifiers. Each is a file here, with a `Classifier` that holds settings and the `Rule` that it learns."""

from mrfjax.icpc.classifiers.base import Classifier
from mrfjax.icpc.parts import in_folder

by_name = in_folder(__name__, Classifier)
