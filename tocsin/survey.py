"""What the broker knows about a deployment: its topics, its instances and their lag. It only reads."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import kafka
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition
from kafka.admin import OffsetSpec

from stream.agents.sources import RouteState
from stream.agents.stalls import stalled_s
from stream.kafka import clients
from stream.kafka.topics import Topics, match_inputs, named_inputs
from stream.kafka.wire import Wire, now_ms
from stream.settings import Settings


@dataclass
class Survey:
    taken_ms: int
    brokers: int = 0
    instances: int = 0
    inputs: list[str] = field(default_factory=list)  # those that exist
    offsets: dict[TopicPartition, range] = field(default_factory=dict)  # of the records that each partition holds
    waiting: dict[TopicPartition, range] = field(default_factory=dict)  # and of those that no instance has dealt with
    watermark_ms: dict[TopicPartition, int] = field(
        default_factory=dict
    )  # all that was sent before has been dealt with
    stalled_s: dict[TopicPartition, int] = field(default_factory=dict)  # as the instances say
    unreadable: set[str] = field(default_factory=set)  # input topics that this user may not read
    behind_transaction: list[TopicPartition] = field(default_factory=list)  # all that waits there is behind an open one
    brokers_down: int = 0  # only Kafka 4 tells

    @property
    def lag_ms(self) -> int:
        return max(0, self.taken_ms - min(self.watermark_ms.values(), default=self.taken_ms))

    def partitions(self, topic: str) -> dict[TopicPartition, range]:
        return {tp: offsets for tp, offsets in self.offsets.items() if tp.topic == topic}

    def records(self, topics: Iterable[str]) -> int:
        return sum(len(offsets) for topic in topics for offsets in self.partitions(topic).values())

    def records_waiting(self, topics: Iterable[str]) -> int:
        return sum(len(self.waiting.get(tp, ())) for topic in topics for tp in self.partitions(topic))


async def take_survey(settings: Settings, wire: Wire) -> Survey:
    survey = await asyncio.to_thread(_ask_broker, settings)
    await wire.watch({tp.topic for tp in survey.offsets})
    with suppress(KafkaError):
        survey.unreadable = await wire.unreadable({*survey.inputs, *named_inputs(settings)})
    by_leader = defaultdict(list)
    for tp in survey.waiting:
        if tp.topic in survey.unreadable:
            survey.watermark_ms.pop(tp, None)
        else:
            by_leader[wire.leader(tp)].append(tp)
    for node, topic_partitions in by_leader.items():
        # An answer has room for only some of them, so the rest are asked for again.
        while topic_partitions:
            answers = await wire.fetch(node, {tp: survey.waiting[tp].start for tp in topic_partitions}, 0, "lag")
            oldest_ms = {one.topic_partition: int(one.records.times_ms[0]) for one in answers if one.records.values}
            for tp, time_ms in oldest_ms.items():
                # Some producers give a record its sample's time, which may be long before it was sent.
                survey.watermark_ms[tp] = max(time_ms, survey.watermark_ms.get(tp, 0))
            blocked = [
                one.topic_partition for one in answers if one.end_offset <= one.asked_offset < one.high_watermark
            ]
            survey.behind_transaction += blocked
            topic_partitions = (
                [tp for tp in topic_partitions if tp not in oldest_ms and tp not in blocked] if oldest_ms else []
            )
    return survey


def _ask_broker(settings: Settings) -> Survey:
    own, group = Topics.of(settings), settings.prefix
    with clients.admin(settings) as admin:
        survey, existing = Survey(now_ms()), admin.list_topics()
        brokers = admin.describe_cluster()["brokers"]
        survey.brokers, survey.brokers_down = len(brokers), sum(bool(one.get("is_fenced")) for one in brokers)
        survey.inputs = list(match_inputs(settings, existing))
        topics = [*survey.inputs, *(topic for topic in own if topic in existing)]
        if not topics:
            return survey
        survey.instances = len(clients.about_group(admin.describe_groups, group)["members"])
        commits = clients.about_group(admin.list_group_offsets, group)
        topic_partitions = [
            kafka.TopicPartition(topic["name"], number)
            for topic in admin.describe_topics(topics)
            for number in range(len(topic["partitions"]))
        ]
        first, end = (
            admin.list_partition_offsets(dict.fromkeys(topic_partitions, spec))
            for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
    for asked in topic_partitions:
        tp, commit = TopicPartition(*asked), commits.get(asked)
        held = survey.offsets[tp] = range(first[asked].offset, end[asked].offset)
        waiting = range(max(held.start, commit.offset if commit else 0), held.stop)
        if waiting and (tp.topic in survey.inputs or tp.topic == own.samples):
            survey.waiting[tp] = waiting
            if (state := RouteState.of(commit)) and state.watermark_ms:
                survey.watermark_ms[tp] = state.watermark_ms
            if commit and (seconds := stalled_s(commit.metadata)):
                survey.stalled_s[tp] = seconds
    return survey
