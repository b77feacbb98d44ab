"""The grey values that a model was trained on, and whether a new image is on that scale."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from mrfjax.icpc.grey import finite, library
from mrfjax.icpc.parts import Fitted, Part, single

_WHITES = {"uint8": 255.0, "uint16": 65535.0}
_MOST_VALUES = 1 << 20  # A sample of so many tells the scale of any image.

# An image is on another scale if any of these holds. They spare brighter objects, hot pixels and empty tiles.
_SPANS_BEYOND, _SHARE_BEYOND = 2, 0.01  # So many of its pixels lie so far outside the range.
_DARKER = 4  # Its brightest pixel is this many times below a faint one, or its type's white below the range's top.

_DIMMER = 2  # Converted, an image must come this near the dimmest training image, or it may be a 12-bit one.
_WHOLE = 1e-3  # How near to whole numbers a converted image comes if it was made from an 8-bit one.
_UNITS_IN_RANGE = 4  # For a model that knows only a typical value and a spread.


class GreyRange(Part):
    """For each channel: the extremes, and the least over the images of a faint size and of the greatest."""

    low: Float[Fitted, " channels"] = eqx.field(converter=single)
    high: Float[Fitted, " channels"] = eqx.field(converter=single)
    faint: Float[Fitted, " channels"] = eqx.field(converter=single)
    peak: Float[Fitted, " channels"] = eqx.field(converter=single)
    white: Float[Fitted, ""] = eqx.field(converter=single)
    """255 for 8 bits, 65,535 for 16, 1 for fractions, and 0 for any other scale."""

    @classmethod
    def of(cls, values: Float[np.ndarray, "channels pixels"], dtype: np.dtype) -> "GreyRange":
        """Of one image's finite pixels."""
        faint = [np.quantile(sizes[sizes > 0], 0.25) if sizes.any() else 0 for sizes in abs(values)]
        return cls(values.min(1), values.max(1), np.array(faint), abs(values).max(1), _white(values, dtype))

    @classmethod
    def around(cls, origin: Fitted, unit: Fitted) -> "GreyRange":
        """A cautious guess, for a model that was saved without its range."""
        origin, unit = np.asarray(origin), np.asarray(unit)
        fits_8_bits = (np.isin(origin, range(256)) & (unit > 1) & (unit <= 256)).all()
        reach = _UNITS_IN_RANGE * unit
        return cls(
            origin - reach, origin + reach, 0 * unit, abs(origin) + unit, np.where(fits_8_bits, _WHITES["uint8"], 0)
        )

    def __or__(self, other: "GreyRange") -> "GreyRange":
        low, faint, peak = (np.minimum(getattr(self, name), getattr(other, name)) for name in ("low", "faint", "peak"))
        white = np.where(np.equal(self.white, other.white), np.asarray(self.white), 0)
        return GreyRange(low, np.maximum(self.high, other.high), faint, peak, white)

    def gain(self, image: Float[Array | np.ndarray, "channels *grid"]) -> Any:
        """The factor that brings an image to this scale. If there is none: a ValueError, or NaN under `jit`."""
        xp, axes = library((self, image)), tuple(range(1, image.ndim))
        step = math.ceil((image.size / _MOST_VALUES) ** (1 / len(axes))) if xp is np else 1
        values = finite(image[:, *[slice(None, None, step)] * len(axes)], xp)
        low, high, faint, peak = xp.asarray([self.low, self.high, self.faint, self.peak], float).reshape(
            4, -1, *(1,) * len(axes)
        )
        own_peak, own_white = xp.nan_to_num(abs(values)).max(axes, keepdims=True), _white(values, image.dtype)
        white, margin = xp.asarray(self.white, float), xp.where(high > low, _SPANS_BEYOND * (high - low), np.inf)

        def suits(gain: Any) -> Any:
            beyond = ((gain * values < low - margin) | (gain * values > high + margin)).mean(axes) > _SHARE_BEYOND
            dark = (gain * own_peak < faint / _DARKER) | ((own_white > 0) & (gain * own_white < high / _DARKER))
            return ~beyond.any() & ~(dark & (own_peak > 0)).any()

        gain = xp.where((white > 0) & (own_white > 0), white / xp.maximum(own_white, 1), 1)
        whole = ~(abs(gain * values - xp.rint(gain * values)) > _WHOLE).any()
        exact = (white == _WHITES["uint8"]) & (own_white > 0) & whole
        plausible = suits(gain) & (gain * own_peak.max() >= peak.max() / _DIMMER)
        # A few bright objects on black suit any range. Only a model that guesses its range takes them as they are.
        rescaled = (gain <= 1) & (exact | (plausible & faint.any()))
        found = xp.where(suits(1) & ~rescaled, 1, xp.where(exact | plausible, gain, np.nan))
        if xp is np and np.isnan(found):
            raise ValueError(
                f"the image's grey values run from {np.nanmin(values):g} to {np.nanmax(values):g}, but the model was "
                f"trained on {low.min():g} to {high.max():g}; give the gain that brings it to that scale, or 1 if it "
                "is on it already"
            )
        return found


def _white(values: Any, dtype: np.dtype) -> Any:
    fractions = dtype.kind not in "iu" and ~((values < 0) | (values > 1)).any()
    return _WHITES.get(dtype.name, 1.0 * fractions)
