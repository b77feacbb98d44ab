"""TIFF images and stacks, through tifffile."""

import contextlib
import logging
import logging.handlers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mrfjax.io.image import Image, check_size, describe_shape, raster_affine

_MILLIMETRES = {
    **dict.fromkeys(["um", "µm", "μm", "\\u00B5m", "micron", "microns"], 1e-3),
    **{"nm": 1e-6, "mm": 1.0, "cm": 10.0, "inch": 25.4, "m": 1000.0},
}
_TAG_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_CHANNEL_AXES = "CS"


def read(path: Path, as_labels: bool) -> Image:
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        if not file.series:
            raise ValueError("it holds no image")
        first = file.series[0]
        # Pages appended one at a time are a series each. Series of other shapes are thumbnails.
        parts = [series for series in file.series if series.shape == first.shape]
        check_size((len(parts), *first.shape))
        values, axes = np.stack([series.asarray() for series in parts]), "I" + first.axes
        page = first.keyframe
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not as_labels:
            values, axes = page.colormap.T[values.astype(np.intp)], axes + "S"
        elif page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            values = np.delete(values, -1, axis=axes.index("S"))
        spacing, unit = _calibration(file, page)

    kept = [axis for axis, name in enumerate(axes) if name in "YX" or values.shape[axis] > 1]
    grid = [axis for axis in kept if axes[axis] not in _CHANNEL_AXES]
    channels = [axis for axis in kept if axis not in grid]
    if len(grid) > 3 or len(channels) > 1:
        found = f"{''.join(axes[axis] for axis in kept)} ({describe_shape([values.shape[a] for a in kept])})"
        raise ValueError(f"its axes are {found}; save one volume as its own file")
    values = np.moveaxis(values, grid + channels, range(len(kept)))
    values = values.reshape(values.shape[: len(kept)])
    affine = raster_affine(spacing[-len(grid) :])
    return Image(values, affine, "zyx", has_channels=bool(channels), header=unit)


def _calibration(file: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[list[float], str]:
    """The spacing along z, y and x in millimetres, and the unit that the file states it in."""
    if file.ome_metadata:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        if "PhysicalSizeX" in pixels:
            return [_ome_size(pixels, axis) for axis in "ZYX"], "um"

    imagej = file.imagej_metadata or {}
    unit = imagej.get("unit") or _TAG_UNITS.get(page.tags.valueof("ResolutionUnit", 2), "pixel")
    if "unit" not in imagej and "XResolution" not in page.tags:
        unit = "pixel"
    scale = _MILLIMETRES.get(unit, 1.0)
    x, y = (1 / (resolution or 1) for resolution in page.resolution)
    # Only ImageJ records a slice spacing, and it leaves out a spacing of 1. Other stacks are taken as cubic.
    z = abs(imagej.get("spacing", 1.0 if imagej else x)) or x
    return [scale * z, scale * y, scale * x], unit if unit in _MILLIMETRES else "pixel"


def _ome_size(pixels: dict[str, Any], axis: str) -> float:
    name = f"PhysicalSize{axis}" if f"PhysicalSize{axis}" in pixels else "PhysicalSizeX"
    return float(pixels[name]) * _MILLIMETRES.get(pixels.get(f"{name}Unit", "um"), 1.0)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    """On a broken chain of pages, tifffile logs an error and returns the pages before the break."""
    log = logging.handlers.BufferingHandler(capacity=2**31)
    log.setLevel(logging.ERROR)
    tifffile.logger().addHandler(log)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(log)
    if log.buffer:
        raise ValueError(f"it is truncated or damaged ({log.buffer[0].getMessage()})")


def write(path: Path, image: Image) -> None:
    image = image.in_order("zyx")
    # Centimetres are the one metric unit that both ImageJ and the plain TIFF tags know.
    unit = image.header if isinstance(image.header, str) else "cm" if image.located else "pixel"
    *z, y, x = np.divide(image.spacing, _MILLIMETRES.get(unit, 1.0)).tolist()
    metadata = {"axes": "ZYX", "spacing": z[0]} if z else {"axes": "YX"}
    tifffile.imwrite(
        path,
        image.values,
        imagej=True,
        resolution=(1 / x, 1 / y),
        resolutionunit={"inch": 2, "cm": 3}.get(unit, 1),
        metadata={**metadata, "unit": unit if unit.isascii() else "um"},
    )
