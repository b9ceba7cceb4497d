import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.errors import TocsinError
from detectors.model import Model, ModelError, TrainingRange
from stream import store as store_module
from stream.store import Marks, ModelStore, Verdict


def model(number=0):
    weights = {"w": np.full(1000, number, np.float32)}
    return Model.build("new", weights, detector="cs-lstm", settings={})


def publish(store, number=0, group="g"):
    name = store.add(group, model(number))
    store.promote(group, name)
    return name


@pytest.fixture(params=["folder", "memory"])
def store(request, tmp_path):
    return ModelStore(str(tmp_path / "store") if request.param == "folder" else f"memory://{tmp_path.name}")


def test_an_absent_store_is_empty_and_stays_absent(tmp_path):
    store = ModelStore(str(tmp_path / "store"))
    store.hold("instance", ["cs-lstm@shipped"])
    assert (store.live(), store.versions(), store.prune("g", 2)) == ({}, {}, [])
    assert not (tmp_path / "store").exists()


def test_an_object_store_is_not_asked_to_make_folders(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(MemoryFileSystem, "makedirs", lambda _, path, **__: asked.append(path))
    store = ModelStore(f"memory://{tmp_path.name}")
    name = publish(store)
    assert (store.live(), asked) == ({"g": name}, [])


def test_a_version_comes_back_as_stored_and_is_not_live_until_promoted(store):
    verdict = Verdict(
        judged_at_ms=5,
        against="cs-lstm@shipped",
        won=False,
        reason="no better",
        live=Marks(1.0, 0.5, 2, 0),
        candidate=Marks(1.5, 0.25, 3, 1),
        planted=8,
        allowed_alerts=0.1,
        judged_on=TrainingRange(1, 2, 3, 4),
    )
    assert [store.add("g", model(1), verdict), store.add("g", model(2)), store.add("h", model(3))] == [
        "g@v1",
        "g@v2",
        "h@v1",
    ]
    assert store.load("g@v1").files() == model(1).files()
    assert store.load("g@v2").name == "g@v2"
    assert (store.verdict("g@v1"), store.verdict("g@v2")) == (verdict, None)
    assert store.live() == {}


def test_rollbacks_retrace_promotions_down_to_the_shipped_model(store):
    publish(store)
    store.add("g", model())
    publish(store)
    store.promote("g", "g@v3")
    assert store.live() == {"g": "g@v3"}
    assert [store.rollback("g"), store.rollback("g")] == ["g@v1", "cs-lstm@shipped"]
    assert store.live() == {"g": "cs-lstm@shipped"}
    with pytest.raises(TocsinError, match="no promotion to undo"):
        store.rollback("g")


def test_pruning_spares_the_newest_the_promoted_and_the_leased(store):
    for _ in range(4):
        publish(store)
    for _ in range(3):
        store.add("g", model())
    store.hold("partition 0", ["g@v1"])
    assert store.prune("g", 2) == ["g@v5", "g@v2"]
    assert store.versions() == {"g": ["g@v7", "g@v6", "g@v4", "g@v3", "g@v1"]}
    assert store.promotions() == {"g": ["g@v4", "g@v3", "cs-lstm@shipped"]}
    store.hold("partition 0", ["g@v4"])
    assert store.prune("g", 2) == ["g@v1"]


def test_a_lease_lapses_unless_renewed(store, monkeypatch):
    for _ in range(4):
        store.add("g", model())
    for day, owners in [(0, {"a": "g@v1", "b": "g@v2"}), (60, {"b": "g@v2"}), (91, {})]:
        monkeypatch.setattr(store_module, "_today", lambda day=day: day)
        for owner, name in owners.items():
            store.hold(owner, [name])
        assert store.prune("g", 2) == (["g@v1"] if day == 91 else [])


@pytest.mark.parametrize("step", range(1, 12))
def test_a_promotion_in_the_middle_of_pruning_is_spared_or_refused(tmp_path, monkeypatch, step):
    pruner, other = ModelStore(str(tmp_path)), ModelStore(str(tmp_path))
    for _ in range(3):
        pruner.add("g", model())
    calls, outcome = iter(range(1, 100)), []
    reaching = pruner._reaching

    def interrupted():
        if next(calls) == step:
            try:
                other.promote("g", "g@v1")
                outcome.append({"g": "g@v1"})
            except ModelError:
                outcome.append({})
        return reaching()

    monkeypatch.setattr(pruner, "_reaching", interrupted)
    pruner.prune("g", 2)
    assert outcome == [other.live()]
    assert ("g@v1" in other.versions()["g"]) == bool(other.live())


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("weights.safetensors", lambda content: content[:-1], "corrupt or truncated"),
        ("manifest.json", lambda content: content[:40], "damaged"),
        ("manifest.json", lambda content: content.replace(b'version": 2', b'version": 3'), "format 3"),
    ],
)
def test_a_damaged_version_is_refused_by_name(tmp_path, file, change, cause):
    store = ModelStore(str(tmp_path))
    publish(store)
    path = tmp_path / "versions" / store.add("g", model()) / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelError, match=f"g@v2 .*{cause}"):
        store.promote("g", "g@v2")
    assert store.live() == {"g": "g@v1"}


