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
    through_ms: dict[TopicPartition, int] = field(default_factory=dict)  # all that was sent before has been dealt with
    stalled_s: dict[TopicPartition, int] = field(default_factory=dict)  # as the instances say
    unreadable: set[str] = field(default_factory=set)  # input topics that this user may not read
    behind_transaction: list[TopicPartition] = field(default_factory=list)  # all that waits there is behind an open one
    brokers_down: int = 0  # only Kafka 4 tells

    @property
    def lag_ms(self) -> int:
        return max(0, self.taken_ms - min(self.through_ms.values(), default=self.taken_ms))

    def partitions(self, topic: str) -> dict[TopicPartition, range]:
        return {place: offsets for place, offsets in self.offsets.items() if place.topic == topic}

    def records(self, topics: Iterable[str]) -> int:
        return sum(len(offsets) for topic in topics for offsets in self.partitions(topic).values())

    def records_waiting(self, topics: Iterable[str]) -> int:
        return sum(len(self.waiting.get(place, ())) for topic in topics for place in self.partitions(topic))


async def take_survey(settings: Settings, wire: Wire) -> Survey:
    survey = await asyncio.to_thread(_ask_broker, settings)
    await wire.watch({place.topic for place in survey.offsets})
    with suppress(KafkaError):
        survey.unreadable = await wire.unreadable({*survey.inputs, *named_inputs(settings)})
    by_leader = defaultdict(list)
    for place in survey.waiting:
        if place.topic in survey.unreadable:
            survey.through_ms.pop(place, None)
        else:
            by_leader[wire.leader(place)].append(place)
    for node, places in by_leader.items():
        # An answer has room for only some of them, so the rest are asked for again.
        while places:
            answers = await wire.fetch(node, {place: survey.waiting[place].start for place in places}, 0, "lag")
            oldest_ms = {one.place: int(one.records.times_ms[0]) for one in answers if one.records.values}
            for place, time_ms in oldest_ms.items():
                # Some producers give a record its sample's time, which may be long before it was sent.
                survey.through_ms[place] = max(time_ms, survey.through_ms.get(place, 0))
            blocked = [one.place for one in answers if one.end_offset <= one.asked_offset < one.high_watermark]
            survey.behind_transaction += blocked
            places = [place for place in places if place not in oldest_ms and place not in blocked] if oldest_ms else []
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
        places = [
            kafka.TopicPartition(topic["name"], number)
            for topic in admin.describe_topics(topics)
            for number in range(len(topic["partitions"]))
        ]
        first, end = (
            admin.list_partition_offsets(dict.fromkeys(places, spec))
            for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
    for asked in places:
        place, commit = TopicPartition(*asked), commits.get(asked)
        held = survey.offsets[place] = range(first[asked].offset, end[asked].offset)
        waiting = range(max(held.start, commit.offset if commit else 0), held.stop)
        if waiting and (place.topic in survey.inputs or place.topic == own.samples):
            survey.waiting[place] = waiting
            if (state := RouteState.of(commit)) and state.through_ms:
                survey.through_ms[place] = state.through_ms
            if commit and (seconds := stalled_s(commit.metadata)):
                survey.stalled_s[place] = seconds
    return survey
