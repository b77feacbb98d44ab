"""A strip of slices through a head, with the borders of its brain and white matter."""

from pathlib import Path

import numpy as np

from mrfjax import io
from mrfjax.io.atomic import replacing
from mrfjax.io.image import blaming

MASK_COLOUR, WHITE_COLOUR = (255, 120, 0), (60, 190, 255)

# Each slice's axis, and its place across the brain: sagittal, coronal and axial in an upright scan. The lower and
# outer ones show where masks fail: the cerebellum, the orbits and the temporal poles.
_SLICES = (0, 0.47), (0, 0.75), (1, 0.28), (1, 0.62), (2, 0.27), (2, 0.62)
# A slice has this many pixels a side, and shows this many times the brain's length.
_PIXELS, _VIEW = 300, 1.25
# The brain's 99th percentile is drawn at this share of full brightness, so that fat still differs from it.
_BRIGHTNESS = 0.85
_WHITE = 3


def save_contours(path: Path, image: io.Image, labels: np.ndarray) -> None:
    """`image` is the scan as it came, so that the picture shows what the mask left out too."""
    import PIL.Image
    from scipy import ndimage

    brain, spacing = labels > 0, np.array(image.spacing)
    box = ndimage.find_objects(brain.view(np.uint8))[0]
    first, last = np.array([(part.start, part.stop - 1) for part in box]).T
    offsets = np.linspace(-0.5, 0.5, _PIXELS) * _VIEW * ((last - first + 1) * spacing).max()
    low, high = np.percentile(image.values[brain], [0.1, 99]).tolist()
    low -= (high - low) / 10

    def view(axis: int, share: float) -> np.ndarray:
        index, (across, up) = round(first[axis] + share * (last - first)[axis]), np.delete(range(3), axis)
        grid = np.meshgrid(*((first + last)[own] / 2 + offsets / spacing[own] for own in (across, up)))

        def drawn(plane: np.ndarray) -> np.ndarray:
            return ndimage.map_coordinates(plane.astype(np.float32), grid, order=1)[::-1]

        values, own = (np.moveaxis(volume, axis, 0)[index] for volume in (image.values, labels))
        grey = np.nan_to_num((values.astype(float) - low) / (high - low or 1) * _BRIGHTNESS).clip(0, 1)
        picture = np.repeat((255 * drawn(grey)).astype(np.uint8)[..., None], 3, axis=-1)
        for region, colour in ((own == _WHITE, WHITE_COLOUR), (own > 0, MASK_COLOUR)):
            inside = drawn(region) > 0.5
            picture[inside & ~ndimage.binary_erosion(inside)] = colour
        return picture

    with blaming(path, "write"), replacing(path) as temporary:
        # JPEG's usual halving of the colours' resolution would wash out lines of one pixel.
        PIL.Image.fromarray(np.hstack([view(*own) for own in _SLICES])).save(temporary, quality=80, subsampling=0)