@pytest.mark.parametrize("name", ["g@v9", "g", "../versions/g@v1", "other@shipped", ""])
def test_only_stored_names_load(store, name):
    publish(store)
    with pytest.raises(ModelError, match="is not in the store"):
        store.load(name)


def test_a_newer_store_is_refused(tmp_path):
    store = ModelStore(str(tmp_path))
    publish(store)
    (tmp_path / "live" / "format-2").touch()
    for use in (store.live, lambda: store.add("g", model()), lambda: store.prune("g", 2)):
        with pytest.raises(TocsinError, match="has format 2"):
            use()


def test_an_unusable_address_is_named_without_its_password():
    with pytest.raises(TocsinError, match="nosuch://host/models") as caught:
        ModelStore("nosuch://user:secret@host/models")
    assert "secret" not in str(caught.value)


def test_trainers_at_once_get_versions_of_their_own(tmp_path):
    def train(number):
        store = ModelStore(str(tmp_path))
        name = publish(store, number)
        store.prune("g", 40)
        return name

    with ThreadPoolExecutor(8) as pool:
        names = list(pool.map(train, range(32)))
    store = ModelStore(str(tmp_path))
    assert [store.load(name).weights()["w"][0] for name in names] == list(range(32))
    assert store.live()["g"] in names


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.sampled_from(["add", "publish", "rollback", "prune", "hold"]), max_size=25))
def test_whatever_is_needed_stays_loadable(tmp_path_factory, steps):
    store = ModelStore(str(tmp_path_factory.mktemp("store")))
    stack, held, added = [], [], []
    for step in steps:
        if step in ("add", "publish"):
            added.append(store.add("g", model()))
        if step == "publish":
            store.promote("g", added[-1])
            stack.append(added[-1])
        elif step == "rollback" and stack:
            store.rollback("g")
            stack.pop()
        elif step == "hold":
            store.hold("instance", held := stack[-1:])
        elif step == "prune":
            store.prune("g", 2)
            stack = stack[-2:]
            assert set(store.versions().get("g", [])) == {*stack, *held, *added[-2:]}
        assert store.promotions().get("g", [None])[:-1] == stack[::-1]
    assert len(set(added)) == len(added)


# Runs one round of a trainer in a new process for each of its changes to the disk, and kills it there, in the middle of
# the file if it is writing one. Each leaves a store of its own.
KILLED_TRAINERS = """
    import itertools, os, shutil, signal, sys
    from pathlib import Path
    from fsspec.implementations.local import LocalFileSystem
    from stream.store import ModelStore

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def train(folder, fatal):
        store = ModelStore(folder)
        model, changes, write = store.load("g@v1"), itertools.count(), LocalFileSystem.pipe_file

        def torn(self, path, content):
            if next(changes) == fatal:
                try:
                    write(self, path, content[: len(content) // 2])
                finally:
                    die()
            write(self, path, content)

        LocalFileSystem.pipe_file = torn
        events = {"os.mkdir", "os.remove", "os.rmdir", "os.rename"}
        sys.addaudithook(lambda event, _: event in events and next(changes) == fatal and die())
        store.promote("g", store.add("g", model))
        store.prune("g", 2)

    for fatal in itertools.count():
        folder = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{fatal}")
        if not (child := os.fork()):
            train(folder, fatal)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
"""


@pytest.mark.parametrize("promoted_before", [True, False])
def test_a_trainer_killed_at_any_point_leaves_the_store_usable(tmp_path, promoted_before):
    before = ModelStore(str(tmp_path / "before"))
    for _ in range(3):
        publish(before) if promoted_before else before.add("g", model())
    script = textwrap.dedent(KILLED_TRAINERS)
    subprocess.run([sys.executable, "-c", script, tmp_path / "before", tmp_path / "after"], check=True, timeout=120)

    folders, lives = list((tmp_path / "after").iterdir()), set()
    assert len(folders) > 25
    for folder in folders:
        store = ModelStore(str(folder))
        live = store.live().get("g", "cs-lstm@shipped")
        lives.add(live)
        for name in {*store.versions()["g"], *store.promotions().get("g", [])} - {"cs-lstm@shipped"}:
            assert store.load(name).files() == model().files()
        name = publish(store, 7)
        store.prune("g", 2)
        assert store.load(store.live()["g"]).weights()["w"][0] == 7
        assert name != live
        assert store.rollback("g") == live
    assert lives == {"g@v3" if promoted_before else "cs-lstm@shipped", "g@v4"}
