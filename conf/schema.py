"""The types of all settings.

Those of a solver, classifier, data set or study are read from its signature, so they cannot drift from the code.
A config file takes them with `defaults: [/typed/NAME@_here_]`.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from hydra.core.config_store import ConfigStore
from jaxtyping import ArrayLike
from omegaconf import MISSING

from mrfjax.experiments.data import brains, folders, generated
from mrfjax.experiments.studies import ablation, comparison, graphs, icpc, tools
from mrfjax.icpc.classifiers import by_name
from mrfjax.solvers import SOLVERS

_FUNCTIONS = (
    *(generated.patterns, generated.vessels, generated.shapes),
    *(brains.brainweb, brains.ibsr, brains.ibsr_stand_in),
    *(folders.angiograms, folders.labelled, folders.montgomery_download, folders.networks, folders.scans),
    *(comparison.compare, ablation.ablate, graphs.minimise, icpc.classify),
    *(tools.cut, tools.refine, tools.segment),
)
# The types that Hydra checks; a part checks any other itself. A solver holds its traced numbers as arrays.
_AS_WRITTEN: dict[Any, Any] = {kind: kind for kind in (bool, int, float, str, int | None)}
_AS_WRITTEN |= {ArrayLike: float, ArrayLike | None: float | None}


@dataclasses.dataclass
class Config:
    """The top level. `config.yaml` gives the defaults, and says what each setting means."""

    seed: int = MISSING
    repeats: int = MISSING
    history: bool = MISSING
    data_dir: str = MISSING
    mesh: bool = MISSING
    distributed: bool = MISSING
    cluster: str | None = MISSING
    experiment: Any = MISSING
    data: Any = MISSING
    energy: Any = None
    solver: Any = None
    baselines: dict[str, Any] = dataclasses.field(default_factory=dict)
    classifier: Any = None


def register() -> None:
    """Make the types known to Hydra."""
    store = ConfigStore.instance()
    store.store("schema", Config)
    for name, part in (SOLVERS | by_name()).items():
        fields = [
            (f.name, _AS_WRITTEN.get(f.type, Any), MISSING if f.default is dataclasses.MISSING else f.default)
            for f in dataclasses.fields(part)
        ]
        store.store(name, _node(part, fields), group="typed")
    for function in _FUNCTIONS:
        parameters = inspect.signature(function).parameters.values()
        fields = [(p.name, p.annotation, MISSING) for p in parameters if p.kind == p.KEYWORD_ONLY]
        store.store(function.__name__, _node(function, [("_partial_", bool, True), *fields]), group="typed")


def _node(target: Callable[..., Any], fields: list[tuple[str, Any, Any]]) -> type:
    path = f"{target.__module__}.{target.__name__}"
    return dataclasses.make_dataclass(target.__name__, [("_target_", str, path), *fields])
