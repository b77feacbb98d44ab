"""PNG, JPEG, BMP and GIF, through Pillow."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from mrfjax.io import labels
from mrfjax.io.image import Image, raster_affine

_FORMATS = ("PNG", "JPEG", "BMP", "GIF")
_GREY_MODES = ("1", "L", "I", "I;16")


def read(path: Path, as_labels: bool) -> Image:
    with PIL.Image.open(path, formats=_FORMATS) as file:
        if file.format in ("JPEG", "MPO"):
            if as_labels:
                raise ValueError(labels.LOSSY)
        elif getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save one frame, or a TIFF stack")

        stored_as = str(file.tile[0].args) if file.format == "PNG" else ""
        if stored_as == "LA;16B":
            raise ValueError("16-bit grey with transparency would lose 8 bits; save it without transparency")
        if stored_as in ("RGB;16B", "RGBA;16B"):
            values = _read_deep_colour(path)
        else:
            shown = PIL.ImageOps.exif_transpose(file)
            # GIF writers drop unused colours and number the rest anew.
            if shown.mode in _GREY_MODES or (as_labels and file.format != "GIF" and _has_label_palette(shown)):
                values = np.array(shown)
            else:
                values = np.array(shown.convert("RGBA"))
    if values.ndim == 3 and values.shape[-1] == 4:
        values = labels.from_layer(values[..., :3], values[..., 3]) if as_labels else values[..., :3]
    return Image(values, raster_affine((1.0, 1.0)), "zyx", has_channels=values.ndim == 3)


def _has_label_palette(picture: PIL.Image.Image) -> bool:
    if picture.mode != "P":
        return False
    swatches = picture.resize((256, 1))
    swatches.frombytes(bytes(range(256)))
    palette = np.array(swatches.convert("RGBA"))[0]
    return labels.indices_are_labels(np.array(picture), palette[:, :3] * (palette[:, 3:] > 0))


def _read_deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only 8 of the 16 bits of a PNG with several channels."""
    from mrfjax.io.itk import read_with

    return read_with(path, "PNGImageIO").values


def write(path: Path, image: Image) -> None:
    PIL.Image.fromarray(image.in_order("zyx").squeezed()).save(path)
