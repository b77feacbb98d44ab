"""`solve`, and a file for each solver."""

from mrfjax.solvers.choice import SOLVERS

__all__ = ["SOLVERS"]
