"""PNG, JPEG, BMP and GIF, through Pillow."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from mrfjax.io.image import Image, raster_affine

_FORMATS = ("PNG", "JPEG", "BMP", "GIF")
_GREY_MODES = ("1", "L", "I", "I;16")


def read(path: Path, as_labels: bool) -> Image:
    with PIL.Image.open(path, formats=_FORMATS) as file:
        if file.format in ("JPEG", "MPO"):
            if as_labels:
                raise ValueError("JPEG compression changes label values; save them as PNG")
        elif getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save one frame, or a TIFF stack")

        stored_as = str(file.tile[0].args) if file.format == "PNG" else ""
        if stored_as == "LA;16B":
            raise ValueError("16-bit grey with transparency would lose 8 bits; save it without transparency")
        if stored_as in ("RGB;16B", "RGBA;16B"):
            values = _read_deep_colour(path)
        else:
            shown = PIL.ImageOps.exif_transpose(file)
            if shown.mode in _GREY_MODES or (as_labels and shown.mode == "P"):
                values = np.array(shown)
            else:
                values = np.array(shown.convert("RGBA"))[..., :3]
    return Image(values, raster_affine((1.0, 1.0)), "zyx", has_channels=values.ndim == 3)


def _read_deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only 8 of the 16 bits of a PNG with several channels."""
    from mrfjax.io.itk import read_with

    return read_with(path, "PNGImageIO").values[..., :3]


def write(path: Path, image: Image) -> None:
    PIL.Image.fromarray(image.in_order("zyx").squeezed()).save(path)
