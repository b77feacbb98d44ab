"""Trained models on disk: a safetensors file whose header describes the model in JSON."""

import dataclasses
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mrfjax.icpc.grey_range import GreyRange
from mrfjax.icpc.iteration.blocks import num_values
from mrfjax.icpc.model import Model, Stage
from mrfjax.icpc.schema import flatten, unflatten
from mrfjax.io.atomic import replacing
from mrfjax.io.image import FileError, blaming

FORMAT = "mrfjax-icpc"
VERSION = 2
"""Version 1 lacks the range of grey values, and later settings. It opens for good."""

MAX_MODEL_BYTES = 2**32
"""The largest model that is written or read."""


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model with its whole recipe, or raise a `FileError` and leave any earlier file as it was."""
    path = Path(path)
    with blaming(path, "write"):
        description, arrays = flatten(model)
        _check_size(sum(array.nbytes for array in arrays.values()))
        text = json.dumps(description)
        header = {"format": FORMAT, "version": str(VERSION), "model": text, "crc32": _checksum(text, arrays)}
        with replacing(path) as temporary:
            # safetensors makes its files private, so this one is created first, to learn the usual mode.
            temporary.touch()
            mode = temporary.stat().st_mode
            save_file(arrays, temporary, header)
            temporary.chmod(mode)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model, or raise a `FileError` that says what is wrong with the file."""
    path = Path(path)
    with blaming(path, "read"):
        _check_size(path.stat().st_size)
        text, arrays = _read(path)
        try:
            model = unflatten(json.loads(text), {name: jax.device_put(arrays.pop(name)) for name in list(arrays)})
            _check_fit(model)
            if model.grey_range is None and not model.normalised:
                model = dataclasses.replace(model, grey_range=GreyRange.around(model.origin, model.unit))
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise FileError(f"{path}: the model is damaged: its parts do not fit together") from error
    return model


def _read(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise FileError(f"{path}: not a model from mrfjax")
            if (version := header.get("version")) not in [str(known) for known in range(1, VERSION + 1)]:
                raise FileError(
                    f"{path}: the model has format version {version}, but this mrfjax reads up to {VERSION}; "
                    "upgrade mrfjax"
                )
            names = file.keys()
        arrays = {name: _read_array(path, name) for name in names}
    except SafetensorError as error:
        raise FileError(f"{path}: not a model file, or one that is damaged or cut short") from error
    if header.get("crc32") != _checksum(text := header.get("model", ""), arrays):
        raise FileError(f"{path}: the model is damaged: its checksum does not match")
    return text, arrays


def _read_array(path: Path, name: str) -> np.ndarray:
    # Closing the file after each array frees the pages that were mapped to read it.
    with safe_open(path, "numpy") as file:
        return file.get_tensor(name)


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return f"{checksum:08x}"


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ValueError(f"it takes {size:,} bytes, over the limit of {MAX_MODEL_BYTES:,} for a model")


def _check_fit(model: Model) -> None:
    """Raise a TypeError unless each stage takes the vectors that the recipe makes, and gives every class."""
    if not isinstance(model, Model) or len(model.stages) != len(model.strides):
        raise TypeError("expected a model with a stage for each stride")
    widths = [num_values(model, with_context=later) for later in (False, True)]
    for index, stage in enumerate(model.stages):
        values = jax.ShapeDtypeStruct((widths[index > 0], 2), np.float32)
        if jax.eval_shape(Stage.__call__, stage, values, np.ones(2, bool)).shape != (len(model.label_values), 2):
            raise TypeError("expected a probability for each class")
