"""`solve`, and a file for each solver."""

from mrfjax.plugins import defined_in
from mrfjax.solvers.base import Solver

SOLVERS: dict[str, type] = {kind.name: kind for kind in defined_in(__name__, Solver)}
"""Every solver in this folder, under the name that the command line and Hydra know it by."""
