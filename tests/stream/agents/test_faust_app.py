"""What faust_app.py assumes of Faust and aiokafka, against a real broker."""

import asyncio
import threading
import weakref
from contextlib import asynccontextmanager
from functools import partial

import pytest
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents.faust_app import App
from stream.kafka import clients
from stream.kafka.topics import ensure_topics
from tests.support.deployment import LIMIT_S, Deployment


class Member:
    def __init__(self):
        self.calls, self.assignments, self.errors = [], asyncio.Queue(), asyncio.Queue()

    async def route(self, fetch):
        if isinstance(fetch, Exception):
            raise fetch
        if isinstance(fetch, asyncio.Event):
            await fetch.wait()
        self.calls.append(("route", fetch))

    async def score(self, fetch):
        self.calls.append(("score", fetch))

    async def track(self, fetch):
        self.calls.append(("track", fetch))

    async def revoked(self):
        self.calls.append(("revoked", None))

    async def assigned(self, topic_partitions, generation):
        self.assignments.put_nowait((topic_partitions, generation))

    def fail(self, error):
        self.errors.put_nowait(error)


@asynccontextmanager
async def joined(deployment):
    member = Member()
    app = App(deployment.settings, [deployment.input_topic], member)
    await app.start()
    try:
        yield app, member, *await member.assignments.get()
    finally:
        try:
            await app.leave()
        finally:
            await app.stop()


@pytest.fixture
def deployment(bootstrap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Deployment(bootstrap, tmp_path, 'partitions = 2\nsession_timeout = "4s"') as deployment:
        deployment.source = TopicPartition(deployment.input_topic, 1)
        yield deployment


def test_each_fetch_reaches_its_agent_whole_and_faust_itself_neither_fetches_nor_commits(deployment):
    deployment.send([b"left where it is"] * 4)
    fetch = [object()]

    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, topic_partitions, _):
            assert {tp.topic for tp in topic_partitions} == {deployment.input_topic, deployment.topics.samples}
            member.calls.clear()
            for _ in range(3):
                await app.deliver(deployment.source, fetch)
            await app.deliver(TopicPartition(deployment.topics.samples, 0), fetch)
            await app.keep_membership()
            assert member.calls == [("route", fetch)] * 3 + [("score", fetch)]
            assert app.consumer._thread._consumer._fetcher._fetch_task.done()

            kept = weakref.ref(large := Member())
            for one in (large, "later", "latest"):
                await app.deliver(deployment.source, one)
            del large
            member.calls.clear()
            assert kept() is None

    deployment.run(scenario())
    assert deployment.committed(deployment.input_topic) == {}
    with clients.admin(deployment.settings) as admin:
        assert admin.describe_groups([deployment.prefix])[deployment.prefix]["members"] == []
    assert [path.name for path in deployment.folder.iterdir()] == ["tocsin.toml"]


def test_an_exception_in_an_agent_is_reported_and_nothing_after_it_is_handled(deployment):
    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, _, _):
            error = ValueError("a bug")
            deliveries = [asyncio.create_task(app.deliver(deployment.source, fetch)) for fetch in (error, "next")]
            assert await member.errors.get() is error
            await app.deliver(TopicPartition(deployment.topics.samples, 0), "other agent")
            assert ("route", "next") not in member.calls
            assert not any(delivery.done() for delivery in deliveries)
            for delivery in deliveries:
                delivery.cancel()

    deployment.run(scenario())


def test_fetches_that_a_rebalance_overtakes_are_handled_all_the_same(deployment):
    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, _, _):
            fetches = [busy := asyncio.Event(), "queued", "queued too"]
            deliveries = asyncio.gather(*(app.deliver(deployment.source, fetch) for fetch in fetches))
            app.rejoin()
            await member.assignments.get()
            busy.set()
            await deliveries
            assert [fetch for call, fetch in member.calls if call == "route"] == fetches

    deployment.run(scenario())


def test_a_cancelled_delivery_frees_its_agent_and_is_undone(deployment):
    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, _, _):
            undone, fetches = [], ["done", asyncio.Event(), "queued"]
            deliveries = [
                asyncio.create_task(app.deliver(deployment.source, fetch, partial(undone.append, fetch)))
                for fetch in fetches
            ]
            await deliveries[0]
            for delivery in deliveries:
                delivery.cancel()
            await app.deliver(deployment.source, "next")
            assert undone == fetches[1:]
            assert [fetch for call, fetch in member.calls if call == "route"] == ["done", "next"]

    deployment.run(scenario())


def test_a_new_input_rebalances_and_then_a_commit_of_the_old_generation_is_refused(deployment):
    other = f"{deployment.prefix}-other"
    ensure_topics(deployment.settings, {other: {}})

    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, _, old):
            await app.commit_offsets({deployment.source: OffsetAndMetadata(7, "pointer")}, old)
            member.calls.clear()
            await app.follow([deployment.input_topic, other])
            topic_partitions, new = await member.assignments.get()
            assert new > old
            assert TopicPartition(other, 0) in topic_partitions
            await app.deliver(TopicPartition(other, 0), "fetch")
            assert member.calls == [("revoked", None), ("route", "fetch")]

            late = {deployment.source: OffsetAndMetadata(9, "late")}
            with pytest.raises(KafkaError):
                await app.commit_offsets(late, old)
            # One that has not yet heard of the rebalance is stopped by the broker.
            coordinator = app.consumer._thread._consumer._coordinator
            await app._in_thread(lambda _: set_generation(coordinator, old))
            with pytest.raises(KafkaError):
                await app.commit_offsets(late, old)
            assert await app.committed([deployment.source]) == {deployment.source: (7, "pointer")}

    async def set_generation(coordinator, generation):
        coordinator.generation = generation

    deployment.run(scenario())


def test_input_topics_may_change_while_the_coordinator_is_looked_for(deployment):
    other = f"{deployment.prefix}-other"
    ensure_topics(deployment.settings, {other: {}})

    async def scenario():
        async with asyncio.timeout(LIMIT_S), joined(deployment) as (app, member, *_):
            is_looking, may_find = threading.Event(), threading.Event()

            async def lose_it(consumer):
                coordinator, find = consumer._coordinator, consumer._coordinator.ensure_coordinator_known

                async def find_late():
                    if asyncio.current_task() is coordinator._coordination_task:
                        is_looking.set()
                        await asyncio.to_thread(may_find.wait, LIMIT_S)
                    await find()

                coordinator.ensure_coordinator_known = find_late
                coordinator.coordinator_dead()

            await app._in_thread(lose_it)
            await asyncio.to_thread(is_looking.wait, LIMIT_S)
            await app.follow([deployment.input_topic, other])
            may_find.set()
            while member.assignments.empty():
                await app.keep_membership()
                await asyncio.sleep(0.1)
            assert other in {tp.topic for tp in member.assignments.get_nowait()[0]}

    deployment.run(scenario())
