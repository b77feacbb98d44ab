"""What a solver provides to the driver."""

import abc
import enum
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mrfjax.core.settings import require_count
from mrfjax.core.values import as_float


class Scope(enum.IntEnum):
    """The kinds of energy. Each includes those before it."""

    PAIRWISE = 0
    LOCAL = 1
    ANY = 2


class Step(NamedTuple):
    """One step's outcome. Energies are those of the problem that the solver was given."""

    state: Any
    labels: Int[Array, "*grid"]
    energy: Float[Array, ""]
    converged: Bool[Array, ""]
    level: Float[Array, ""] | None = None
    """What the history records, if not the energy."""


class Findings(NamedTuple):
    """What a solver knows at the end, beside its labels."""

    probabilities: Float[Array, "K *grid"] | None = None
    lower_bound: ArrayLike = -np.inf


class Solver(eqx.Module):
    """An `init` and a `step`. The problem is a `FactorGraph` or, if the scope is `ANY`, also an `Opaque`."""

    max_steps: eqx.AbstractVar[int]
    name: ClassVar[str]
    """For `--solver` and Hydra. A solver in this folder is found by it."""
    scope: ClassVar[Scope]
    stochastic: ClassVar[bool] = False
    needs_grid: ClassVar[bool] = False
    """Whether it cannot handle listed edges."""
    takes_dense: ClassVar[bool] = False
    """Whether it can handle a `DenseTerm`."""
    splits_grid: ClassVar[bool] = True
    """Whether each device of a mesh holds a slab of the problem, rather than all of it."""

    def __check_init__(self) -> None:
        require_count("max_steps", self.max_steps)

    @abc.abstractmethod
    def init(self, problem: Any, key: Array) -> Any:
        """The first state."""

    def init_from(self, problem: Any, key: Array, labels: Int[Array, "*grid"]) -> Any:
        """The first state for `solve(..., init=labels)`. In any case, the result is no worse than these labels."""
        return self.init(problem, key)

    @abc.abstractmethod
    def step(self, problem: Any, state: Any, key: Array, index: Int[Array, ""]) -> Step:
        """Improve the state, and propose a labelling."""

    def findings(self, problem: Any, state: Any) -> Findings:
        return Findings()

    def announce(self, num_sites: int, grid_size: int) -> None:
        """Warn, before any work, if a grid with this many sites in its mask would take very long."""

    def violations(self, problem: Any) -> dict[str, Bool[Array, ""]]:
        """Messages about values that the solver cannot handle, each with whether it applies."""
        return {}


def require_solver(solver: Any) -> None:
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(f"expected a solver such as ICM(), but got {solver!r}")


def number(default: float) -> Any:
    """A traced setting: a sweep over it compiles once."""
    return eqx.field(default=default, converter=as_float)


def optional_number() -> Any:
    """A traced setting that is None by default."""
    return eqx.field(default=None, converter=lambda value: None if value is None else as_float(value))


def static(default: Any) -> Any:
    """A setting that shapes the program."""
    return eqx.field(default=default, static=True)
