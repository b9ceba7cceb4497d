import numpy as np
import pytest
from typer.testing import CliRunner

from detectors.errors import TocsinError
from detectors.model import Model
from detectors.registry import shipped_model
from stream.store import ModelStore
from tocsin.cli import app

SHIPPED = shipped_model("cs-lstm")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SHIPPED.save(tmp_path / "mine")
    return tmp_path


def models(*words):
    result = CliRunner().invoke(app, ["models", *words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def listed():
    return [line.split() for line in models("list").splitlines()[1:]]


def test_a_trained_folder_is_promoted_shown_and_rolled_back(folder):
    assert listed() == [["cs-lstm", "cs-lstm@shipped", "live", "shipped"]]
    assert not (folder / "models").exists()
    assert models("promote", "mine") == "cs-lstm@v1 is live for the group cs-lstm\n"
    assert listed() == [["cs-lstm", "cs-lstm@v1", "live", "folder", "mine"], ["cs-lstm", "cs-lstm@shipped", "shipped"]]
    assert "cs-lstm@v1 (live)" in models("show")
    assert SHIPPED.manifest.checksum in models("show", "cs-lstm@v1")
    assert models("rollback").startswith("cs-lstm@shipped is live")
    with pytest.raises(TocsinError, match="no promotion to undo"):
        models("rollback")
    assert models("promote", "cs-lstm@v1").startswith("cs-lstm@v1 is live")
    assert models("promote", "cs-lstm@shipped").startswith("cs-lstm@shipped is live")


def test_with_several_groups_one_must_be_named_and_its_detector_must_match(folder):
    rules = '[[rule]]\nname = "db*"\ngroup = "db"\n[[rule]]\nname = "pump"\ndetector = "tfcid"'
    (folder / "tocsin.toml").write_text(rules)
    for words, cause in [
        (["promote", "mine"], "name a group; choose from cs-lstm, db, tfcid"),
        (["promote", "mine", "--group", "bd"], "no group bd"),
        (["promote", "mine", "--group", "tfcid"], "mine is for cs-lstm, but the group tfcid uses tfcid"),
        (["rollback"], "name a group"),
    ]:
        with pytest.raises(TocsinError, match=cause):
            models(*words)
    models("promote", "mine", "--group", "db")
    with pytest.raises(TocsinError, match="db@v1 is not a version of the group cs-lstm"):
        models("promote", "db@v1", "--group", "cs-lstm")
    assert ModelStore("models").live() == {"db": "db@v1"}


def truncate(folder):
    (folder / "weights.safetensors").write_bytes(SHIPPED.weights_file[:-10])


def reshape(folder):
    weights = {name: np.zeros((3, 3), np.float32) for name in SHIPPED.weights()}
    Model.build("", weights, detector="cs-lstm", settings={}).save(folder)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (truncate, "model mine is corrupt or truncated"),
        (reshape, "model mine does not fit cs-lstm"),
        (SHIPPED.with_manifest(format_version=99).save, "model mine has format 99"),
        (lambda folder: (folder / "manifest.json").unlink(), "mine is not a model"),
    ],
)
def test_a_bad_folder_is_refused_before_it_reaches_the_store(folder, spoil, cause):
    spoil(folder / "mine")
    with pytest.raises(TocsinError, match=cause):
        models("promote", "mine")
    assert not (folder / "models").exists()


def test_a_damaged_version_is_listed_as_such_and_not_rolled_back_to(folder):
    models("promote", "mine")
    models("promote", "mine")
    truncate(folder / "models" / "versions" / "cs-lstm@v1")
    assert listed()[1][:3] == ["cs-lstm", "cs-lstm@v1", "unusable:"]
    with pytest.raises(TocsinError, match="cannot roll back: model cs-lstm@v1 is corrupt"):
        models("rollback")
    assert ModelStore("models").live() == {"cs-lstm": "cs-lstm@v2"}
