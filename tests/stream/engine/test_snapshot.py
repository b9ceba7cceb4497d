"""What release 0.1.0 stored opens whole."""

import json
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pytest

from detectors.errors import TocsinError
from detectors.model import Model
from stream.engine import snapshot
from stream.engine.engine import Engine
from stream.kafka import checkpoints
from stream.kafka.log import decode_record
from stream.samples import parse_key
from stream.settings import load_settings
from stream.store import ModelStore
from stream.texts import Texts
from tests.fixtures import plant
from tests.support.log import Log, cells
from tests.support.scoring import Result, daily, noise, runner, score, series

RELEASED = Path(plant.__file__).parent / "0.1.0"


def stored(name):
    return msgpack.unpackb((RELEASED / f"{name}.msgpack").read_bytes())


@pytest.fixture
def restored(tmp_path):
    (tmp_path / "tocsin.toml").write_text(plant.CONFIG)
    store = ModelStore(str(shutil.copytree(RELEASED / "store", tmp_path / "store")))

    def engines(name):
        dump = stored(name)
        for records, (_, metadata) in zip(dump["checkpoints"], dump["commits"], strict=True):
            pointer = json.loads(metadata)["checkpoint"]
            chunks = [value[12:] for offset, _, value in records if pointer["first"] <= offset <= pointer["last"]]
            engine = Engine(load_settings(tmp_path / "tocsin.toml"), runner(), store.load)
            engine.restore(checkpoints.from_chunks(chunks)[0])
            yield engine

    return engines


def go_on(engine, steps):
    """Gives the engine's own series their next samples."""
    outputs = []
    for key in [key for key in engine._catalog.names.series if key]:
        name, number = parse_key(key).name, int(parse_key(key).labels["n"])
        messages = [plant.message(name, number, step) for step in steps]
        rows = [
            (name, one["timestamp"], channel, value)
            for one in messages
            for channel, value in one.get("values", {"value": one.get("value")}).items()
        ]
        outputs.append(engine.process_file_chunk(replace(cells(rows), keys=Texts.of([key]))))
    return [*outputs, engine.finish()]


def test_series_stay_warm_and_open_alerts_end_under_their_ids(restored):
    published = [json.loads(value) for records in stored("alerting")["alerts"] for *_, value in records]
    ended = {alert["id"] for alert in published if alert["state"] == "resolved"}
    firing = {alert["id"]: alert["name"] for alert in published if alert["id"] not in ended}
    assert sorted(firing.values()) == ["pump", "queue"]
    engines = list(restored("alerting"))
    assert sum(engine.series_count for engine in engines) == len(plant.SERIES)
    assert {engine.models["queues"] for engine in engines} == {"queues@v2"}
    steps = range(plant.STOPPED_AT_STEP, plant.STOPPED_AT_STEP + 2 * plant.DAY_STEPS)
    result = Result([output for engine in engines for output in go_on(engine, steps)])
    assert not result.column("warming_up").any()
    assert result.rejections == []
    assert {alert.id: alert.end_reason for alert in result.alerts} == dict.fromkeys(firing, "recovered")


def test_records_of_the_samples_topic_replay_onto_their_checkpoint(restored):
    logs = [[decode_record(value) for *_, value in records] for records in stored("alerting")["samples"]]
    engines = list(restored("calm"))
    outputs = [engine.process(log) for engine, log in zip(engines, logs, strict=True)]
    result = Result(outputs + [engine.finish() for engine in engines])
    new = result.column("time_ms") >= plant.START_MS + plant.HISTORY_STEPS * plant.STEP_MS
    assert new.sum() == (plant.STOPPED_AT_STEP - plant.HISTORY_STEPS) * len(plant.SERIES)
    assert sorted((alert.name, int(alert.labels["n"])) for alert in result.fired) == sorted(plant.FAULTY)


@pytest.mark.parametrize("detector", ["cs-lstm", "curriculum", "tfcid"])
def test_trained_models_open_and_find_a_fault(detector):
    flow = daily(800) + noise(800)
    rpm = 10 * flow + 5 * noise(800, 1)
    flow[700:710] += 300
    result = score(series({"flow": flow, "rpm": rpm}), model=Model.load(RELEASED / "models" / detector, detector))
    assert [row for row in result.fired_rows if row > 690] == [pytest.approx(700, abs=4)]


def small_snapshot():
    log = Log(rule=[{"name": "b", "detector": "curriculum"}])
    log.send([("a", log.now_ms, "value", 1.0), ("b", log.now_ms, "value", 1.0)])
    log.wait(3)
    engine = log.engine()
    engine.process(log.records)
    return log, engine.snapshot()


def test_a_change_of_the_layout_takes_a_new_format_version():
    document = json.loads(small_snapshot()[1]["document"].tobytes())
    fields = {name: sorted(field[:3] for field in layout) for name, layout in document["layouts"].items()}
    checksum = zlib.crc32(json.dumps([sorted(document), fields], sort_keys=True).encode())
    assert (snapshot.FORMAT_VERSION, checksum) == (2, 4200918969)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"order.channels"', b'"order.others"', "order.channels"),
        (b'"rival_ms"', b'"other_ms"', "order.series.other_ms"),
        (b'"format_version":2', b'"format_version":3', "format 3"),
    ],
)
def test_a_snapshot_that_does_not_fit_is_refused_and_never_half_read(old, new, cause):
    log, arrays = small_snapshot()
    arrays["document"] = np.frombuffer(arrays["document"].tobytes().replace(old, new), np.uint8)
    with pytest.raises(TocsinError, match=cause):
        log.engine().restore(arrays)
