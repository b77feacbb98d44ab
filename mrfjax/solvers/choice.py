"""The solvers by name, and which of them suits an energy."""

from mrfjax.solvers.annealing import SimulatedAnnealing
from mrfjax.solvers.base import Scope, Solver
from mrfjax.solvers.belief_propagation import BeliefPropagation
from mrfjax.solvers.cross_entropy import CrossEntropy
from mrfjax.solvers.graph_cut import GraphCut
from mrfjax.solvers.icm import ICM
from mrfjax.solvers.mean_field import MeanField
from mrfjax.solvers.relaxation import RelaxationLabeling
from mrfjax.solvers.tiled import TiledCrossEntropy
from mrfjax.solvers.tree_reweighted import TreeReweighted

SOLVERS: dict[str, type[Solver]] = {
    "ce": CrossEntropy,
    "tiled-ce": TiledCrossEntropy,
    "bp": BeliefPropagation,
    "trw": TreeReweighted,
    "graph-cut": GraphCut,
    "icm": ICM,
    "annealing": SimulatedAnnealing,
    "mean-field": MeanField,
    "relaxation": RelaxationLabeling,
}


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
        able = ", ".join(other.__name__ for other in SOLVERS.values() if other.scope >= scope)
        raise ValueError(f"{type(solver).__name__} cannot handle {what}; these solvers can: {able}")
