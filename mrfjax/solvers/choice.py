"""Which solvers suit an energy."""

from mrfjax.core.plugins import find
from mrfjax.energies.graph import FactorGraph
from mrfjax.energies.mrf import Opaque
from mrfjax.solvers.annealing import SimulatedAnnealing
from mrfjax.solvers.base import Scope, Solver
from mrfjax.solvers.cross_entropy.cross_entropy import CrossEntropy
from mrfjax.solvers.cross_entropy.tiled import TiledCrossEntropy
from mrfjax.solvers.mean_field import MeanField
from mrfjax.solvers.messages_then_cuts import MessagesThenCuts


def scope_of(problem: FactorGraph | Opaque) -> Scope:
    if isinstance(problem, Opaque):
        return Scope.ANY
    return Scope.PAIRWISE if len(problem.edges) == len(problem.factors) else Scope.LOCAL


def best_solver(problem: FactorGraph | Opaque) -> Solver:
    """The solver that `solve` uses when it is given none."""
    if isinstance(problem, Opaque):
        return CrossEntropy()
    if problem.dense:
        return MeanField()
    if scope_of(problem) == Scope.PAIRWISE:
        return MessagesThenCuts()
    # Many short, hot rounds get far closer on a superpixel graph than one long one.
    return SimulatedAnnealing(hot=2, max_steps=2400, rounds=40) if problem.listed else TiledCrossEntropy()


def require_able(solver: Solver, problem: FactorGraph | Opaque) -> None:
    """Raise if the solver would have to ignore a term."""
    if lack := _lack(type(solver), problem):
        able = find(__package__, Solver, lambda kind: None if _lack(kind, problem) else kind.__name__)
        raise ValueError(
            f"{type(solver).__name__} cannot handle {lack}; these solvers can: {', '.join(able) or 'none'}"
        )


def _lack(kind: type[Solver], problem: FactorGraph | Opaque) -> str | None:
    if scope_of(problem) > kind.scope:
        return "a BlackBox" if isinstance(problem, Opaque) else "cliques other than pairs"
    if isinstance(problem, FactorGraph) and problem.listed and kind.needs_grid:
        return "listed edges"
    return "a dense prior" if isinstance(problem, FactorGraph) and problem.dense and not kind.takes_dense else None
