"""Follows a deployment's output topics, whichever instances write them. It writes nothing and joins no group."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.events import Alert, decode_event
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire
from stream.ledger import Ledger
from stream.settings import Settings
from tocsin.survey import Survey, take_survey
from tocsin.ui.incidents import Incidents
from tocsin.ui.listing import Listing
from tocsin.ui.recent import Recent, decode_scores

SURVEY_S, SURVEY_LIMIT_S = 4, 60
FETCH_PAUSE_S = 0.25
KEPT_REJECTIONS = 200
REASON_CHARACTERS = 300


class Rejected(NamedTuple):
    published_ms: int
    cause: str
    reason: str
    source: str = ""


class _Rejection(msgspec.Struct):
    cause: str
    reason: str
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    @property
    def source(self) -> str:
        return f" ({self.topic}, partition {self.partition}, offset {self.offset})" if self.topic else ""


class Follower(Protocol):
    """Of a whole topic."""

    def read(self, fetched: Fetched) -> None: ...

    def forget(self) -> None:
        """The topic is gone, or has been made again."""


class Watcher:
    """It starts `backlog` scores before the end, and passes over scores rather than fall much further behind."""

    def __init__(self, settings: Settings, wire: Wire, backlog: int, capacity: int) -> None:
        self.settings, self.topics = settings, Topics.of(settings)
        self.incidents = Incidents()
        self.followers: dict[str, Follower] = {self.topics.incidents: self.incidents}  # by topic
        self.on_new_topics: Callable[[], None] = lambda: None
        self.rejections: deque[Rejected] = deque(maxlen=KEPT_REJECTIONS)
        self.survey: Survey | None = None
        self.trouble: str | None = None  # why the last survey failed
        self.caught_up = asyncio.Event()  # with all that the first survey found
        self._wire, self._backlog, self._capacity = wire, backlog, capacity
        self._cursors: dict[TopicPartition, Cursor] = {}
        self._goals: dict[TopicPartition, int] = {}
        self._topic_ids: dict[str, bytes] = {}
        self._fetcher = Fetcher(wire, "output", self._cursors.values, self._take, FETCH_PAUSE_S)
        self.ledger = Ledger(Alert)
        self._forget_scores()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fetcher.run())
            while True:
                try:
                    self._adopt(await asyncio.wait_for(take_survey(self.settings, self._wire), SURVEY_LIMIT_S))
                except TocsinError as error:
                    self.trouble = str(error)
                except TimeoutError, KafkaError:
                    self.trouble = f"Kafka at {self.settings.bootstrap} does not answer"
                await asyncio.sleep(SURVEY_S)

    @property
    def has_all_scores(self) -> bool:
        return self.settings.publish_scores == "all"

    @property
    def is_behind(self) -> bool:
        return any(cursor.fetch_offset < cursor.end_offset for cursor in self._cursors.values())

    def models(self) -> Counter[str]:
        """How many series each has scored last."""
        return Counter(one.model for one in self.listing.series.values())

    def warming_up(self) -> int:
        return sum(one.warming_up for one in self.listing.series.values())

    def alerts_of(self, identity: str) -> list[Alert]:
        alerts = [entry.event for entry in self.ledger if entry.series == identity]
        return sorted(alerts, key=lambda alert: alert.started_at)

    def _forget_scores(self) -> None:
        self.listing, self.scores_passed_over = Listing(self.settings.max_series), 0
        self.recent = Recent(self.listing, self._capacity)
        for entry in self.ledger:
            self.recent.note_alert(entry)

    def _forget(self, topic: str) -> None:
        """The next survey starts on the topic afresh."""
        for tp in [tp for tp in self._cursors if tp.topic == topic]:
            del self._cursors[tp]
            self._goals.pop(tp, None)
        self._topic_ids.pop(topic, None)
        if topic == self.topics.scores:
            self._forget_scores()
            self.on_new_topics()
        elif topic == self.topics.alerts:
            self.ledger = Ledger(Alert)
        elif topic == self.topics.rejected:
            self.rejections.clear()
        else:
            self.followers[topic].forget()

    def _adopt(self, survey: Survey) -> None:
        topics = self.topics
        reach = dict.fromkeys([topics.alerts, *self.followers], 2**62)
        reach |= {topics.rejected: KEPT_REJECTIONS, topics.scores: self._backlog}
        for topic in {tp.topic for tp in self._cursors.keys() - survey.offsets.keys()}:
            self._forget(topic)
        for topic, records in reach.items():
            partitions = survey.partitions(topic)
            for tp, offsets in partitions.items():
                share = max(1, records // len(partitions))
                start = max(offsets.start, offsets.stop - share)
                cursor = self._cursors.setdefault(tp, Cursor(tp, start))
                if cursor.fetch_offset < start - share:
                    self.scores_passed_over += (start - cursor.fetch_offset) * (topic == topics.scores)
                    cursor.fetch_offset = start
                if self.survey is None:
                    self._goals[tp] = offsets.stop
        self.survey, self.trouble = survey, None
        self._check_goals()
        self._fetcher.wake()

    async def _take(self, _: TopicPartition, fetch: Fetch[Cursor]) -> None:
        for cursor, fetched in fetch:
            topic = fetched.topic_partition.topic
            if self._cursors.get(fetched.topic_partition) is not cursor:
                continue
            # Not every broker gives its topics ids.
            has_shrunk = fetched.started_over and fetched.records.next_offset < fetched.asked_offset
            if has_shrunk or self._topic_ids.setdefault(topic, fetched.topic_id) != fetched.topic_id:
                self._forget(topic)
            elif topic in self.followers:
                self.followers[topic].read(fetched)
            elif topic == self.topics.alerts:
                for entry in self.ledger.read(fetched):
                    self.recent.note_alert(entry)
            elif topic == self.topics.rejected:
                self._note_rejections(fetched)
            else:
                for scores in decode_scores(fetched.records.values):
                    self.recent.add(scores)
            await asyncio.sleep(0)  # requests are answered in between
        self._check_goals()

    def _note_rejections(self, fetched: Fetched) -> None:
        records = list(zip(fetched.records.times_ms.tolist(), fetched.records.values, strict=True))
        for published_ms, value in records[-KEPT_REJECTIONS:]:
            with suppress(ValueError, RecursionError):
                event = msgspec.convert(decode_event(value or b""), _Rejection)
                self.rejections.append(
                    Rejected(published_ms, event.cause, event.reason[:REASON_CHARACTERS], event.source)
                )

    def _check_goals(self) -> None:
        if all(cursor.fetch_offset >= self._goals.get(tp, 0) for tp, cursor in self._cursors.items()):
            self.caught_up.set()
