"""The default ICPC recipe against a small U-Net (Ronneberger, Fischer and Brox, 2015) that trains for as long.

python -m mrfjax.experiments.benchmarks.icpc_unet DATA [--effort 1 10 | --seconds 600], with train/ and test/ in DATA.
The images may be pictures or volumes, of any sizes. Both times include compilation.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from scipy import stats

from mrfjax import icpc
from mrfjax.core.grid import pad_to

from .icpc_data import overlaps, read_pairs
from .measure import in_fresh_process, print_table, timed

Images = Sequence[np.ndarray]

# Small enough for a thousand steps in under a minute on two cores.
_WIDTHS = (16, 24, 32, 48)  # The channels on each grid. The finest has half the image's side.
_RATE = 1e-2
_WARM_UP = 0.1
_VARIATION = 0.1  # Of the grey values, in units of their spread.
_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99))


def convolved(maps: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """A volume goes slice by slice, with the neighbours as channels. XLA's 3-D convolution is slow on a CPU."""
    slices = maps[None]
    if maps.ndim == 4:
        padded = jnp.pad(maps, [(1, 1), (0, 0), (0, 0), (0, 0)])
        slices = jnp.concatenate([padded[first : first + len(maps) : stride] for first in range(3)], axis=-1)
    found = lax.conv_general_dilated(slices, kernel, (stride, stride), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    return found if maps.ndim == 4 else found[0]


def unet(weights: list[jax.Array], image: jax.Array) -> jax.Array:
    """The logits `(*grid, classes)` of an image `(*grid, channels)`. Two convolutions a grid down, and one up."""
    kernels, axes = iter(weights), tuple(range(image.ndim - 1))

    def layer(maps: jax.Array, stride: int = 1) -> jax.Array:
        maps = convolved(maps, next(kernels), stride)
        return jax.nn.relu(jax.nn.standardize(maps, axes) + next(kernels))

    def doubled(maps: jax.Array) -> jax.Array:
        return jax.image.resize(maps, (*(2 * size for size in maps.shape[:-1]), maps.shape[-1]), "linear")

    skips = [image]
    for _ in _WIDTHS:
        skips.append(layer(layer(skips[-1], stride=2)))
    maps = skips.pop()
    while len(skips) > 1:
        maps = layer(jnp.concatenate([doubled(maps), skips.pop()], axis=-1))
    return doubled(maps @ next(kernels) + next(kernels))


def initial_weights(ndim: int, num_channels: int, num_classes: int, random: np.random.Generator) -> list[np.ndarray]:
    down = [pair for old, new in itertools.pairwise((num_channels, *_WIDTHS)) for pair in ((old, new), (new, new))]
    up = [(old + new, new) for old, new in itertools.pairwise(_WIDTHS[::-1])]
    weights = []
    for old, new in down + up:
        weights += [random.normal(0, (3**ndim * old) ** -0.5, (3, 3, 3 ** (ndim - 2) * old, new)), np.zeros(new)]
    weights += [random.normal(0, _WIDTHS[0] ** -0.5, (_WIDTHS[0], num_classes)), np.zeros(num_classes)]
    return [one.astype(np.float32) for one in weights]


@jax.jit
def learn(weights: Any, state: Any, rate: float, image: jax.Array, classes: jax.Array) -> tuple[Any, Any]:
    """One step on the cross entropy and the soft Dice loss. Negative classes count for nothing."""

    def loss(weights: Any) -> jax.Array:
        logits = unet(weights, image)
        logits = logits.reshape(-1, logits.shape[-1])
        truth = jax.nn.one_hot(classes.ravel(), logits.shape[-1])
        found = jax.nn.softmax(logits) * truth.sum(axis=1, keepdims=True)
        dice = (2 * (found * truth).sum(axis=0) + 1) / ((found + truth).sum(axis=0) + 1)
        return optax.softmax_cross_entropy(logits, truth).mean() - dice.mean()

    updates, state = _OPTIMISER.update(jax.grad(loss)(weights), state)
    return optax.apply_updates(weights, optax.tree.scale(rate, updates)), state


def run_unet(images: Images, labels: Images, tests: Images, seconds: float) -> tuple[int, list[np.ndarray]]:
    """The steps that there was time for, and the labels. It learns from ICPC's distorted copies, one at a time."""
    end, random, ndim = time.perf_counter() + seconds, np.random.default_rng(0), labels[0].ndim
    values = np.unique(np.concatenate([one.ravel() for one in labels]))
    canvas = np.max([one.shape for one in (*images, *tests)], axis=0)
    canvas = tuple((canvas + -canvas % 2 ** len(_WIDTHS)).tolist())
    greys = [stats.zscore(np.float32(image), axis=None)[None] for image in images]

    def padded(grey: np.ndarray) -> np.ndarray:
        return np.moveaxis(pad_to(np.nan_to_num(grey), canvas, 0), 0, -1)

    weights: Any = initial_weights(ndim, 1, len(values), random)
    state, augment, steps, start = _OPTIMISER.init(weights), icpc.Augmentation(), 0, time.perf_counter()
    while (done := (time.perf_counter() - start) / (end - start)) < 1 and start < end:
        index = int(random.integers(len(images)))
        grey, classes = augment(greys[index], np.searchsorted(values, labels[index]), (1,) * ndim, _VARIATION, random)
        rate = _RATE * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        weights, state = learn(jax.block_until_ready(weights), state, rate, padded(grey), pad_to(classes, canvas, -1))
        # The schedule starts once the step is compiled.
        steps, start = steps + 1, start if steps else time.perf_counter()
    logits = (jax.jit(unet)(weights, padded(stats.zscore(np.float32(image), axis=None)[None])) for image in tests)
    found = (values[np.asarray(one).argmax(axis=-1)] for one in logits)
    return steps, [one[*map(slice, image.shape)] for one, image in zip(found, tests, strict=True)]


def run_icpc(images: Images, labels: Images, tests: Images, effort: float) -> tuple[float, list[np.ndarray]]:
    fit = timed(functools.partial(icpc.fit, images, labels, icpc.default(effort=effort), key=jax.random.key(0)), 0)
    canvas = np.max([image.shape for image in tests], axis=0)
    return fit.best, [np.asarray(icpc.predict(fit.result, image, canvas=canvas).labels) for image in tests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--effort", type=float, nargs="+", default=[1.0])
    parser.add_argument("--seconds", type=float, help="after the first effort, also one that takes about this long")
    arguments = parser.parse_args()
    training, (tests, truth) = read_pairs(arguments.data / "train"), read_pairs(arguments.data / "test")
    rows: list[dict[str, Any]] = []

    def compare(effort: float) -> float:
        (seconds, found), _ = in_fresh_process(run_icpc, *training, tests, effort)
        rows.append({"": f"ICPC, effort {effort:.3g}", "training, s": seconds} | overlaps(found, truth))
        (steps, found), _ = in_fresh_process(run_unet, *training, tests, seconds)
        rows.append({"": f"U-Net, {steps:,} steps", "training, s": seconds} | overlaps(found, truth))
        return seconds

    seconds, *_ = map(compare, arguments.effort)
    if arguments.seconds:
        compare(arguments.effort[0] * arguments.seconds / seconds)
    print_table(rows)


if __name__ == "__main__":
    main()
