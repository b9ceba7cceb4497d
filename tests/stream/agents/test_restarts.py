import json
import random
import signal
from pathlib import Path

from aiokafka.structs import TopicPartition

from stream.agents.score_state import FAST, ScoreState
from stream.kafka import clients
from stream.kafka.batches import pack
from tests.support.deployment import LIMIT_S, Deployment, is_gone, wait_for
from tests.support.oracle import START_MS, assert_as_replayed, assert_same, message, replayed, sample_of


def test_a_messy_backlog_read_by_two_instances_scores_as_the_clean_stream_does(bootstrap, tmp_path):
    """A day of one series among others, unkeyed over 6 partitions, with 5% duplicates and local shuffling."""
    rng = random.Random(0)
    clean = [message(series, step) for step in range(1440) for series in range(4)]
    repeated = [(place, one) for place, one in enumerate(clean) for _ in range(1 + (rng.random() < 0.05))]
    messy = [one for _, one in sorted(repeated, key=lambda entry: entry[0] + rng.uniform(0, 40))]
    with Deployment(bootstrap, tmp_path, input_partitions=6) as deployment:
        instances = [deployment.start(), deployment.start()]
        wait_for(lambda: all("input_partitions=3" in one.wait_until_ready().log for one in instances), "a fair share")
        # One instance reads its half of the day while the other's half is still a backlog.
        instances[1].process.send_signal(signal.SIGSTOP)
        deployment.send(messy)
        wait_for(lambda: instances[0].metric("tocsin_held_values"), "samples to be held")
        instances[1].process.send_signal(signal.SIGCONT)
        assert_as_replayed(deployment, clean)
        assert deployment.events("rejected") == []

        deployment.send([message(1, 700) | {"timestamp": message(1, 700)["timestamp"] + 1}])
        assert deployment.events("rejected", 1)[0]["cause"] == "late"
        wait_for(lambda: sum(one.metric("tocsin_rejected_total", cause="late") for one in instances) == 1, "the count")

        # Stopped together, each still leaves a checkpoint of all that it has published.
        for instance in instances:
            instance.process.terminate()
        assert [instance.process.wait(LIMIT_S) for instance in instances] == [0, 0]
        commits = deployment.committed(deployment.topics.samples).values()
        saved = [ScoreState.of(commit).lanes[FAST].checkpoint.log_offset for commit in commits]
        assert saved == [commit.offset for commit in commits]
        assert not any("Traceback" in instance.log for instance in instances)


def test_backlogs_whose_records_are_stamped_in_seconds_lose_nothing(bootstrap, tmp_path):
    """Kafka takes those for 1970. The first backlog meets a new deployment, and the second a restart."""
    # Enough for several fetches and ticks, in which the sparser partition runs ahead.
    count, values = 6000, {f"c{channel}": 1 for channel in range(100)}
    config = 'partitions = 1\npublish_scores = "anomalous"'

    def work_off(steps):
        for partition, own in enumerate((steps[::4], [step for step in steps if step % 4])):
            messages = [{"name": "m", "timestamp": START_MS + 1000 * step, "values": values} for step in own]
            batches = pack([json.dumps(one).encode() for one in messages], START_MS // 1000, first=partition)
            deployment.run(deployment.wire.send([(TopicPartition(deployment.input_topic, n), b) for n, b in batches]))
        instance = deployment.start()
        wait_for(lambda: deployment.events("rejected") or instance.metric("tocsin_samples_scored_total") == count, "it")
        assert deployment.events("rejected")[:1] == []
        assert instance.stop() == 0

    with Deployment(bootstrap, tmp_path, config, input_partitions=2) as deployment:
        work_off(range(count))
        work_off(range(count, 2 * count))


def test_clean_stops_leave_nothing_behind_and_later_starts_cope_with_what_has_changed(bootstrap, tmp_path):
    messages = [message(series, step) for step in range(600) for series in range(4)]
    shared_memory = set(Path("/dev/shm").glob("*"))
    with Deployment(bootstrap, tmp_path, "partitions = 1") as deployment:
        deployment.send(messages[:620])  # in the middle of an incident
        first = deployment.start()
        deployment.events("scores", 620)
        workers = first.workers()
        assert first.stop(signal.SIGINT) == 0
        assert workers
        assert all(map(is_gone, workers))
        assert set(Path("/dev/shm").glob("*")) <= shared_memory
        assert "Traceback" not in first.log

        # The checkpoint alone is enough, also under other settings.
        committed = deployment.committed(deployment.topics.samples)[0].offset
        deployment.run(deployment.wire.delete_before(TopicPartition(deployment.topics.samples, 0), committed, "test"))
        deployment.send(messages[620:1600])
        second = deployment.start(TOCSIN_OUTPUT_FORMAT="msgpack", TOCSIN_MAX_SERIES="9")
        assert assert_as_replayed(deployment, messages[:1600]) == (0, 0)
        assert deployment.raw(deployment.topics.scores)[-1][:1] != b"{"
        assert second.stop() == 0

        # Without its checkpoint, it warms up again from the log.
        deployment.run(deployment.wire.delete_before(TopicPartition(deployment.topics.checkpoints, 0), -1, "test"))
        third = deployment.start(TOCSIN_PUBLISH_SCORES="anomalous").wait_until_ready()
        assert third.metric("tocsin_checkpoints_lost_total") == 1
        assert third.metric("tocsin_series") == 4
        deployment.send(messages[1600:])
        rest = {sample_of(one) for one in messages[1600:]}
        expected = [one for one in replayed(messages[620:], deployment.settings)[0] if one["score"] >= 1]
        expected = [one for one in expected if sample_of(one) in rest]
        assert expected
        published = deployment.until(
            "scores", lambda one: sample_of(one) in rest, sample_of, set(map(sample_of, expected))
        )
        assert_same(published, expected, sample_of)

        with clients.admin(deployment.settings) as admin:
            admin.create_partitions({deployment.topics.samples: 2})
        assert third.process.wait(LIMIT_S) == 1
        assert "had 1 partitions and now has 2" in third.log
        assert "Traceback" not in third.log
