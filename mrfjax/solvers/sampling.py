"""Random labellings, drawn fast and as often as wanted.

Each site and each sample has a tag of two random words from the PRNG key. The draw for a site in a sample is
a hash of the two tags: ten vector instructions, where `jax.random` takes over a hundred. A sample can be
drawn again from its tag, so nothing needs to keep it.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from mrfjax.core.grid import Shape
from mrfjax.core.hashing import mix
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import UNROLLED_LABELS, label_dtype

RESOLUTION = 2**30
"""Uniform draws are integers below this."""


def tags(key: Array, *shapes: Shape) -> list[UInt32[Array, "2 *shape"]]:
    """Tags in each shape. They come from one draw, because each draw is a dozen kernels to compile."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    parts = jnp.split(unfused(lambda: jax.random.bits(key, (2, ends[-1]), jnp.uint32)), ends[:-1], axis=1)
    return [part.reshape(2, *shape) for part, shape in zip(parts, shapes, strict=True)]


def uniforms(sites: UInt32[Array, "2 *grid"], samples: UInt32[Array, "2 S"]) -> Int[Array, "*grid S"]:
    """An independent uniform integer below `RESOLUTION` for each site in each sample."""
    samples = samples.reshape(2, *[1] * (sites.ndim - 1), -1)
    sites = sites[..., None]
    word = (sites[0] ^ samples[0]) * np.uint32(0x7FEB352D)
    return (mix((word ^ (word >> 16)) + (sites[1] ^ samples[1])) >> 2).astype(jnp.int32)


def thresholds(probabilities: Float[Array, "K *grid"]) -> Int[Array, "K-1 *grid"]:
    """Where each label's share of the uniform draws ends. A probability of zero gets exactly none."""
    shares = jnp.round(probabilities * RESOLUTION).astype(jnp.int32)
    likeliest = jax.nn.one_hot(shares.argmax(0), len(shares), axis=0, dtype=jnp.int32)
    shares += likeliest * (RESOLUTION - shares.sum(0, keepdims=True, dtype=jnp.int32))
    return jnp.cumsum(shares, axis=0, dtype=jnp.int32)[:-1]


def draw(
    limits: Int[Array, "K-1 *grid"], sites: UInt32[Array, "2 *grid"], samples: UInt32[Array, "2 S"]
) -> Int[Array, "*grid S"]:
    """A label for each site in each sample, from the distribution with these `thresholds`."""
    uniform = uniforms(sites, samples)
    labels = sum((uniform >= limit[..., None] for limit in limits), jnp.zeros_like(uniform))
    return labels.astype(label_dtype(len(limits) + 1))


def field(key: Array, shape: Shape) -> Float[Array, "*shape"]:
    """Independent uniform draws from [0, 1), with a tag for each line of the grid and each place along it."""
    draws = uniforms(*tags(key, shape[:-1], shape[-1:]))
    return (draws >> 6).astype(jnp.float32) * (64 / RESOLUTION)


def in_proportion(odds: Float[Array, "K *grid"], uniform: Float[Array, "*grid"]) -> Int[Array, "*grid"]:
    """Labels in proportion to `odds`, by inverting their running sum. Odds of zero never win."""
    ends = list(itertools.accumulate(odds)) if len(odds) <= UNROLLED_LABELS else jnp.cumsum(odds, axis=0)
    target = (1 - uniform) * ends[-1]
    passed = sum(end < target for end in ends) if isinstance(ends, list) else jnp.sum(ends < target[None], 0)
    return jnp.asarray(passed).astype(label_dtype(len(odds)))
