"""`find_brain`: a cut between white matter and the rest of the head, after Sadananthan et al. (NeuroImage 49, 2010).

The cut is cheap in the dark of fluid and bone, and dear in thick tissue. So it keeps the cortex, which lies broadly on
white matter, and parts with dura, nerves and muscle, which only touch the brain.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from scipy import ndimage

from mrfjax.energies.mrf import MRF
from mrfjax.energies.pairwise import Potts
from mrfjax.segmentation import checks
from mrfjax.segmentation.brain.coarse import STEP, blur, bounds, closing, distance_to, piece
from mrfjax.segmentation.brain.head import Head
from mrfjax.segmentation.foreground import Foreground
from mrfjax.segmentation.surround import fill_holes
from mrfjax.solvers.graph_cut.graph_cut import GraphCut
from mrfjax.solvers.solve import solve

# Costs are in units of a cut through one voxel's face in the dark, and values in those of white matter.
# A face in tissue costs this much more for each layer of solid tissue over it, up to this many layers.
_TISSUE_COST, _LAYERS = 6.0, 3
# A voxel is solid if it is at least this much like tissue.
_SOLID = 1 / 3
# Dark turns into tissue between these shares of the way from fluid to cortex, and tissue into fat between these values.
_DARK, _CORTICAL, _FAT = 0.43, 0.95, (1.2, 1.4)
# The costs of keeping a dark voxel and a fat one.
_DARK_COST, _FAT_COST = 1.0, 2.0
# In mm from the white matter's core: the cortex lies within the first, and no brain beyond the second.
_CORTEX, _REACH = 6.0, 30.0
# The cost of keeping a voxel, for each further thickness of cortex that it lies away.
_FAR_COST = 0.2
# A seed's cost, which no cut can outweigh.
_CERTAIN = 1e4
# The cut's grid is a cube with a multiple of this side, so that adults' heads share one compiled program.
_SIDE = 32
# The spinal cord fills less than this share of a Gaussian of this many mm, and the medulla and the poles fill more.
# Cutting it off keeps the volumes from growing with the length of neck in view.
_CORD_SHARE, _CORD_SIGMA = 0.2, 10.0
# In mm: the radius of the ball that bridges sulci and cisterns, and the fluid's thickness over the gyri.
_BRIDGE, _RIM = 14.0, 2.0
# The share of a Gaussian that lies in the tissue, and in its envelope, at their borders: just outside, and _RIM out.
_TISSUE_BORDER, _RIM_BORDER = 0.4, 0.25
# Around the tissue, what is brighter than this share of the way to cortex is dura or a vessel.
_BRIGHTEST_FLUID = 0.55
# What is this much darker than the ventricles is bone or air. Where fluid is black too, nothing is.
_BONE = 0.09
# In mm: the smoothing that keeps noise from fraying the border, and that which rounds the coarse voxels' corners.
_DENOISE, _ROUNDING = 0.7, 1.4
# A scan is stripped if the tissue away from its brain is less than this share of the brain. A scalp is over half.
_STRIPPED = 0.1


def find_brain(image: ArrayLike, spacing: Sequence[float]) -> np.ndarray:
    """A mask of the brain and the fluid around it, in a T1 scan of a head. This runs on the host.

    The scan can lie in any orientation and have any scale of values. One that is stripped already keeps its mask.
    Any image with an even region gets some mask: `segment_brain` also says whether that is plausible.

    Args:
        image: A volume in which white matter is brighter than grey, and fluid is dark.
        spacing: The size of a voxel along each axis, in millimetres.

    Raises:
        ValueError: The image is not a volume of a head's size, or has nothing like white matter.
    """
    return extract(Head.of(checks.channels_last(image, None)[..., 0], spacing))[0]


def extract(head: Head) -> tuple[np.ndarray, Head]:
    """The mask, and the head with a better gain. The first cut gives the region for that, and the second the brain."""
    head = head.within(_cut(head))
    tissue = _cut(head)
    envelope = blur(closing(tissue, _BRIDGE), _RIM)
    rest = np.count_nonzero((head.relative > head.white.between(_DARK)) & (envelope < _RIM_BORDER))
    if rest < _STRIPPED * np.count_nonzero(tissue):
        found = Foreground.find(head.values[..., None], None, 3)
        if found.surround is not None or found.num_not_finite:
            return found.window.uncrop(found.mask), head
    return _with_fluid(head, tissue, envelope), head


def _cut(head: Head) -> np.ndarray:
    """The brain's tissue and ventricles, on the coarse grid."""
    margin = int(_REACH / STEP)
    box = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in bounds(head.white.core))
    values, distance = head.relative[box], distance_to(head.white.core[box])
    likeness = np.interp(values, [head.white.between(_DARK), head.white.between(_CORTICAL), *_FAT], [0, 1, 1, 0])
    solid = likeness > _SOLID
    layers = (ndimage.binary_erosion(solid, iterations=depth, border_value=1) for depth in range(1, _LAYERS))
    capacity = _TISSUE_COST * likeness**2 * sum(layers, start=solid.astype(np.float32))
    costs = _DARK_COST * (likeness == 0) + _FAT_COST * (values > _FAT[1])
    costs += _FAR_COST * np.maximum(distance / _CORTEX - 1, 0)
    costs[distance > _REACH], costs[distance == 0] = _CERTAIN, -_CERTAIN

    side = -(-max(values.shape) // _SIDE) * _SIDE
    padding = [(0, side - size) for size in values.shape]
    kept = _minimise(
        *(np.pad(array.astype(np.float32), padding) for array in (costs, capacity)), np.array(values.shape)
    )
    tissue = np.zeros_like(head.white.core)
    tissue[box] = np.asarray(kept)[tuple(map(slice, values.shape))]
    tissue &= blur(tissue, _CORD_SIGMA) > _CORD_SHARE * blur(np.ones_like(tissue), _CORD_SIGMA)
    return fill_holes(piece(tissue, head.white.core))


@jax.jit
def _minimise(costs: Array, capacity: Array, extent: Array) -> Array:
    along = (jnp.moveaxis(capacity, axis, 0) for axis in range(3))
    weights = tuple(jnp.moveaxis(1 + jnp.minimum(own[1:], own[:-1]), 0, axis) for axis, own in enumerate(along))
    inside = (jnp.indices(costs.shape) < extent[:, None, None, None]).all(axis=0)
    return solve(MRF(jnp.stack([jnp.zeros_like(costs), costs], -1), Potts(weights), mask=inside), GraphCut()).labels


def _with_fluid(head: Head, tissue: np.ndarray, envelope: np.ndarray) -> np.ndarray:
    """On the scan's own grid: the tissue, and as much of its envelope as looks like fluid."""
    box = head.grids.box(envelope > _RIM_BORDER)
    values = np.nan_to_num(head.relative_in(box), copy=False, posinf=0, neginf=0)
    values = ndimage.gaussian_filter(values, _DENOISE / np.array(head.grids.spacing), radius=2)
    core = head.grids.up(blur(tissue, _ROUNDING), box) > _TISSUE_BORDER
    fluid = (head.grids.up(envelope, box) > _RIM_BORDER) & (values < head.white.between(_BRIGHTEST_FLUID))
    is_other = (values < head.white.fluid - _BONE) | (values > _FAT[1])
    mask = np.zeros(head.grids.shape, bool)
    mask[box] = fill_holes(piece((core | fluid) & ~is_other, core))
    return mask
