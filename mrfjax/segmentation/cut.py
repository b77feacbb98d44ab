"""`cut`: a segmentation from strokes, as the minimum of a Potts energy with contrast weights.

Boykov and Jolly's (2001) unary costs know only colour, so where labels look alike their cheapest cut hugs the strokes.
Ours add where each label lies, by geodesic distance (Price, Morse and Cohen, 2010) and by the strokes' watershed.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from scipy import ndimage

from mrfjax.core.settings import as_spacing, require_range
from mrfjax.core.summary import summary
from mrfjax.energies.mrf import MRF
from mrfjax.energies.pairwise import Potts, contrast_weights
from mrfjax.segmentation import checks
from mrfjax.segmentation.appearance import Histograms
from mrfjax.segmentation.colours import standard_colours
from mrfjax.segmentation.foreground import Window
from mrfjax.solvers.graph_cut.graph_cut import GraphCut
from mrfjax.solvers.solve import solve

# The weights of the energy's terms, chosen together on training radiographs, nuclei and hippocampi.
_BASIN, _DISTANCE, _SIZE, _COLOUR, _BORDER = 3.0, 1.0, 0.4, 8.0, 6.0
# Colour always counts this much. The rest of its weight falls with this power of how well it tells the strokes apart.
_LEAST_COLOUR, _TRUST_POWER = 0.5, 8
# Two clicks always differ. Each label is charged with this many more seeds whose colour tells nothing.
_DOUBT = 0.5
# The share of a border's cost that the sharpest edge does not remove.
_PLAIN_BORDER = 0.4
# A change of colour, in the strokes' standard deviations, from one site to the next on a moderate edge.
_STEEP = 0.5
# A flat region is this slow to cross, where one with a typical gradient has slowness 1.
_LEAST_SLOWNESS = 0.01
# In the finest spacing: how far a basin's border is doubted, and how much more colours are smoothed to find edges.
_BASIN_BLUR, _EDGE_BLUR = 4.0, 0.6
# Colours are smoothed by as little as the first, which keeps a line of one site, and never by more than the second.
_LEAST_BLUR, _GREATEST_BLUR = 0.35, 4.0
# Smoothing leaves this much noise, in standard deviations of the strokes' colours.
_NOISE_LEFT = 0.2
# Each label counts alike towards that spread, however long its strokes are, and so do the sites without one.
_EXAMPLES_PER_LABEL = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Cut:
    """What `cut` found.

    Attributes:
        labels: At each site, one of the seeds' values; 0 where the image is NaN or infinite and has no seed.
        trust: From 0 to 1, how far colour was trusted. Near 1, objects without a stroke were sought too.
    """

    labels: np.ndarray
    trust: float

    def __repr__(self) -> str:
        return summary(self, "trust", "labels")


def cut(
    image: ArrayLike,
    seeds: ArrayLike,
    spacing: Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    smoothness: float = 1.0,
    appearance: float = 1.0,
) -> Cut:
    """Label an image from a few strokes on each object and on the background. This runs on the host.

    Args:
        image: Real values on a grid of any number of axes.
        seeds: Labels from 1 up that sites must take, and 0 elsewhere. The background needs a label too.
        spacing: The distance between neighbours along each axis.
        channel_axis: The axis of `image` that holds colours or modalities.
        smoothness: Multiplies the cost of a border.
        appearance: Multiplies the weight of colour. With 0, only objects that have a stroke are found.

    Raises:
        ValueError: The seeds do not fit the image or hold fewer than two labels, or a setting is out of range.
    """
    check_settings(smoothness, appearance)
    image = checks.channels_last(image, channel_axis)
    shape = image.shape[:-1]
    values, markers = _numbered(checks.on_grid("the seed map", seeds, shape))
    checks.check_size(shape, len(values) - 1, image.shape[-1])
    window = Window.around(np.ones(shape, bool))
    lengths = np.array(as_spacing((1,) * len(shape) if spacing is None else spacing, len(shape)))[window.axes]
    image, markers, lengths = window.crop(image), window.crop(markers), lengths / lengths.min()

    finite = np.isfinite(image).all(axis=-1)
    if not finite.any():
        raise ValueError("the image has no finite values")
    if not finite.all():
        image = image[tuple(ndimage.distance_transform_edt(~finite, lengths, False, True))]
    colours = _smooth_colours(image, markers, lengths)
    unary, trust = _unary_costs(colours, markers, lengths, appearance)
    unary[(markers[..., None] > 0) & (markers[..., None] != np.arange(1, len(values)))] = np.inf

    inside = finite | (markers > 0)
    found = _minimise(*map(window.pad, (unary, colours, inside)), lengths, smoothness)
    return Cut(window.uncrop(values[(np.asarray(found)[window.core] + 1) * inside]), trust)


def check_settings(smoothness: float, appearance: float) -> None:
    """Raise a `ValueError` for a setting of `cut` that no image could use."""
    require_range("smoothness", smoothness, "[0, inf)")
    require_range("appearance", appearance, "[0, inf)")


def _numbered(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """0 and the seeds' labels, and each site's place among those."""
    labels = np.unique(seeds[seeds != 0])
    if wrong := [label for label in labels.tolist() if not (0 < label < 2**31 and label == int(label))]:
        raise ValueError(f"seeds must be whole labels from 1 up, or 0 for none, but one is {wrong[0]}")
    if not 2 <= len(labels) <= checks.MAX_CLASSES:
        raise ValueError(
            f"the seeds need from 2 to {checks.MAX_CLASSES} labels, but have {len(labels):,}; "
            "0 is no seed, so give the background a label and strokes of its own"
        )
    values = np.array([0, *labels], np.min_scalar_type(int(labels[-1])))
    return values, np.searchsorted(values, seeds)


def _smooth_colours(image: np.ndarray, markers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The image in units of the strokes' spread, and smoothed as much as its noise demands."""
    sites = filter(len, (np.flatnonzero(markers == label) for label in range(markers.max() + 1)))
    examples = np.concatenate([own[np.linspace(0, len(own) - 1, _EXAMPLES_PER_LABEL).astype(int)] for own in sites])
    colours = standard_colours(image, examples)
    # The median size of a second difference of white noise is 1.65 of its standard deviations.
    bends = np.abs(ndimage.correlate1d(colours, [1, -2, 1], lengths.argmin()))
    noise = np.linalg.norm(np.median(bends.reshape(markers.size, -1), axis=0)) / 1.65
    blur = _LEAST_BLUR
    while True:
        smooth = ndimage.gaussian_filter(colours, (*blur / lengths, 0))
        averaged = np.maximum(2 * math.sqrt(math.pi) * blur / lengths, 1).prod()
        sample = smooth.reshape(markers.size, -1)[examples]
        spread = np.linalg.norm(sample.std(axis=0))
        if noise <= _NOISE_LEFT * spread * math.sqrt(averaged) or blur >= _GREATEST_BLUR:
            return (smooth - sample.mean(axis=0)) / (spread or 1)
        blur = min(blur * math.sqrt(2), _GREATEST_BLUR)


