"""Finding white matter, which is the largest even, bright region deep in a head. Everything here is coarse."""

import dataclasses

import numpy as np
from scipy import ndimage

from mrfjax.segmentation.brain import gain
from mrfjax.segmentation.brain.coarse import STEP, blur

# Tissue is brighter than this share of the head's usual level, even far from a surface coil. Air is darker.
_LEAST_TISSUE = 0.2
# As a logarithm: white matter stands at least this far above the mean of the tissue around it.
_RIDGE = 0.03
# The evenest bright tissue, in mm³ and as a share of it, is mostly white matter. An adult has about twice as much.
_EVEN_VOLUME, _MOST_EVEN = 250e3, 0.4
# Depth is the share of tissue in a Gaussian of this many mm. Of its greatest value, the centrum has the first share
# and the pons the second, and the scalp less.
_DEPTH, _CENTRUM, _PONS = 20.0, 0.85, 0.75
# A hemisphere or the pons can be cut off from the rest. It still has this many mm³, unlike the marrow of the
# clivus, and lies within this many mm of the middle, unlike the tongue or the nape.
_LEAST_PIECE, _FARTHEST_PIECE = 3e3, 70.0
# In mm from its middle. No white matter lies farther, but for the spinal cord.
_RADIUS = 100.0
# In units of white matter's level: the least value of brain tissue, of white matter and of white matter without any
# cortex in it, and the greatest value that an error in the gain can give it.
_LEAST_BRAIN, _LEAST_WHITE, _PURE, _MOST_WHITE = 0.3, 0.89, 0.92, 1.3
# A level is lifted by all but leaving out what lies below this share of it. Far from the core, that weight decides.
_PUREST, _ANCHOR_WEIGHT = 0.96, 0.015
# Darker tissue has this weight in the gain. Alone in a shadow it still pulls the gain down, and so growth goes on.
_DARKER_WEIGHT = 0.08
# A Gaussian of this many mm holds this share of the core at the far side of the cortex.
_CORTEX_SIGMA, _CORTEX_SHARE = 4.0, 0.03
# The cortex's value is this quantile of a brain's values, and the fluid's that of its inner half.
_GREY_QUANTILE, _FLUID_QUANTILE = 0.25, 0.003
# Each round of growth reaches some centimetres farther.
_ROUNDS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class WhiteMatter:
    core: np.ndarray
    """Voxels that are surely white matter."""
    level: np.ndarray
    """The value that white matter would have at each voxel."""
    grey: float
    """The cortex's value, as a share of that."""
    fluid: float
    """The same for the fluid in the ventricles."""

    def between(self, share: float) -> float:
        """The value that lies this share of the way from fluid to cortex."""
        return self.fluid + share * (self.grey - self.fluid)

    @staticmethod
    def in_head(signal: np.ndarray) -> "WhiteMatter":
        """Grown from the evenest part. It errs on the side of too little, as a leak would take the whole scalp."""
        logs = gain.logarithm(_found(signal))
        smooth = np.exp(logs)
        tissue = _found(smooth > _LEAST_TISSUE * _usual_level(signal))
        depth = blur(tissue, _DEPTH)
        core = _even(logs, tissue)
        core = _central(core, depth, depth >= _CENTRUM * depth[core].max())
        level = gain.fit_level(logs, core)
        for _ in range(_ROUNDS):
            level = gain.fit_level(logs, _weights(smooth / level, core))
            near = blur(core, _CORTEX_SIGMA) > _CORTEX_SHARE
            core = _central(_core(smooth / level, near), depth, core)
        return WhiteMatter._measured(core, level, signal / level, near)

    def in_brain(self, signal: np.ndarray, brain: np.ndarray) -> "WhiteMatter":
        """Found again with the gain of a whole brain, whose outer parts the first core may not have reached."""
        logs, level = gain.logarithm(signal), self.level
        smooth = np.exp(logs)
        for _ in range(_ROUNDS):
            level = gain.fit_level(logs, _weights(smooth / level, brain))
        core = _found(_core(smooth / level, brain) & brain)
        anchor = np.float32(_ANCHOR_WEIGHT) * (brain & (smooth > _LEAST_BRAIN * level))
        # That level sinks where white matter is scarce, as in the cerebellum. The core's brighter part lifts it again.
        for _ in range(_ROUNDS):
            level = gain.fit_level(logs, np.maximum(core & (smooth > _PUREST * level), anchor))
        return WhiteMatter._measured(_found(_core(smooth / level, brain) & brain), level, signal / level, brain)

    @staticmethod
    def _measured(core: np.ndarray, level: np.ndarray, values: np.ndarray, brain: np.ndarray) -> "WhiteMatter":
        depth = blur(brain, gain.SCALE)
        fluid = np.quantile(values[depth >= np.median(depth[brain])], _FLUID_QUANTILE)
        return WhiteMatter(core, level, _grey(values, brain), float(fluid))


def _grey(values: np.ndarray, brain: np.ndarray) -> float:
    return float(np.quantile(values[_found(brain & (values > _LEAST_BRAIN))], _GREY_QUANTILE))


def _core(values: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """What is nearer to white matter's value than to the cortex's. Erosion breaks thin bridges to marrow and fat."""
    least = min((1 + _grey(values, brain)) / 2, _LEAST_WHITE)
    return _found(ndimage.binary_erosion((values > least) & (values < _MOST_WHITE)))


def _found(region: np.ndarray) -> np.ndarray:
    if not region.any():
        raise ValueError("no brain was found: nothing in the image looks like white matter; expected a T1 of a head")
    return region


def _usual_level(signal: np.ndarray) -> float:
    """A median in which air counts for little, however much of it is in view, and fat does not count for much."""
    values = signal[signal > 0]
    return float(np.quantile(values, 0.5, weights=np.sqrt(values, dtype=float), method="inverted_cdf"))


def _even(logs: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Even tissue that is brighter than the tissue around it, as muscle is not. Neither depends on a smooth gain."""
    bright = _found(tissue & ((logs - _RIDGE) * blur(tissue, gain.SCALE) > blur(tissue * logs, gain.SCALE)))
    roughness = ndimage.uniform_filter(np.square(np.gradient(logs)).sum(axis=0), 3)
    share = min(_EVEN_VOLUME / STEP**3 / np.count_nonzero(bright), _MOST_EVEN)
    return bright & (roughness <= np.quantile(roughness[bright], share))


def _weights(values: np.ndarray, region: np.ndarray) -> np.ndarray:
    return _found(region & (values > _LEAST_BRAIN)) * np.where(values > _PURE, 1, np.float32(_DARKER_WEIGHT))


def _central(region: np.ndarray, depth: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """The piece of a region that holds the most of `anchor`, and the large, deep pieces near it."""
    pieces, sites = ndimage.label(region)[0][region] - 1, np.array(np.nonzero(region))
    sizes, main = np.bincount(pieces), np.bincount(pieces, anchor[region]).argmax()
    offsets = STEP * (sites - sites[:, pieces == main].mean(axis=1, keepdims=True))
    distances = np.linalg.norm([np.bincount(pieces, axis) / sizes for axis in offsets], axis=0)
    deep = np.bincount(pieces, depth[region]) / sizes > _PONS * depth[region].max()
    kept = (sizes * STEP**3 >= _LEAST_PIECE) & (distances < _FARTHEST_PIECE) & deep
    kept[main] = True
    central = np.zeros_like(region)
    central[region] = kept[pieces] & (np.linalg.norm(offsets, axis=0) < _RADIUS)
    return _found(central)
