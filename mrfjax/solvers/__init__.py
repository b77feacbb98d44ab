"""`solve`, and a file for each solver."""

from mrfjax.core.plugins import find
from mrfjax.solvers.base import Solver

SOLVERS = find(__name__, Solver, lambda kind: vars(kind).get("name"))
"""Every solver in this folder, under the name that the command line and Hydra know it by."""
