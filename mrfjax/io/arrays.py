"""NumPy's own files."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from mrfjax.io.image import Image, single_volume


def read(path: Path, as_labels: bool) -> Image:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            return _read_stream(stream)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} arrays ({', '.join(names)}); save one as its own file")
        with archive.open(names[0]) as member:
            return _read_stream(member)


def _read_stream(stream: IO[bytes]) -> Image:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape = single_volume(read_header(stream)[0])
    stream.seek(0)
    return Image(npy.read_array(stream, allow_pickle=False).reshape(shape))


def write(path: Path, image: Image) -> None:
    np.save(path, image.values, allow_pickle=False)
