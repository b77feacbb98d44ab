"""What the main jobs would launch and write on an NVIDIA H100, read from programs that are compiled and never run.

It needs no GPU, only JAX's CUDA compiler, at the version of JAX that is installed:

    pip install --no-deps jax-cuda13-plugin==VERSION jax-cuda13-pjrt==VERSION nvidia-cuda-nvcc nvidia-nvvm
    JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 JAX_PLATFORMS=cpu python -m mrfjax.experiments.benchmarks.h100 [JOB...]
"""

import argparse
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import mrfjax as mj

from .measure import print_table

# The H100 SXM5, in the terms of XLA's `GpuTargetConfigProto`.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 85 * 10**9,
    "memory_bandwidth": 3352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "cuda_compute_capability": "{ major: 9 }",
}
_PLATFORM = 'platform_name: "CUDA" runtime_version { major: 13 } dnn_version_info { major: 9 minor: 12 }'
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>.+?) (?P<opcode>[\w-]+)\((?P<rest>.*)")


class Block(NamedTuple):
    """A program, a loop's body or a branch. `passes` is None for a loop that asks the host whether to go on."""

    kind: str
    passes: int | None
    kernels: list[tuple[str, int]]
    """Each one's name, and the bytes that it writes. An update in place counts as none."""
    inner: list["Block"]

    @property
    def launches(self) -> int:
        """The kernels in a row, if each branch and each loop of unknown length is taken once."""
        return (self.passes or 1) * (len(self.kernels) + sum(block.launches for block in self.inner))

    @property
    def waits(self) -> int:
        """How deep the loops that ask the host are nested."""
        return (self.passes is None) + max((block.waits for block in self.inner), default=0)

    def rows(self, depth: int = 0) -> Iterator[dict[str, Any]]:
        megabytes = sum(size for _, size in self.kernels) / 1e6
        yield {"part": ". " * depth + self.kind, "kernels": len(self.kernels), "MB written in a pass": megabytes}
        for block in self.inner:
            if block.launches:
                yield from block.rows(depth + 1)


def compile_for_h100(function: Callable[..., Any], *arguments: Any) -> jax.stages.Compiled:
    jax.devices()  # This loads the plug-in.
    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    config = f"gpu_device_info {{ {fields} }} {_PLATFORM}"
    card = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]
    # Batch sizes are chosen while tracing, so traces that were made for the CPU must go.
    jax.clear_caches()
    with mock.patch("jax.default_backend", lambda: "gpu"):
        program = jax.jit(function, in_shardings=jax.sharding.SingleDeviceSharding(card))
        shapes = jax.eval_shape(lambda *each: each, *arguments)
        # Tuning would have to run kernels.
        options: dict[str, Any] = {"xla_gpu_autotune_level": 0}
        return program.lower(*shapes).compile(options)


def outline(hlo: str) -> Block:
    """The loops, branches and kernels in the text of an optimised HLO module."""
    computations: dict[str, list[re.Match[str]]] = {}
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY|%\S+) .*\{$", line):
            instructions = computations[header[1]] = []
        elif instruction := _INSTRUCTION.match(line):
            instructions.append(instruction)

    def read(name: str, kind: str, passes: int | None) -> Block:
        block = Block(kind, passes, [], [])
        for instruction in computations[name]:
            opcode, rest = instruction["opcode"], instruction["rest"]
            if opcode == "while":
                known = [int(count) for count in re.findall(r'known_trip_count":\{"n":"(\d+)', rest)]
                title = f"loop of {known[0]}" if known else "loop that asks the host"
                block.inner.append(read(re.findall(r"body=(%[\w.-]+)", rest)[0], title, known[0] if known else None))
            elif opcode in ("conditional", "call"):
                callees = [callee for callee in re.findall(r"%[\w.-]+", rest) if callee in computations]
                block.inner.extend(
                    read(callee, "branch" if opcode == "conditional" else opcode, 1) for callee in callees
                )
            elif opcode in ("fusion", "custom-call", "copy", "sort"):
                in_place = re.search("scatter|dynamic.update.slice", instruction["name"])
                block.kernels.append((instruction["name"], 0 if in_place else _size(instruction["shape"])))
        return block

    return read("ENTRY", "program", 1)


def _size(shape: str) -> int:
    """The bytes of an array such as `f16[4,100]{1,0}`, or of a tuple of them."""
    arrays = re.findall(r"(pred|[a-z]+\d+)\[([\d,]*)\]", shape)
    bits = (
        int(re.sub(r"\D", "", kind) or 8) * math.prod(map(int, re.findall(r"\d+", sides))) for kind, sides in arrays
    )
    return sum(bits) // 8


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _potts(solver: mj.Solver | None, *shape: int) -> tuple:
    def labels(unary: jax.Array, key: jax.Array) -> jax.Array:
        return mj.solve(mj.MRF(unary, mj.Potts(1.0)), solver, key=key).labels

    return labels, _floats(*shape), jax.random.key(0)


def _icpc() -> tuple:
    key = jax.random.key(0)
    # Enough prototypes for a tree of three levels, as the paper's 50 radiographs give.
    truth = np.random.default_rng(0).integers(3, size=(64, 64)).repeat(8, 0).repeat(8, 1)
    model = mj.icpc.fit([mj.phantoms.noisy(truth, 1.5, key=key)], [truth], mj.icpc.paper(), key=key)
    return lambda model, image, key: mj.icpc.predict(model, image, key=key).labels, model, _floats(256, 256), key


JOBS: dict[str, Callable[[], tuple]] = {
    "ce": lambda: _potts(mj.CrossEntropy(samples_per_site=1), 308, 355, 2),
    "default": lambda: _potts(None, 256, 256, 256, 4),
    "estimate": lambda: (lambda image: mj.estimate(image, 3).labels, _floats(160, 192, 160)),
    "icpc": _icpc,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default all")
    for name in parser.parse_args().jobs or JOBS:
        compiled = compile_for_h100(*JOBS[name]())
        program = outline(compiled.as_text() or "")
        memory: Any = compiled.memory_analysis()
        print(
            f"{name}, calculated: {program.launches:,} kernels in a row, host waits {program.waits} deep, "
            f"{memory.temp_size_in_bytes / 1e9:.2f} GB of working memory\n"
        )
        print_table(list(program.rows()))


if __name__ == "__main__":
    main()
