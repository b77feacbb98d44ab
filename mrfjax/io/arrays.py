"""NumPy's own files."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mrfjax.io.image import Image, single_volume


def read(path: Path, as_labels: bool) -> Image:
    files: Any = list(zipfile.Path(path).iterdir()) if path.suffix.lower() == ".npz" else [path]
    if len(files) != 1:
        raise ValueError(f"it holds {len(files)} arrays ({', '.join(f.name for f in files)}); save one as its own file")
    with files[0].open("rb") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape = single_volume(read_header(stream)[0])
        stream.seek(0)
        return Image(npy.read_array(stream, allow_pickle=False).reshape(shape))


def write(path: Path, image: Image) -> None:
    np.save(path, image.values, allow_pickle=False)
