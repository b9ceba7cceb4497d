"""Follows a deployment's output topics, whichever instances write them. It writes nothing and joins no group."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.encode import decode_event
from stream.events import Alert
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire
from stream.ledger import Ledger
from stream.settings import Settings
from tocsin.survey import Survey, take_survey
from tocsin.ui.listing import Listing
from tocsin.ui.recent import Recent, decode_scores

SURVEY_S = 4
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


class Watcher:
    """It starts `backlog` scores before the end, and passes over scores rather than fall much further behind."""

    def __init__(self, settings: Settings, wire: Wire, backlog: int, capacity: int) -> None:
        self.settings, self.topics = settings, Topics.of(settings)
        self.ledger, self.listing = Ledger(Alert), Listing(settings.max_series)
        self.recent = Recent(self.listing, capacity)
        self.rejections: deque[Rejected] = deque(maxlen=KEPT_REJECTIONS)
        self.survey: Survey | None = None
        self.trouble: str | None = None  # why the last survey failed
        self.scores_passed_over = 0
        self.caught_up = asyncio.Event()  # with all that the first survey found
        self._wire, self._backlog = wire, backlog
        self._cursors: dict[TopicPartition, Cursor] = {}
        self._goals: dict[TopicPartition, int] = {}
        self._fetcher = Fetcher(wire, "output", self._cursors.values, self._take, FETCH_PAUSE_S)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fetcher.run())
            while True:
                try:
                    self._adopt(await take_survey(self.settings, self._wire))
                except TocsinError as error:
                    self.trouble = str(error)
                await asyncio.sleep(SURVEY_S)

    def models(self) -> Counter[str]:
        """How many series each has scored last."""
        return Counter(one.model for one in self.listing.series.values())

    def warming_up(self) -> int:
        return sum(one.warming_up for one in self.listing.series.values())

    def _adopt(self, survey: Survey) -> None:
        topics = self.topics
        reach = {topics.alerts: 2**62, topics.rejected: KEPT_REJECTIONS, topics.scores: self._backlog}
        for place in self._cursors.keys() - survey.offsets.keys():
            del self._cursors[place]
        for topic, records in reach.items():
            partitions = survey.partitions(topic)
            for place, offsets in partitions.items():
                share = max(1, records // len(partitions))
                start = max(offsets.start, offsets.stop - share)
                cursor = self._cursors.setdefault(place, Cursor(place, start))
                if cursor.fetch_offset < start - share:
                    self.scores_passed_over += (start - cursor.fetch_offset) * (topic == topics.scores)
                    cursor.fetch_offset = start
                if self.survey is None:
                    self._goals[place] = offsets.stop
        self.survey, self.trouble = survey, None
        self._check_goals()
        self._fetcher.wake()

    async def _take(self, _: TopicPartition, fetch: Fetch[Cursor]) -> None:
        for _cursor, fetched in fetch:
            if fetched.place.topic == self.topics.alerts:
                for entry in self.ledger.read(fetched):
                    self.recent.note_alert(entry)
            elif fetched.place.topic == self.topics.rejected:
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
        if all(cursor.fetch_offset >= self._goals.get(place, 0) for place, cursor in self._cursors.items()):
            self.caught_up.set()
