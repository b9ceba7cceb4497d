import json

import numpy as np
import pytest

from detectors.model import MANIFEST_FILE, WEIGHTS_FILE, Model, ModelError
from detectors.network import load_network
from detectors.registry import DETECTORS, shipped_model
from detectors.runner import Runner


@pytest.fixture
def folder(tmp_path):
    shipped_model("cs-lstm").save(tmp_path / "mine")
    return tmp_path / "mine"


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / MANIFEST_FILE).read_text())
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest | changes))


@pytest.mark.parametrize("detector", DETECTORS)
def test_shipped_weights_are_small_and_from_generated_series(detector):
    model = shipped_model(detector)
    assert len(model.weights_file) < 2_000_000
    assert model.manifest.trained_on is None


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / WEIGHTS_FILE).write_bytes((folder / WEIGHTS_FILE).read_bytes()[:-9]), "truncated"),
        (lambda folder: (folder / WEIGHTS_FILE).unlink(), "is not a model"),
        (lambda folder: (folder / MANIFEST_FILE).write_bytes(b'{"format\xff'), "damaged manifest"),
        (lambda folder: edit_manifest(folder, format_version=3), "has format 3"),
        (lambda folder: edit_manifest(folder, settings={"context_width": 64}), "size mismatch"),
        (lambda folder: edit_manifest(folder, detector="oracle"), "unknown detector"),
    ],
)
@pytest.mark.parametrize("load", [load_network, Runner("cpu").load])
def test_a_bad_model_is_refused_by_name(folder, damage, message, load):
    damage(folder)
    with pytest.raises(ModelError, match=f"mine.*{message}"):
        load(Model.load(folder))


def test_weights_that_are_not_finite_are_refused():
    shipped = shipped_model("cs-lstm")
    weights = {name: array * np.nan for name, array in shipped.weights().items()}
    broken = Model.build("nan", weights, detector="cs-lstm", settings={})
    with pytest.raises(ModelError, match="not finite"):
        load_network(broken)
