"""The user's training images: checked, summarised, and read again whenever they are needed."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from mrfjax.core.grid import Shape
from mrfjax.core.label_maps import whole_labels
from mrfjax.core.settings import as_spacing
from mrfjax.icpc.grey import RGB, as_array, as_colour, channels_first
from mrfjax.icpc.grey_range import GreyRange
from mrfjax.icpc.model import Spacing

MAX_CLASSES = 1024  # More values than this are no classes, but a grey image or numbered objects.
_BRIGHTEST = 1e30  # The model holds a typical grey value in float32.

# To find the classes that are one region:
_THUMBNAIL = 48  # Labels are shrunk to this side. A class that falls apart there would on a coarse grid too.
_LEAST_REGION = 16  # In the thumbnail's pixels. A coarse stage could give a smaller class a larger false region.
_ISLAND_SHARE = 0.02  # This much of a class may lie apart from it, as specks do in manual labels.
_ENOUGH_IMAGES = 5  # Fewer could each show one object by chance.


class Example(NamedTuple):
    image: np.ndarray
    """With its channels first."""
    labels: np.ndarray
    labelled: np.ndarray
    """Where there is a label, and the image is finite."""


class Summary(NamedTuple):
    """What is remembered of an example. Statistics are for each channel."""

    shape: Shape
    num_labelled: int
    num_contacts: int
    """The pairs of neighbours that have different labels."""
    median: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    grey_range: GreyRange
    class_means: dict[int, np.ndarray]
    class_sizes: dict[int, int]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Pairs of an image and its labels. Only one is held at a time, so sequences may load them on demand."""

    images: Sequence[ArrayLike]
    labels: Sequence[ArrayLike]
    channel_axis: int | None
    unlabelled: int | None
    spacing: Any = None
    """As it was given: one for all examples, or one for each."""
    colour: bool = False
    """Whether they are pictures, of which grey ones count as three equal channels."""

    @classmethod
    def of(
        cls,
        images: Iterable[Any],
        labels: Iterable[Any],
        channel_axis: int | None = None,
        unlabelled: int | None = None,
        spacing: Any = None,
        colour: bool = False,
    ) -> "Dataset":
        if getattr(labels, "ndim", None) == 2:
            raise ValueError("got one 2-D label map; expected a sequence, as in fit([image], [labels])")
        first, second = (_indexable(items) for items in (images, labels))
        if not len(first) or len(first) != len(second):
            raise ValueError(
                f"got {len(first)} images and {len(second)} label maps; expected as many of each, and at least one"
            )
        dataset = cls(first, second, channel_axis, unlabelled, spacing)
        if channel_axis is None:
            return dataset
        loaded = (dataset[index].image for index in range(len(first)))
        counts, greys = zip(*((len(image), (image == image[:1]).all()) for image in loaded), strict=True)
        return dataclasses.replace(dataset, colour=max(counts) == RGB and (colour or any(greys)))

    def __getitem__(self, index: int) -> Example:
        given, truth = self.images[index], np.asarray(as_array(self.labels[index], f"label map {index}"))
        is_grey = self.channel_axis in range(-truth.ndim - 1, truth.ndim + 1) and np.shape(given) == truth.shape
        image = channels_first(given, None if is_grey else self.channel_axis, f"image {index}")
        image = np.asarray(as_colour(image) if self.colour else image)
        if truth.shape != image.shape[1:]:
            raise ValueError(f"image {index} has shape {image.shape[1:]}, but its label map has {truth.shape}")
        try:
            whole = whole_labels(truth).astype(np.int32)
        except ValueError as error:
            raise ValueError(f"label map {index}: {error}") from None
        return Example(image, whole, np.isfinite(image).all(axis=0) & (whole != self.unlabelled))

    @functools.cached_property
    def summaries(self) -> dict[int, Summary]:
        """Of the examples that have a labelled pixel, by index. Every example is checked on the way."""
        summaries = {}
        for index in range(len(self.images)):
            example = self[index]
            form = f"{example.labels.ndim}-D" + f" with {len(example.image)} channels" * (self.channel_axis is not None)
            if index == 0:
                first = form
            if form != first:
                raise ValueError(f"image {index} is {form}, but image 0 is {first}")
            if example.labelled.any():
                summaries[index] = _summarise(example, index)
        if not summaries:
            raise ValueError("every training pixel is unlabelled, NaN or infinite; expected some to learn from")
        return summaries

    def connected(self) -> tuple[int, ...]:
        """The classes, bar the commonest, that are one region in all fully labelled examples, and in enough."""
        from scipy import ndimage

        values = self.label_values
        seen, whole, pixels = np.zeros((3, len(values)), int)
        for index, summary in self.summaries.items():
            _, labels, labelled = self[index]
            along = np.ix_(*(np.arange(_THUMBNAIL) * size // _THUMBNAIL for size in labels.shape))
            for value in summary.class_means if (labels != self.unlabelled).all() else ():
                regions, _ = ndimage.label(labelled[along] & (labels[along] == value), np.ones((3,) * labels.ndim))
                sizes, own = np.bincount(regions[regions > 0], minlength=1), values == value
                seen += own
                whole += own & (sizes.sum() >= _LEAST_REGION) & (sizes.max() > (1 - _ISLAND_SHARE) * sizes.sum())
                pixels += own * sizes.sum()
        found = np.flatnonzero((whole == seen) & (seen >= _ENOUGH_IMAGES))
        return tuple(found[found != pixels.argmax()].tolist())

    @functools.cached_property
    def spacings(self) -> list[Spacing]:
        ndim = len(next(iter(self.summaries.values())).shape)
        given: Any = (1.0,) * ndim if self.spacing is None else self.spacing
        if not np.iterable(given) or not any(isinstance(item, Sized) for item in given):
            given = [given] * len(self.images)
        if len(given) != len(self.images):
            raise ValueError(f"got {len(given)} spacings for {len(self.images)} images; expected one, or one each")
        return [as_spacing(item, ndim) for item in given]

    @property
    def num_labelled(self) -> int:
        return sum(summary.num_labelled for summary in self.summaries.values())

    @property
    def label_values(self) -> np.ndarray:
        """The labels that occur, in ascending order."""
        values = sorted({value for summary in self.summaries.values() for value in summary.class_means})
        if len(values) > MAX_CLASSES:
            raise ValueError(f"the label maps hold {len(values):,} different values; expected at most {MAX_CLASSES:,}")
        return np.array(values, np.int32)

    def grey_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """A typical grey value, and a power of two near the spread. Whole numbers stay exact in these terms."""
        origin = np.quantile([one.median for one in self.summaries.values()], 0.5, axis=0, method="lower")
        spread = np.mean([one.spread + np.abs(one.mean - origin) / 2 for one in self.summaries.values()], axis=0)
        return origin, 2.0 ** np.rint(np.log2(np.where(spread > 1 / _BRIGHTEST, spread, 1)))

    def variation(self, *, normalised: bool) -> float:
        """How much a class's mean differs between images, in units of the spread of an image's grey values."""
        typical = np.mean([summary.spread for summary in self.summaries.values()], axis=0)
        means: dict[int, list[np.ndarray]] = {}
        for summary in self.summaries.values():
            origin, unit = (summary.mean, summary.spread) if normalised else (0, typical)
            for value, mean in summary.class_means.items():
                means.setdefault(value, []).append((mean - origin) / np.where(unit > 0, unit, math.inf))
        return float(np.sqrt(np.mean([np.var(seen, axis=0) for seen in means.values()])))


def _indexable(items: Any) -> Sequence[Any]:
    return items if hasattr(items, "__getitem__") and hasattr(items, "__len__") else list(items)


def _summarise(example: Example, index: int) -> Summary:
    image, labels, labelled = example
    finite = image[:, np.isfinite(image).all(axis=0)].astype(np.float64)
    if (largest := np.abs(finite).max()) > _BRIGHTEST:
        raise ValueError(f"image {index} holds a grey value of size {largest:.3g}; expected at most 1e30")
    values, counts = np.unique(labels[labelled], return_counts=True)
    classes = np.searchsorted(values, labels[labelled])
    means = np.stack([np.bincount(classes, channel[labelled].astype(np.float64)) / counts for channel in image], 1)

    def contacts(axis: int) -> int:
        known, along = labelled.swapaxes(0, axis), labels.swapaxes(0, axis)
        return int(np.count_nonzero(known[1:] & known[:-1] & (along[1:] != along[:-1])))

    return Summary(
        shape=labels.shape,
        num_labelled=len(classes),
        num_contacts=sum(map(contacts, range(labels.ndim))),
        median=np.quantile(finite, 0.5, axis=1, method="lower"),
        mean=finite.mean(axis=1),
        spread=finite.std(axis=1),
        grey_range=GreyRange.of(finite, image.dtype),
        class_means=dict(zip(values.tolist(), means, strict=True)),
        class_sizes=dict(zip(values.tolist(), counts.tolist(), strict=True)),
    )
