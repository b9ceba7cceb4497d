"""One instance on real Kafka. The tests share it, each with series of its own."""

import csv
import gzip
import json
import os
import re
from pathlib import Path

import msgpack
import numpy as np
import pytest
from aiokafka.structs import TopicPartition

from detectors.model import Model
from detectors.registry import shipped_model
from stream.kafka import clients
from stream.kafka.topics import ensure_topics
from stream.store import ModelStore
from tests.stream.kafka.their_batches import their_batch
from tests.support.deployment import Deployment, wait_for
from tests.support.oracle import START_MS, alert_of, assert_as_replayed, assert_same, message

CONFIG = """
partitions = 2
model_poll = "0.3s"
reorder_wait = "0.5s"
max_series = 400

[[input]]
topics = ["$PREFIX-in"]

[[input]]
pattern = "$PREFIX-lines-.*"
format = "influx"

[[rule]]
name = "retrained"
group = "pumps"
"""


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory):
    with Deployment(bootstrap, tmp_path_factory.mktemp("pipeline"), CONFIG) as deployment:
        paths = [str(Path(__file__).parents[2] / "support" / "poison"), os.environ.get("PYTHONPATH")]
        deployment.start(PYTHONPATH=os.pathsep.join(filter(None, paths))).wait_until_ready()
        yield deployment


@pytest.fixture
def instance(deployment):
    return deployment.instances[0]


def test_produce_and_run_give_what_replay_gives_and_alerts_prints_it(deployment):
    file, scores_file, alerts_file = (deployment.folder / name for name in ("flow.csv", "scores.jsonl", "alerts.jsonl"))
    steps = [step for step in range(600) if step % 97]
    with file.open("w") as text:
        rows = [
            (one["timestamp"], f"p{n}", one["value"]) for step in steps for n in (1, 2) if (one := message(n, step))
        ]
        csv.writer(text).writerows([("timestamp", "pump", "value"), *rows])
    assert f"{len(rows):,} samples" in deployment.tocsin("produce", file)
    deployment.tocsin("replay", file, "--scores", scores_file, "--alerts", alerts_file)
    scores, alerts = (
        [json.loads(line) for line in path.read_text().splitlines()] for path in (scores_file, alerts_file)
    )

    def sample_of(score):
        return score["labels"]["pump"], score["timestamp"]

    assert len(alerts) >= 4
    assert assert_same(deployment.events("scores", len(rows), name="flow"), scores, sample_of) == 0
    assert assert_same(deployment.events("alerts", len(alerts), name="flow"), alerts, alert_of) == 0
    printed = deployment.tocsin("alerts", "--no-follow")
    assert all(alert["summary"] in printed for alert in alerts)


def test_a_bad_record_is_rejected_with_its_place_and_bytes_and_its_neighbours_are_scored(deployment, instance):
    good = [message(1, step, "neighbour") for step in range(3)]
    huge_label = {**good[0], "labels": {"text": "x" * 20_000}}
    deployment.send([good[0], b"{not json", good[1], huge_label, b"[" * 100_000, good[2]], partition=1)
    deployment.events("scores", 3, name="neighbour")
    [malformed] = deployment.events("rejected", 1, original="{not json")
    assert (malformed["cause"], malformed["topic"], malformed["partition"]) == ("malformed", deployment.input_topic, 1)
    assert deployment.events("rejected", 1, offset=malformed["offset"] + 2)[0]["cause"] == "limit"
    deployment.events("rejected", 1, offset=malformed["offset"] + 3)

    deployment.send([{**good[0], "timestamp": START_MS - 1}])
    assert "neighbour" in deployment.events("rejected", 1, cause="late")[0]["reason"]
    wait_for(lambda: instance.metric("tocsin_rejected_total", cause="late") == 1, "the count")


def test_stray_messages_tombstones_and_unreadable_batches_in_the_samples_topic_stop_nothing(deployment):
    tp = TopicPartition(deployment.topics.samples, 0)
    bomb = their_batch([bytes(1 << 18)] * 260, flags=1, body=gzip.compress)
    _, bomb_at, stray_at = deployment.run(
        deployment.wire.send([(tp, batch) for batch in (their_batch([None]), bomb, their_batch([b"stray"]))])
    )
    assert deployment.events("rejected", 1, original="stray")[0]["topic"] == tp.topic
    assert [one["offset"] for one in deployment.events("rejected", topic=tp.topic)] == [bomb_at, stray_at]


def test_an_event_too_large_for_kafka_stops_nothing(deployment):
    # Each control character takes one byte in msgpack, and six in JSON.
    values = {f"{index}" + "\x01" * 500: 1.0 for index in range(400)}
    deployment.send([msgpack.packb({"name": "wide", "timestamp": START_MS, "values": values})])
    wait_for(lambda: any("wide" in event["reason"] for event in deployment.events("rejected")), "its rejection")


