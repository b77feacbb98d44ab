"""TIFF images and stacks, through tifffile."""

import contextlib
import logging
import logging.handlers
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from mrfjax.io import labels
from mrfjax.io.image import Image, check_size, describe_shape, millimetres, raster_affine

_TAG_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_CHANNEL_AXES = "CSE"
# Depth, and the pages of a stack that does not say what they are.
_GRID_AXES = "ZIQYX"
# By orientation tag, the directions in which to take rows and columns. From 5 on, they are exchanged first.
_FLIPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
# Editors store these dots per inch in centimetres too, rounded to four digits.
_PRINT_RESOLUTIONS = (72, 96, 120, 144, 150, 200, 240, 300, 600)
_DOTS_ROUNDING = 0.02
# Finer resolutions come from microscopes.
_FINEST_PRINT = 2400
_OTHER_COLOURS = {tifffile.PHOTOMETRIC[name] for name in ("YCBCR", "CIELAB", "ICCLAB", "ITULAB")}
_JPEG = {tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.APERIO_JP2000_YCBC}


def read(path: Path, as_labels: bool) -> Image:
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        parts = _main_series(file)
        check_size((len(parts), *parts[0].shape))
        page, stored = parts[0].keyframe, np.stack([series.asarray() for series in parts])
        if as_labels and page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            raise ValueError(labels.LOSSY)
        values, has_channels = _arranged(*_as_shown(stored, "I" + parts[0].axes, file, page, as_labels))
        spacing, unit = _calibration(file, page, file.series.index(parts[0]))
        orientation = page.tags.valueof("Orientation", 1)

    ndim = values.ndim - has_channels
    if orientation in range(5, 9):
        values, spacing = values.swapaxes(ndim - 2, ndim - 1), [spacing[0], spacing[2], spacing[1]]
    values = values[*[slice(None, None, step) for step in (1, *_FLIPS.get(orientation, (1, 1)))[-ndim:]]]
    return Image(values, raster_affine(spacing[-ndim:]), "zyx", has_channels=has_channels, unit=unit)


