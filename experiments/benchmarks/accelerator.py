"""Correctness checks and benchmarks on whatever device JAX finds.

It needs only JAX, NumPy, optax and equinox. From a checkout: python -m experiments.benchmarks.accelerator
"""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mrfjax as mj
from mrfjax import phantoms
from mrfjax.solvers import SOLVERS

from .measure import print_table, timed

_KEY = jax.random.key(0)

Job = tuple[str, Callable[[], Any]]


def _phantom(shape: tuple[int, ...], num_labels: int, seed: int, snr: float = 1.5) -> tuple[jax.Array, jax.Array]:
    shape_key, noise_key = jax.random.split(jax.random.key(seed))
    truth = jax.jit(phantoms.shapes, static_argnums=0)(shape, key=shape_key) % num_labels
    return truth, phantoms.noisy(truth, snr, key=noise_key)


def _potts(shape: tuple[int, ...], num_labels: int, seed: int = 0) -> mj.MRF:
    image = _phantom(shape, num_labels, seed)[1]
    return mj.MRF(mj.gaussian_unary(image, np.arange(num_labels), 1 / 1.5), mj.Potts(1))


def _plain_energy(mrf: mj.MRF, labels: np.ndarray) -> float:
    unary = np.take_along_axis(np.asarray(mrf.unary, float), labels[..., None], -1).sum()
    return unary + sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(labels.ndim))


def _on_both(function: Callable[[], Any]) -> list[Any]:
    """A result on the CPU, and on the default device with matrix products at their least precise."""
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(function())
    with jax.default_matmul_precision("bfloat16"):
        return [expected, jax.device_get(function())]


def _checks() -> Iterator[tuple[str, bool]]:
    mrf = _potts((24, 24), 3)
    bound = mj.solve(mrf, mj.TreeReweighted()).lower_bound

    def solved(solver: Callable) -> mj.Solution:
        return mj.solve(jax.device_get(mrf), solver(), key=jax.random.key(0))

    for name, solver in SOLVERS.items():
        expected, found = _on_both(functools.partial(solved, solver))
        true = _plain_energy(mrf, found.labels)
        agrees = math.isclose(found.energy, true, rel_tol=1e-5) and bound - 1e-2 <= true <= 1.03 * expected.energy
        yield f"{name}: the energy is true, above the bound and near the CPU's", bool(agrees)

    truths, images = zip(*(jax.device_get(_phantom((48, 48), 5, seed)) for seed in range(5)), strict=True)

    def classify() -> jax.Array:
        model = mj.icpc.fit(images[1:], truths[1:], mj.icpc.paper(), key=jax.random.key(0))
        return mj.icpc.predict(model, images[0], key=jax.random.key(0)).labels

    yield "ICPC: the CPU's labels", np.mean(np.not_equal(*_on_both(classify))) < 2e-3
    yield "segment: the CPU's labels", np.mean(np.not_equal(*_on_both(lambda: mj.segment(images[0], 5).labels))) < 5e-3


def _jobs(shrink: int, data: Path | None) -> Iterator[Job]:
    def sized(*shape: int) -> tuple[int, ...]:
        return tuple(side // shrink for side in shape)

    for shape, num_labels in ((sized(141, 149), 3), (sized(308, 355), 2)):
        solve = functools.partial(mj.solve, _potts(shape, num_labels), mj.CrossEntropy(samples_per_site=1), key=_KEY)
        yield f"the paper's CE, {shape}, {num_labels} labels, N = n", solve

    unaries = jnp.stack([_potts(sized(256, 256), 4, seed).unary for seed in range(256 // shrink)])
    batch = jax.jit(jax.vmap(lambda unary: mj.solve(mj.MRF(unary, mj.Potts(1))).energy))
    yield f"the default solver, a batch of {unaries.shape[:-1]}, 4 labels", lambda: batch(unaries)
    volume = _potts(sized(256, 256, 256), 4)
    yield f"the default solver, {volume.shape}, 4 labels", lambda: mj.solve(volume).energy

    if data is None:
        tissue, noisy = _phantom(sized(181, 217, 181), 4, 0, snr=4)
        brain = np.asarray(jnp.where(tissue > 0, noisy + 1, 0))
        truths, images = zip(*(_phantom(sized(256, 256), 3, seed) for seed in range(51)), strict=True)
    else:
        from mrfjax.io import read_image

        brain = read_image(data / "brainweb" / "t1_noisy_brain.nii.gz").values
        scans = [min(data.glob("montgomery/test/images/*")), *sorted(data.glob("montgomery/train/images/*"))]
        images = tuple(read_image(scan).values for scan in scans)
        truths = tuple(read_image(scan.parents[1] / "labels" / scan.name).values for scan in scans)
    yield f"segment, {brain.shape}", lambda: mj.segment(brain).labels
    model = mj.icpc.fit(images[1:], truths[1:], mj.icpc.paper(), key=_KEY)
    name = f"the paper's ICPC, {images[0].shape}, {sum(image.size for image in images[1:]):,} prototypes"
    yield name, lambda: mj.icpc.predict(model, images[0], key=_KEY).labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with brainweb/ and montgomery/; needs the file libraries")
    parser.add_argument("--shrink", type=int, help="divide each side by this: by default 4 on a CPU, and else 1")
    args = parser.parse_args()
    device = jax.devices()[0]
    print(f"{device.device_kind}, JAX {jax.__version__}\n")
    checks = dict(_checks())
    print_table([{"check": name, "passed": passed} for name, passed in checks.items()])

    rows = []
    for name, job in _jobs(args.shrink or (4 if device.platform == "cpu" else 1), args.data):
        first = timed(job, repeats=0).first
        rows.append({"job": name, "first call s": first, "second call s": timed(job, repeats=0).first})
        if memory := device.memory_stats():
            rows[-1]["peak GB so far"] = memory["peak_bytes_in_use"] / 1e9
    print_table(rows)
    sys.exit(0 if all(checks.values()) else "a check failed")


if __name__ == "__main__":
    main()