def test_compressed_input_is_scored_and_aborted_transactions_are_not(deployment):
    options = {"transactional_id": deployment.prefix, "compression_type": "gzip"}
    producer = deployment.producer(**options)
    producer.init_transactions()
    for name, end in (("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)):
        producer.begin_transaction()
        for step in range(20):
            producer.send(deployment.input_topic, json.dumps(message(1, step, name)).encode(), partition=0)
        producer.flush()
        end()
    producer.close()
    deployment.events("scores", 20, name="committed")
    assert deployment.events("scores", name="aborted") == []


def test_a_topic_that_comes_to_match_a_pattern_is_read_in_its_format_also_when_it_is_made_anew(deployment):
    topic = f"{deployment.prefix}-lines-a"
    lines = [b"cpu,host=a idle=%d %d" % (step, (START_MS + step * 1000) * 10**6) for step in range(12)]
    ensure_topics(deployment.settings, {topic: {}})
    deployment.send(lines[:10], topic=topic, partition=0)
    assert deployment.events("scores", 10, name="cpu")[9]["channels"]["idle"]["value"] == 9

    with clients.admin(deployment.settings) as admin:
        admin.delete_topics([topic])
    wait_for(lambda: topic not in deployment.run(deployment.wire.all_topics()), "the deletion")
    deployment.run(deployment.wire.watch([topic]))
    assert topic not in deployment.run(deployment.wire.all_topics())
    ensure_topics(deployment.settings, {topic: {}})
    deployment.send(lines[10:], topic=topic, partition=0)
    assert len(deployment.events("scores", 12, name="cpu")) == 12


def test_a_promotion_switches_the_model_and_one_that_does_not_load_is_refused_once(deployment, instance):
    store, shipped, steps = ModelStore(deployment.settings.model_store), shipped_model("cs-lstm"), iter(range(10**6))

    def model_now():
        sample = message(1, next(steps), "retrained")
        deployment.send([sample])
        return deployment.events("scores", 1, name="retrained", timestamp=sample["timestamp"])[0]["model"]

    assert model_now() == "cs-lstm@shipped"
    store.promote("pumps", store.add("pumps", shipped))
    wait_for(lambda: model_now() == "pumps@v1", "the switch")
    assert instance.metric("tocsin_model_info", group="pumps", model="pumps@v1") == 1
    wait_for(lambda: list(Path(deployment.settings.model_store).glob("leases/*@pumps@v1")), "a lease")

    about = {"detector": "cs-lstm", "settings": shipped.manifest.settings}
    store.promote("pumps", store.add("pumps", Model.build("bad", {"other": np.ones(1, np.float32)}, **about)))
    wait_for(lambda: instance.metric("tocsin_models_refused"), "the refusal")
    assert model_now() == "pumps@v1"
    store.rollback("pumps")
    store.rollback("pumps")
    wait_for(lambda: model_now() == "cs-lstm@shipped", "the rollback")
    assert len(re.findall("refused a model.*pumps@v2", instance.log)) == 1


def test_a_batch_that_keeps_failing_is_narrowed_to_its_series_and_the_rest_go_on(deployment, instance):
    healthy = [message(series, step, "healthy") for step in range(300) for series in range(8)]
    poisoned = [message(1, step, "poisoned") | ({"value": 666.666} if step == 200 else {}) for step in range(300)]
    deployment.send(healthy[:1200] + poisoned[:150])
    deployment.events("scores", 150, name="poisoned")
    deployment.send(healthy[1200:] + poisoned[150:])
    assert assert_as_replayed(deployment, healthy) == (0, 0)

    def accounted_for():
        return len(deployment.events("rejected", cause="failed") + deployment.events("scores", name="poisoned")) == 300

    wait_for(accounted_for, "each sample to be scored or rejected")
    assert all("poisoned" in event["reason"] for event in deployment.events("rejected", cause="failed"))
    assert re.search(r"quarantined.*poisoned\{n=1\}", instance.log)
    assert instance.metric("tocsin_series_set_aside") == 1


def test_a_flood_of_new_series_is_turned_away_and_known_ones_are_still_scored(deployment, instance):
    deployment.send([message(1, 0, "known")])
    deployment.events("scores", 1, name="known")
    deployment.send([message(series, 0, "flood") for series in range(1000)])
    wait_for(lambda: instance.metric("tocsin_rejected_total", cause="limit") >= 600, "the rejections")
    deployment.send([message(1, 1, "known")])
    deployment.events("scores", 2, name="known")
    assert instance.metric("tocsin_series") == instance.metric("tocsin_series_limit") == 400


def test_all_input_ends_up_committed_and_torch_is_loaded_only_for_a_gpu(deployment, instance):
    deployment.send([b"one more"])

    def committed():
        return sum(commit.offset for commit in deployment.committed(deployment.input_topic).values())

    wait_for(lambda: committed() >= len(deployment.raw(deployment.input_topic)), "the commit")
    assert instance.metric("tocsin_workers", detector="cs-lstm") == len(instance.workers()) == 1
    if (maps := Path(f"/proc/{instance.process.pid}/maps")).exists():
        assert "libtorch" not in maps.read_text()
        worker_maps = Path(f"/proc/{instance.workers()[0].pid}/maps").read_text()
        assert ("libtorch" in worker_maps) == ("libcuda.so" in worker_maps)
