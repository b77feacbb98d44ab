"""Entry points inside `jax.set_mesh`. They lay out their own work, on automatic axes, as `mesh=` tells them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding

from mrfjax.core.devices import AXIS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def outside_ambient_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` as if no mesh were set, if the one that is would clash with its arguments."""

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if jax.sharding.get_abstract_mesh().empty:
            return function(*args, **kwargs)
        if kwargs.get("mesh") is None and not any(map(_is_split_explicitly, jax.tree.leaves((args, kwargs)))):
            return function(*args, **kwargs)
        try:
            outside = jax.set_mesh(None)
        except ValueError:
            raise ValueError(
                f"under both jax.set_mesh and a transformation, {function.__name__} takes neither mesh= nor arrays "
                "split on explicit axes; call it outside one of the two, and pass mesh= to share the work"
            ) from None
        with outside:
            positional, named = jax.tree.map(_on_automatic_axes, (args, kwargs))
            return function(*positional, **named)

    return run


def _is_split_explicitly(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and any(jax.typeof(leaf).sharding.spec)


def _on_automatic_axes(leaf: Any) -> Any:
    mesh = getattr(leaf.sharding, "mesh", None) if isinstance(leaf, jax.Array) else None
    return leaf if mesh is None else jax.device_put(leaf, NamedSharding(Mesh(mesh.devices.ravel(), (AXIS,)), jax.P()))
