"""On three brokers that replicate each other."""

import asyncio
import random
import subprocess

import pytest
from aiokafka.structs import TopicPartition

from stream.kafka import wire
from tests.support.cluster import Cluster
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.faults import CONFIG, FAULTS, Chaos

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_requests_leave_a_frozen_broker_for_the_new_leader_without_waiting_to_time_out(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "REQUEST_LIMIT_MS", 3_600_000)
    with Deployment(cluster.bootstrap, tmp_path, CONFIG) as deployment:
        own, tp = deployment.wire, TopicPartition(deployment.input_topic, 0)
        deployment.send([b"before"], partition=0)
        frozen, said = own.leader(tp), set()

        async def read():
            while not any(one.records.values for one in await own.fetch(own.leader(tp), {tp: 1}, 500, "read")):
                said.update(own.troubles.lasting)

        async def scenario():
            async with asyncio.timeout(LIMIT_S):
                await asyncio.gather(read(), own.send(own.batches(tp.topic, [b"during"], partition=0)))

        with cluster.frozen(frozen):
            deployment.run(scenario())
            status = deployment.spawn("status", stdout=subprocess.PIPE).communicate(timeout=LIMIT_S)[0]
        assert f"use broker {frozen}" in said
        assert "3 brokers, 1 down" in status
        cluster.wait_until_in_sync()
        assert set(deployment.raw(tp.topic)) == {b"before", b"during"}


def test_an_instance_that_is_frozen_past_its_session_again_and_again_scores_everything(cluster, tmp_path):
    with (
        Deployment(cluster.bootstrap, tmp_path, CONFIG + 'stall_timeout = "1h"') as deployment,  # without the guard
        Chaos(deployment, cluster, random.Random(0)) as chaos,
    ):
        for _ in range(4):
            chaos.inflict("freeze_all_instances")
        wait_for(lambda: deployment.events("alerts"), "an alert to compare")
        chaos.verify()


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(
            ("refuse_output", "kill_instance", "kill_worker", "freeze_worker", "wrong_clock"), id="the quick kinds"
        ),
        pytest.param(FAULTS, id="every kind", marks=pytest.mark.long),
    ],
)
def test_after_faults_the_output_is_that_of_an_unbroken_replay(cluster, tmp_path, faults):
    with (
        Deployment(cluster.bootstrap, tmp_path, CONFIG) as deployment,
        Chaos(deployment, cluster, random.Random(0)) as chaos,
    ):
        for fault in faults:
            chaos.inflict(fault)
        chaos.settle()
        chaos.verify()

        cluster.kill()
        [instance] = chaos.running
        wait_for(lambda: "unreachable" in instance.log.rpartition("again")[2], "the outage in the log")
        assert instance.stop() == 0
        assert "Traceback" not in instance.log
        cluster.start()
