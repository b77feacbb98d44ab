"""The solvers by name, and which of them suits an energy."""

from mrfjax.solvers.base import Scope, Solver
from mrfjax.solvers.cross_entropy import CrossEntropy

SOLVERS: dict[str, type[Solver]] = {
    "ce": CrossEntropy,
}


def best_solver(scope: Scope) -> Solver:
    """The solver that `solve` uses when it is given none."""
    return CrossEntropy()


def require_scope(solver: Solver, scope: Scope) -> None:
    """Raise if the solver would have to ignore a term."""
    if scope > solver.scope:
        what = "a BlackBox" if scope == Scope.ANY else "cliques other than pairs"
        able = ", ".join(other.__name__ for other in SOLVERS.values() if other.scope >= scope)
        raise ValueError(f"{type(solver).__name__} cannot handle {what}; these solvers can: {able}")
