"""Work on a grid that XLA's partitioner cannot split, such as a search or a gather, done a slab to a device.

Arrays end with the grid's axes, of which the first is shared out. With no mesh, the one slab is the whole grid.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Int

from mrfjax.core import devices
from mrfjax.core.grid import Shape, trailing

Tree = TypeVar("Tree")


class Slabs(NamedTuple):
    """Each device's own rows, in a window that holds `halo` more on either side, as far as the grid goes.

    Windows never leave the grid, so its border stays a border. Use the traced members inside `map` or `update`.
    """

    mesh: Mesh | None
    shape: Shape
    halo: int = 0

    @property
    def length(self) -> int:
        return -(-self.shape[0] // devices.count(self.mesh))

    @property
    def window(self) -> Shape:
        return (min(self.shape[0], self.length + 2 * self.halo), *self.shape[1:])

    @property
    def own_start(self) -> Int[Array, ""]:
        return jnp.int32(0) if self.mesh is None else self.length * lax.axis_index(devices.AXIS)

    @property
    def corner(self) -> Int[Array, " axes"]:
        """Where the window starts in the grid."""
        return jnp.zeros(len(self.shape), jnp.int32).at[0].set(self.own_start - self._lead)

    @property
    def own(self) -> Bool[Array, "*window"]:
        """The sites of the window for which this device answers."""
        rows = jnp.arange(self.window[0]) - self._lead
        mine = (rows >= 0) & (rows < jnp.minimum(self.length, self.shape[0] - self.own_start))
        return jnp.broadcast_to(trailing(mine, len(self.shape)), self.window)

    def map(self, function: Callable[..., Tree], like: Tree, *others: Any) -> Tree:
        """`function` of each device's own rows. The result is shaped like the first argument. Scalars are shared."""
        if self.mesh is None:
            return function(like, *others)

        def spec(array: Array) -> PartitionSpec:
            return PartitionSpec(*[None] * self._axis(array), devices.AXIS) if array.ndim else PartitionSpec()

        def evened(array: Array) -> Array:
            return self._resized(array, devices.even(self._rows(array), self.mesh)) if array.ndim else array

        arguments = (like, *others)
        specs = jax.tree.map(spec, arguments)
        mapped = jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
        results = mapped(*jax.tree.map(evened, arguments))
        return jax.tree.map(lambda new, old: self._resized(new, self._rows(old)) if new.ndim else new, results, like)

    def update(self, function: Callable[..., Tree], state: Tree, *others: Any) -> Tree:
        """`map`, for a function from windows to windows."""
        return self.map(lambda *arguments: self.narrowed(function(*self.widened(arguments))), state, *others)

    def widened(self, slabs: Tree) -> Tree:
        """From own rows to windows, with rows from the devices nearby."""
        leads, count = self._leads, devices.count(self.mesh)
        before, after = int(leads.max()), int(self.window[0] - self.length - leads.min())

        def fetch(slab: Array, way: int, rows: int) -> list[Array]:
            parts = []
            for hop, left in enumerate(range(rows, 0, -self.length), 1):
                size = min(left, self.length)
                part = lax.dynamic_slice_in_dim(slab, (way > 0) * (self.length - size), size, self._axis(slab))
                pairs = [(device, device + way * hop) for device in range(count) if 0 <= device + way * hop < count]
                parts.append(lax.ppermute(part, devices.AXIS, pairs))
            return parts

        def widen(slab: Array) -> Array:
            rows = jnp.concatenate([*fetch(slab, 1, before)[::-1], slab, *fetch(slab, -1, after)], self._axis(slab))
            return lax.dynamic_slice_in_dim(rows, before - self._lead, self.window[0], self._axis(slab))

        return self._each(widen, slabs)

    def narrowed(self, windows: Tree) -> Tree:
        """From windows to own rows."""

        def narrow(window: Array) -> Array:
            padded = self._resized(window, max(self.window[0], int(self._leads.max()) + self.length))
            return lax.dynamic_slice_in_dim(padded, self._lead, self.length, self._axis(window))

        return self._each(narrow, windows)

    def num_true(self, flags: Bool[Array, "..."]) -> Int[Array, ""]:
        """How many of the sites' flags are true, over all the devices."""
        if self.mesh is None:
            return flags.sum(dtype=jnp.int32)
        return lax.psum((flags & self.own.reshape(flags.shape)).sum(dtype=jnp.int32), devices.AXIS)

    @property
    def _leads(self) -> np.ndarray:
        """For each device that has any rows, how many in its window come before its own."""
        starts = np.arange(0, self.shape[0], self.length, dtype=np.int32)
        return starts - np.clip(starts - self.halo, 0, self.shape[0] - self.window[0])

    @property
    def _lead(self) -> Int[Array, ""]:
        return jnp.take(self._leads, self.own_start // self.length, mode="clip")

    def _each(self, function: Callable[[Array], Array], tree: Tree) -> Tree:
        return tree if self.mesh is None else jax.tree.map(lambda array: function(array) if array.ndim else array, tree)

    def _axis(self, array: Array) -> int:
        return array.ndim - len(self.shape)

    def _rows(self, array: Array) -> int:
        return array.shape[self._axis(array)]

    def _resized(self, array: Array, rows: int) -> Array:
        """Cut short, or padded with zeros."""
        widths = [(0, (rows - size) * (axis == self._axis(array)), 0) for axis, size in enumerate(array.shape)]
        return lax.pad(array, jnp.zeros((), array.dtype), widths)