def _unary_costs(
    colours: np.ndarray, markers: np.ndarray, lengths: np.ndarray, appearance: float
) -> tuple[np.ndarray, float]:
    """`(*grid, K)` costs by colour and by place, and the trust in colour."""
    from mrfjax.segmentation.geodesic import geodesic_distances
    from mrfjax.segmentation.watershed import watershed

    labels = np.arange(1, markers.max() + 1)
    strokes = markers[..., None] == labels
    soft = ndimage.gaussian_filter(colours, (*_EDGE_BLUR / lengths, 0))
    slopes = [np.gradient(soft, step, axis=axis) for axis, step in enumerate(lengths.tolist())]
    squares = np.square(slopes).sum(axis=(0, -1))
    steepness = squares / (squares.mean() or 1)
    basins = (watershed(steepness, markers)[..., None] == labels).astype(np.float32)
    # As a logarithm, distance decides near strokes and says little about an object that has none.
    distances = np.log(geodesic_distances(strokes, steepness + _LEAST_SLOWNESS, lengths) + 10 * _LEAST_SLOWNESS)

    histograms = Histograms.of(colours)
    looks = histograms.posteriors(markers, len(labels))
    hits = [looks[..., k][strokes[..., k]] for k in range(len(labels))]
    trust = min(float(own.sum() + _DOUBT / 2) / (len(own) + _DOUBT) for own in hits) ** _TRUST_POWER

    # As in GrabCut, colours are learnt again from a first guess, because strokes keep clear of the objects' rims.
    guess = (2 * _DISTANCE * distances - basins - appearance * trust * _COLOUR / 2 * looks).argmin(axis=-1) + 1
    guess = np.where(markers > 0, markers, guess)
    costs = _DISTANCE * distances - _BASIN * ndimage.gaussian_filter(basins, (*_BASIN_BLUR / lengths, 0))
    evidence = _LEAST_COLOUR * looks + trust * _COLOUR * histograms.posteriors(guess, len(labels))
    if len(labels) > 2:
        # On an edge, two colours mix and can pass for a third label's. There the flatter neighbours speak for a site.
        nearby = functools.partial(ndimage.gaussian_filter, sigma=(*1 / lengths, 0))
        flatness = (1 + squares[..., None] / _STEEP**2) ** -2
        evidence = nearby(flatness * evidence) / nearby(flatness)
    costs -= appearance * evidence
    # Blurring basins and charging for borders both wear small labels away. This gives it back.
    costs += _SIZE * np.log(np.bincount(guess.ravel())[1:]).astype(np.float32)
    return costs, trust


@jax.jit
def _minimise(unary: Array, colours: Array, inside: Array, lengths: Array, smoothness: float) -> Array:
    weight = smoothness * _BORDER / inside.ndim
    contrasts = contrast_weights(jnp.where(inside[..., None], colours, jnp.nan), channel_axis=-1)
    weights = tuple(weight * (_PLAIN_BORDER + (1 - _PLAIN_BORDER) * contrast) for contrast in contrasts)
    return solve(MRF(unary, Potts(weights, spacing=lengths), mask=inside), GraphCut()).labels
