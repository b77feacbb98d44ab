import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mrfjax import icpc
from mrfjax.icpc import schema
from mrfjax.icpc.parts import Part
from mrfjax.io import FileError, models
from mrfjax.io.models import load_model, save_model
from tests.icpc import plain

KEY = jax.random.key(0)
KEPT = Path(__file__).with_name("models")
IMAGES, LABELS = plain.scenes(3)


@pytest.fixture(scope="module")
def model():
    return icpc.fit(IMAGES, 10 * LABELS, icpc.paper(classifier=icpc.Fisher()), key=KEY, spacing=(1, 0.3))


@pytest.fixture
def saved(model, tmp_path):
    save_model(model, tmp_path / "a.model")
    return tmp_path / "a.model"


def rewrite(path, change):
    """Change the header, and give the file a checksum that fits it."""
    with safe_open(path, "numpy") as file:
        header, arrays = file.metadata(), load_file(path)
    change(header)
    save_file(arrays, path, header | {"crc32": models._checksum(header["model"], arrays)})


@pytest.mark.parametrize("name", ["paper", "default"])
def test_models_of_version_1_always_predict_the_same_labels(name):
    """These files were written once, from generated images. Never write them again."""
    case = json.loads((KEPT / "version-1.json").read_text())
    result = icpc.predict(load_model(KEPT / f"version-1-{name}.model"), case["image"], **case[name]["options"])
    assert ["".join(map(str, row)) for row in result.labels.tolist()] == case[name]["labels"]


@pytest.mark.parametrize("name", ["knn", "fisher", "quadratic", "svm", "mlp"])
def test_so_does_every_part_that_version_1_could_store_and_it_survives_being_saved_again(name, tmp_path):
    """Likewise. Between them, these have every classifier, feature, context and reduction."""
    model = load_model(KEPT / f"version-1-{name}.model")
    with np.load(KEPT / "version-1.npz") as kept:
        result = icpc.predict(model, kept[f"{name} image"], key=KEY)
        np.testing.assert_array_equal(result.labels, kept[f"{name} labels"])
        np.testing.assert_allclose(result.probabilities, kept[f"{name} probabilities"], atol=2e-3)
    save_model(model, tmp_path / "model")
    assert eqx.tree_equal(load_model(tmp_path / "model"), model)


def test_a_model_of_version_1_takes_16_bits_too():
    with np.load(KEPT / "version-1.npz") as kept:
        result = icpc.predict(load_model(KEPT / "version-1-mlp.model"), kept["mlp image"] * np.uint16(257))
        np.testing.assert_array_equal(result.labels, kept["mlp labels"])


def test_the_file_does_not_depend_on_the_names_of_classes_or_fields(monkeypatch):
    class Renamed(Part):
        count: int

    description = {"part": "PCA", "fields": {"components": 3}}
    assert schema.flatten(icpc.PCA(3))[0] == description
    monkeypatch.setitem(schema.KINDS, Renamed, schema.KINDS[icpc.PCA])
    monkeypatch.delitem(schema.KINDS, icpc.PCA)
    assert schema.flatten(Renamed(3))[0] == description and schema.unflatten(description, {}) == Renamed(3)


def test_a_users_own_part_needs_no_entry_in_the_schema():
    class Mine(icpc.Rings):
        power: int = 1

    assert schema.unflatten(*schema.flatten(Mine([2], power=3))) == Mine([2], power=3)


def test_a_loaded_model_is_the_saved_one(model, saved):
    loaded = load_model(str(saved))
    assert eqx.tree_equal(loaded, model) and loaded.spacing == (1, 0.3)
    np.testing.assert_array_equal(*(icpc.predict(one, IMAGES[0], key=KEY).labels for one in (loaded, model)))
    saved.with_name("plain").touch()
    assert saved.stat().st_mode == saved.with_name("plain").stat().st_mode


def test_a_function_is_refused_before_training_and_when_saving(model, saved):
    recipe = model.recipe.replace(features=[jax.numpy.square])
    with pytest.raises(UserWarning, match=r"recipe\.features\.0\.function"):
        icpc.fit([], [], recipe, key=KEY)
    before = saved.read_bytes()
    with pytest.raises(FileError, match="only pickle"):
        save_model(eqx.tree_at(lambda model: model.recipe, model, recipe), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged or cut short"),
        (lambda data: data[:-9], "damaged or cut short"),
        (lambda data: b"\x80\x04 a pickle", "not a model file"),
        (lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:], "checksum"),
        (lambda data: data.replace(b"0.3", b"0.4"), "checksum"),
    ],
)
def test_damage_is_named(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(FileError, match=f"a.model: .*{message}"):
        load_model(saved)


@pytest.mark.parametrize(
    ("field", "old", "new", "message"),
    [
        ("version", "2", "3", "format version 3.*reads up to 2; upgrade"),
        ("format", "mrfjax", "other", "not a model from mrfjax"),
        ("model", "Hyperplanes", "my_package.Planes", "needs my_package.Planes"),
        ("model", '"radius": 1.0', '"radius": 2.0', "do not fit together"),
        ("model", '"radius": 1.0', '"radius": 1e9', "radius must .* got 1000000000"),
        ("model", '"strides"', '"steps"', "do not fit together"),
    ],
)
def test_a_header_that_this_version_cannot_use_is_named(saved, field, old, new, message):
    rewrite(saved, lambda header: header.update({field: header[field].replace(old, new)}))
    with pytest.raises(FileError, match=message):
        load_model(saved)


def test_the_size_limit_holds_both_ways(model, saved, monkeypatch):
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 100)
    for action in (lambda: load_model(saved), lambda: save_model(model, saved)):
        with pytest.raises(FileError, match="over the limit of 100 "):
            action()