def _main_series(file: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """The series that make up the one image. Pages appended one at a time are a series each."""
    if not file.series:
        raise ValueError("it holds no image")
    area = [series.keyframe.imagewidth * series.keyframe.imagelength for series in file.series]
    # A thumbnail says that it is one, or is a single plane of at most half the area.
    parts = [
        series
        for series, own in zip(file.series, area, strict=True)
        if own == max(area) or not (series.keyframe.is_reduced or (len(series) == 1 and 2 * own <= max(area)))
    ]
    if len(parts) > 1 and (file.is_ome or len({series.shape for series in parts}) > 1):
        raise ValueError(f"it holds {len(parts)} separate images, such as wells or fields; save one as its own file")
    if missing := sum(page is None for page in parts[0]) if file.is_ome or file.is_mmstack else 0:
        raise ValueError(f"{missing} of its {len(parts[0])} planes are missing; is a file of the stack gone?")
    return parts


def _as_shown(
    values: np.ndarray, axes: str, file: tifffile.TiffFile, page: tifffile.TiffPage, as_labels: bool
) -> tuple[np.ndarray, str]:
    """The values after a palette, WhiteIsZero or transparency. A microscope's LUT only tints them on a screen."""
    # tifffile turns YCbCr into RGB only where it decodes JPEG.
    if page.photometric in _OTHER_COLOURS and page.compression not in _JPEG:
        raise ValueError(f"its colours are {tifffile.PHOTOMETRIC(page.photometric).name}; save it as RGB or grey")
    tinted = file.is_imagej or file.is_ome
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not tinted:
        palette = page.colormap.T
        narrow = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        if as_labels and not labels.indices_are_labels(values.astype(np.uint16), narrow):
            return narrow[values.astype(np.intp)], axes + "S"
        if not as_labels and (palette[1:] < palette[:-1]).any():  # a rising ramp is a LUT too
            return palette[values.astype(np.intp)], axes + "S"
    # tifffile marks its own boolean images as WhiteIsZero, and stores them as they are.
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not file.is_imagej:
        if values.dtype != bool:
            return (2**page.bitspersample - 1 if values.dtype.kind == "u" else -1) - values, axes
        return values if page.software == "tifffile.py" or file.is_shaped or file.is_ome else ~values, axes
    if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        return labels.without_alpha(np.moveaxis(values, axes.index("S"), -1), as_labels), axes.replace("S", "") + "S"
    # ImageJ stores signed values, such as CT's, unsigned with a straight line as their calibration function.
    if (notes := file.imagej_metadata or {}).get("cf") == 0:
        return np.float32(notes["c0"]) + np.float32(notes["c1"]) * values, axes
    return values, axes


def _arranged(values: np.ndarray, axes: str) -> tuple[np.ndarray, bool]:
    """The values with their grid axes and then any channels, and whether there are any."""
    kept = [axis for axis, name in enumerate(axes) if name in "YX" or values.shape[axis] > 1]
    grid = [axis for axis in kept if axes[axis] in _GRID_AXES]
    channels = [axis for axis in kept if axes[axis] in _CHANNEL_AXES]
    if len(grid) > 3 or len(channels) > 1 or len(grid + channels) < len(kept):
        names = "".join(axes[axis] for axis in kept)
        found = f"{names} ({describe_shape([values.shape[axis] for axis in kept])}){', a time series' * ('T' in names)}"
        raise ValueError(f"its axes are {found}; save one image or volume as its own file")
    values = np.moveaxis(values, grid + channels, range(len(kept)))
    return values.reshape(values.shape[: len(kept)]), bool(channels)


def _calibration(file: tifffile.TiffFile, page: tifffile.TiffPage, series: int) -> tuple[list[float], float | None]:
    """The spacing along z, y and x in millimetres, and the unit that the file states it in, if it does."""
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels") if file.ome_metadata else []
    if series < len(images) and "PhysicalSizeX" in (pixels := images[series].attrib):
        names = [name if (name := f"PhysicalSize{axis}") in pixels else "PhysicalSizeX" for axis in "ZYX"]
        units = [millimetres(pixels.get(f"{name}Unit", "um")) for name in names]
        return [float(pixels[name]) * (unit or 1) or 1 for name, unit in zip(names, units, strict=True)], units[-1]

    notes = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    tagged = _TAG_UNITS.get(page.tags.valueof("ResolutionUnit", 2), "") if "XResolution" in page.tags else ""
    names = [str(notes.get(key) or notes.get("unit") or tagged) for key in ("zunit", "yunit", "unit")]
    units = [millimetres(re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), name)) for name in names]
    x, y = (1 / (resolution or 1) for resolution in page.resolution)
    if (units[-1] is None and not file.is_imagej) or (x == y and _is_for_print(1 / x, units[-1])):
        return [1.0, y / x, 1.0], None
    # Only ImageJ records a slice spacing, and it leaves out a spacing of 1. Other stacks are taken as cubic.
    z = notes.get("spacing", 1.0 if file.is_imagej else x)
    z = abs(z) if isinstance(z, int | float) and z else x
    return [size * (unit or 1) for size, unit in zip((z, y, x), units, strict=True)], units[-1]


def _is_for_print(resolution: float, unit: float | None) -> bool:
    """Whether it is whole dots per inch, other than the multiples of 127 that round millimetres give."""
    dots = round(resolution * (2.54 if unit == millimetres("cm") else 1), 4)
    whole = unit == millimetres("inch") and dots % 1 == 0 and dots % 127 != 0 and dots <= _FINEST_PRINT
    usual = any(abs(dots - printed) < _DOTS_ROUNDING for printed in _PRINT_RESOLUTIONS)
    return whole or (usual and unit in (millimetres("inch"), millimetres("cm")))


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
    usual = "cm" if image.calibrated else "pixel"
    unit = next((name for name in ("inch", "um", "nm") if millimetres(name) == image.unit), usual)
    *z, y, x = np.divide(image.spacing, millimetres(unit) or 1).tolist()
    metadata = {"axes": "ZYX", "spacing": z[0]} if z else {"axes": "YX"}
    tifffile.imwrite(
        path,
        image.values,
        imagej=True,
        resolution=(1 / x, 1 / y),
        resolutionunit={"inch": 2, "cm": 3}.get(unit, 1),
        metadata={**metadata, "unit": unit},
    )
