"""A Griffe extension. Griffe reads source, which does not show that an `equinox.Module` is a dataclass."""

import inspect
from typing import Any

import equinox as eqx
import griffe


class ModuleSignatures(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        kind = griffe.dynamic_import(cls.path) if cls.bases and "__init__" not in cls.members else object
        if not issubclass(kind, eqx.Module) or inspect.isabstract(kind):
            return
        parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
        for name, given in inspect.signature(kind).parameters.items():
            if name.startswith("_"):
                continue
            default = None if given.default is given.empty else repr(given.default)
            parameters.append(
                griffe.Parameter(name, default=default, kind=griffe.ParameterKind[given.kind.name.lower()])
            )
        cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))
