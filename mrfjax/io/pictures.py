"""PNG, JPEG, BMP and GIF, through Pillow."""

from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps

from mrfjax.io import labels
from mrfjax.io.image import Image, raster_affine

_FORMATS = ("PNG", "JPEG", "BMP", "GIF")
_GREY_MODES = ("1", "L", "I", "I;16")
# Pillow keeps only 8 of the 16 bits of a PNG with several channels.
_DEEP_MODES = ("LA;16B", "RGB;16B", "RGBA;16B")


def read(path: Path, as_labels: bool) -> Image:
    with PIL.Image.open(path, formats=_FORMATS) as file:
        if file.format in ("JPEG", "MPO"):
            if as_labels:
                raise ValueError(labels.LOSSY)
        elif getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save one frame, or a TIFF stack")
        if file.tile[0].args in _DEEP_MODES:
            values = imagecodecs.png_decode(path.read_bytes())
        else:
            shown = PIL.ImageOps.exif_transpose(file)
            is_grey = shown.mode in _GREY_MODES and not (shown.mode in ("1", "L") and shown.has_transparency_data)
            # GIF writers drop unused colours and number the rest anew.
            is_indexed = as_labels and shown.mode == "P" and file.format != "GIF" and _has_label_palette(shown)
            values = np.array(shown if is_grey or is_indexed else shown.convert("RGBA"))
    if values.shape[2:] in ((2,), (4,)):
        values = labels.without_alpha(values, as_labels)
    return Image(values, raster_affine((1.0, 1.0)), "zyx", has_channels=values.ndim == 3)


def _has_label_palette(picture: PIL.Image.Image) -> bool:
    swatches = picture.resize((256, 1))
    swatches.frombytes(bytes(range(256)))
    palette, indices = np.array(swatches.convert("RGBA"))[0], np.array(picture)
    opaque = palette[:, 3] > 0
    colours = palette[:, :3] * opaque[:, None]
    # An encoder may give index 0 to the paint on a transparent layer: to a colour, or to black if that is all.
    paint_is_0 = opaque[0] and not opaque[indices].all() and (colours[0].any() or not colours[indices].any())
    return not paint_is_0 and labels.indices_are_labels(indices, colours)


def write(path: Path, image: Image) -> None:
    PIL.Image.fromarray(image.in_order("zyx").squeezed()).save(path)
