"""What a study is given, and what it gives back."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray

from mrfjax.core.settings import require_count, require_range
from mrfjax.energies.mrf import Energy, Prior
from mrfjax.icpc import Classifier
from mrfjax.solvers.base import Solver

from .data.cases import Case, DataSet, key_for
from .tables import Row, Section

Result = TypeVar("Result")

log = logging.getLogger("mrfjax.experiments")


@dataclasses.dataclass(frozen=True)
class Run:
    """The top level of the config, built.

    Attributes:
        energy: A prior to add to the Gaussian likelihood, or a function from a case to its whole energy.
        solver_name: The choice of the `solver` group.
    """

    seed: int
    repeats: int
    history: bool
    mesh: Mesh | None
    data: Callable[[PRNGKeyArray], DataSet]
    energy: Prior | Callable[[Case], Energy] | None
    solver: Solver | None
    solver_name: str
    baselines: Mapping[str, Solver]
    classifier: Classifier | None

    def __post_init__(self) -> None:
        require_range("seed", self.seed, f"[0, {2**31})")
        require_count("repeats", self.repeats)
        parts: list[tuple[str, Any, Any, str]] = [
            ("data", self.data, Callable, "a function with _partial_: true"),
            ("energy", self.energy, Prior | Callable | None, "a prior, or a function with _partial_: true"),
            ("solver", self.solver, Solver | None, "a solver"),
            ("classifier", self.classifier, Classifier | None, "a classifier"),
            *((f"baselines.{name}", solver, Solver, "a solver") for name, solver in self.baselines.items()),
        ]
        for name, part, kind, expected in parts:
            if not isinstance(part, kind):
                raise ValueError(f"{name} is a {type(part).__name__}, but its _target_ must name {expected}")

    def key(self, purpose: str) -> PRNGKeyArray:
        return key_for(jax.random.key(self.seed), purpose)

    def repeat_key(self, case: Case, repeat: int) -> PRNGKeyArray:
        return jax.random.fold_in(self.key(f"repeats of {case.name}"), repeat)

    def load(self) -> DataSet:
        data = self.data(self.key("data"))
        if not isinstance(data, DataSet) or not data.cases:
            raise ValueError("the function of the data group must return a DataSet with one or more cases")
        return data


def on_host(result: Result, mesh: Mesh | None) -> Result:
    """A result as NumPy arrays. A process can read only its own devices, so each device first gets the whole."""
    return jax.device_get(result if mesh is None else jax.device_put(result, NamedSharding(mesh, PartitionSpec())))


class Report(NamedTuple):
    """The contents of results.csv and of the tables, a function that writes the figure to a path, and history.csv."""

    rows: Sequence[Row]
    sections: Sequence[Section]
    save_figure: Callable[[Path], None]
    history: Sequence[Row] = ()
