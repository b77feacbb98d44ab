"""What `segment` returns."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from mrfjax.core.loop import Status
from mrfjax.core.summary import summary
from mrfjax.segmentation.em.result import Estimate
from mrfjax.segmentation.foreground import Foreground
from mrfjax.segmentation.units import Units
from mrfjax.solvers.solve import Solution


@dataclasses.dataclass(frozen=True, eq=False)
class Segmentation:
    """Labels, and the model behind them, as NumPy values in the image's own units.

    Whole-image results other than the labels are made when first read. Where the image has a channel axis,
    `means`, `sigma`, `noise` and `surround` have a last axis of channels.
    """

    labels: np.ndarray
    """uint8: 0 outside the mask, and 1..K by ascending mean, or as an atlas or seeds number the classes."""
    _image: np.ndarray = dataclasses.field(repr=False)
    _channel_axis: int | None = dataclasses.field(repr=False)
    _spacing: np.ndarray = dataclasses.field(repr=False)
    _foreground: Foreground = dataclasses.field(repr=False)
    _units: Units = dataclasses.field(repr=False)
    _fit: Estimate = dataclasses.field(repr=False)
    _solution: Solution | None = dataclasses.field(repr=False)

    def __repr__(self) -> str:
        return summary(self, "status", "num_steps", "means", "counts", "labels")

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """`(*grid, K)`: the mean-field posterior, whichever solver made the labels; 0 outside the mask."""
        return self._foreground.window.uncrop(self._in_box(self._fit.probabilities))

    @functools.cached_property
    def fractions(self) -> np.ndarray:
        """`(*grid, K)`: how much of each site each class fills; 0 outside the mask."""
        return self._foreground.window.uncrop(self._unmixed[0])

    @functools.cached_property
    def outliers(self) -> np.ndarray:
        """Where no class explains the image. Such sites have the nearest class, but moved none of the model."""
        return self._foreground.window.uncrop(self._unmixed[1])

    @functools.cached_property
    def _unmixed(self) -> list[np.ndarray]:
        return [self._in_box(array) for array in self._fit.unmixed()]

    def _in_box(self, array: jax.Array) -> np.ndarray:
        return np.asarray(array.block_until_ready())[self._foreground.window.core]

    @functools.cached_property
    def corrected(self) -> np.ndarray:
        """The image without its bias field, and as it was outside the mask."""
        values = self._units.original(self._in_box(self._fit.corrected)[self._foreground.mask])
        image = self._image.astype(np.result_type(self._image.dtype, np.float32))
        image[self.labels > 0] = values
        return image[..., 0] if self._channel_axis is None else np.moveaxis(image, -1, self._channel_axis)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The sites in each class."""
        return np.array([np.count_nonzero(self.labels == 1 + index) for index in range(len(self.means))])

    @property
    def volumes(self) -> np.ndarray:
        """Each class's sites times their size: mm³ for a volume whose spacing is in millimetres."""
        return self.counts * self._spacing.prod()

    @functools.cached_property
    def fraction_volumes(self) -> np.ndarray:
        """Each class's volume from its fractions, in the units of `volumes`. It is the better estimate."""
        fractions = np.moveaxis(self._unmixed[0], -1, 0)
        return np.array([each.sum(dtype=np.float64) for each in fractions]) * self._spacing.prod()

    @property
    def num_outliers(self) -> int:
        return int(np.count_nonzero(self._unmixed[1]))

    @property
    def means(self) -> np.ndarray:
        return self._per_channel(self._units.original(self._fit.means))

    @property
    def covariances(self) -> np.ndarray:
        """`(K, C, C)`, in the filtered image if `partial_volume`."""
        return self._units.step**2 * np.asarray(self._fit.covariances, np.float64)

    @property
    def sigma(self) -> np.ndarray:
        """Each class's standard deviation."""
        variances = np.asarray(self._fit.covariances, np.float64).diagonal(axis1=1, axis2=2)
        return self._per_channel(self._units.step * np.sqrt(variances))

    @property
    def noise(self) -> np.ndarray:
        """The standard deviation of the image's white noise."""
        return self._per_channel(self._units.step * np.asarray(self._fit.noise, np.float64))

    @property
    def weight(self) -> float:
        """The cost of an edge between two classes, along the finest axis."""
        return float(self._fit.weight)

    @property
    def partial_volume(self) -> bool:
        """Whether borders were taken to be gradual, and the labels come from a filtered image."""
        return bool(self._fit.partial_volume)

    @property
    def surround(self) -> np.ndarray | None:
        """The value of the padding that was left outside, if one was found."""
        found = self._foreground.surround
        return None if found is None else self._per_channel(found.astype(np.float64))

    @property
    def num_not_finite(self) -> int:
        """How many NaN or infinite sites were left outside."""
        return self._foreground.num_not_finite

    @functools.cached_property
    def energy(self) -> float:
        """The labels' energy under the fitted model."""
        return float(self._fit.mrf(self._fit.labels) if self._solution is None else self._solution.energy)

    @property
    def status(self) -> Status:
        """Why the solver stopped, or EM if no solver was named."""
        return Status(int((self._solution or self._fit).status))

    @property
    def num_steps(self) -> int:
        return int((self._solution or self._fit).num_steps)

    def parameters(self) -> dict[str, Any]:
        """The fitted model and the class sizes, ready for `json.dump`."""
        names = ["means", "sigma", "covariances", "weight", "noise", "partial_volume", "counts", "volumes"]
        names += ["fraction_volumes", "num_outliers", "surround", "num_not_finite", "num_steps"]
        found = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return found | {"class_costs": self._fit.class_costs.tolist(), "status": self.status.name.lower()}

    def _per_channel(self, values: np.ndarray) -> np.ndarray:
        return values if self._channel_axis is not None else values[..., 0][()]
