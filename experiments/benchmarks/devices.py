"""Work, memory and traffic for each device of a mesh, read from programs that are compiled and never run."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

import mrfjax as mj
from mrfjax import icpc
from mrfjax.core import devices

from .measure import print_table

_COUNTS = (1, 4, 16, 64)
_VOLUME, _ANGIOGRAM, _PICTURE = (512, 512, 512), (308, 355), (8192, 8192)


def _figures(function: Callable, shape: tuple[int, ...], mesh: Mesh, *, split: bool) -> tuple[float, float]:
    """The GB on a device, and the MB of the largest array that any collective operation delivers to it."""
    given = jax.ShapeDtypeStruct(shape, np.float32, sharding=devices.along(mesh, 0) if split else None)
    program = jax.jit(function).lower(given).compile()
    memory: Any = program.memory_analysis()
    collectives = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)\("
    arrays = re.findall(r"(\d*)\[([\d,]+)\]", " ".join(re.findall(collectives, program.as_text() or "")))
    sizes = [int(bits or 8) // 8 * math.prod(map(int, lengths.split(","))) for bits, lengths in arrays]
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    return held / 1e9, max(sizes, default=0) / 1e6


def _row(count: int, model: icpc.Model) -> dict[str, Any]:
    mesh, key = Mesh(jax.devices()[:count], (devices.AXIS,)), jax.random.key(0)

    def solved(solver: Any) -> Callable:
        return lambda unary: mj.solve(mj.MRF(unary, mj.Potts(1)), solver, key=key, mesh=mesh).labels

    default = _figures(solved(None), (*_VOLUME, 4), mesh, split=True)
    cross_entropy = _figures(solved(mj.CrossEntropy(samples_per_site=1)), (*_ANGIOGRAM, 2), mesh, split=False)
    cycles = _figures(lambda image: icpc.predict(model, image, key=key, mesh=mesh).labels, _PICTURE, mesh, split=True)
    row: dict[str, Any] = {"devices": count}
    for name, work, total, (held, sent) in (
        ("default", "million voxels", math.prod(_VOLUME), default),
        ("CE", "million draws a step", math.prod(_ANGIOGRAM) ** 2, cross_entropy),
        ("ICPC", "million pixels", math.prod(_PICTURE), cycles),
    ):
        row |= {f"{name}: {work}": total / count / 1e6, f"{name}: GB": held, f"{name}: MB": sent}
    return row


def main() -> None:
    jax.config.update("jax_num_cpu_devices", max(_COUNTS))
    key = jax.random.key(0)
    labels = mj.phantoms.shapes((64, 64), key=key) % 3
    model = icpc.fit([mj.phantoms.noisy(labels, 2, key=key)], [labels], icpc.paper(), key=key)
    print_table([_row(count, model) for count in _COUNTS])


if __name__ == "__main__":
    main()
