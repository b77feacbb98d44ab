"""Cheap random words, for draws that must be made again from a site's place or tag."""

import numpy as np
from jaxtyping import Array, UInt32


def mix(word: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Scramble each word. The high bits come out best."""
    word *= np.uint32(0x846CA68B)
    return (word ^ (word >> 15)) * np.uint32(0x9E3779B1)
