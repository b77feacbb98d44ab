"""Which solvers suit an energy."""

from mrfjax.core.plugins import find
from mrfjax.solvers.base import Scope, Solver
from mrfjax.solvers.cross_entropy.cross_entropy import CrossEntropy
from mrfjax.solvers.cross_entropy.tiled import TiledCrossEntropy
from mrfjax.solvers.message_passing.tree_reweighted import TreeReweighted


def best_solver(scope: Scope, num_labels: int) -> Solver:
    """The solver that `solve` uses when it is given none."""
    if scope == Scope.PAIRWISE:
        if num_labels == 2:
            # The relaxation is tight and a sweep is cheap, so waiting pays.
            return TreeReweighted(bound=False, tolerance=5e-5, patience=1000)
        return TreeReweighted(bound=False, tolerance=5e-5, patience=35, max_steps=13)
    return TiledCrossEntropy() if scope == Scope.LOCAL else CrossEntropy()


def require_scope(solver: Solver, scope: Scope) -> None:
    """Raise if the solver would have to ignore a term."""
    if scope > solver.scope:
        what = "a BlackBox" if scope == Scope.ANY else "cliques other than pairs"
        able = ", ".join(find(__package__, Solver, lambda kind: kind.__name__ if kind.scope >= scope else None))
        raise ValueError(f"{type(solver).__name__} cannot handle {what}; these solvers can: {able}")
