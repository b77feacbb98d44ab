"""Trained models on disk."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mrfjax.icpc import Model, paper
from mrfjax.icpc.nearest import NearestNeighbour
from mrfjax.io.atomic import replacing

_STAGES = ("classifier", "contextual_classifier")
_PARTS = ("prototypes", "classes", "whitening")


def save_model(model: Model, path: str | Path) -> None:
    arrays = {f"{s}.{p}": np.asarray(getattr(getattr(model, s), p)) for s in _STAGES for p in _PARTS}
    arrays |= {"label_values": np.asarray(model.label_values), "origin": np.asarray(model.origin)}
    recipe = [model.recipe.radius, model.recipe.context_radius, model.recipe.position]
    with replacing(Path(path)) as temporary:
        save_file(arrays, temporary, {"version": "0", "recipe": json.dumps(recipe), "ndim": str(model.ndim)})


def load_model(path: str | Path) -> Model:
    try:
        with safe_open(path, "numpy") as file:
            header, names = file.metadata(), file.keys()
            arrays = {name: jnp.asarray(file.get_tensor(name)) for name in names}
        first, second = (NearestNeighbour(*(arrays[f"{s}.{p}"] for p in _PARTS)) for s in _STAGES)
        recipe = paper(*json.loads(header["recipe"]))
        return Model(recipe, int(header["ndim"]), arrays["label_values"], arrays["origin"], first, second)
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: not a model file, or damaged ({error})") from error
