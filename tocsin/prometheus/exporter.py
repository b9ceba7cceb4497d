"""`tocsin export`: from the scores and incidents topics to remote write. Its position is a consumer group's offsets."""

import struct
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

import msgspec
import structlog
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from detectors.errors import TocsinError
from stream.events import Incident, decode_event
from stream.kafka import clients
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.kafka.troubles import Troubles
from stream.kafka.wire import now_ms
from stream.ledger import Ledger, Position
from stream.rules import Rule
from stream.samples import STALE_BITS, parse_key
from stream.settings import Settings
from tocsin.prometheus.exported import Labels, Score, ScoreSeries, incident_labels
from tocsin.prometheus.remote import Point, Remote

POLL_MS, COMMIT_LIMIT_MS = 1000, 10_000
# The broker gathers scores for a moment, so that requests are few and full.
POLLING = {"max_poll_records": 20_000, "fetch_min_bytes": 1 << 19, "fetch_max_wait_ms": 500}
INCIDENTS_EVERY_S = 15
# Prometheus is sure to take only what is within an hour of its newest sample. One from the future would count as that,
# and make it refuse its own scrapes.
MOST_AGE_MS, MOST_AHEAD_MS = 55 * 60_000, 60_000
STALE = struct.unpack("<d", STALE_BITS.to_bytes(8, "little"))[0]

log = structlog.get_logger()


class Exporter:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics, self._remote = settings, Topics.of(settings), Remote(settings)
        names = settings.export_names or (["*"] if settings.export_labels else [])
        self._choices = [Rule(name=name, labels=settings.export_labels or {}) for name in names]
        self._is_chosen = lru_cache(settings.max_series)(self._matches)
        self._series: dict[bytes, ScoreSeries] = {}
        self._channel_count, self._troubles = 0, Troubles()
        self._ledger, self._open, self._incidents_due = Ledger(Incident), set[Labels](), 0.0

    def run(self) -> None:
        settings, topics = self._settings, self._topics
        wanted = [topics.incidents, *[topics.scores] * bool(self._choices)]
        counts = ensure_topics(settings, {topic: own_configs(settings)[topic] for topic in wanted})
        topic_partitions = {topic: [TopicPartition(topic, index) for index in range(counts[topic])] for topic in wanted}
        try:
            with closing(clients.consumer(settings, group_id=f"{settings.prefix}.export", **POLLING)) as consumer:
                consumer.assign([tp for own in topic_partitions.values() for tp in own])
                consumer.seek_to_beginning(*topic_partitions[topics.incidents])
                self._resume(consumer, topic_partitions.get(topics.scores, []))
                self._follow(consumer, consumer.end_offsets(topic_partitions[topics.incidents]))
        except KafkaError as error:
            raise TocsinError(f"cannot read {' and '.join(wanted)}: {error}") from None

    def _resume(self, consumer: KafkaConsumer, topic_partitions: list[TopicPartition]) -> None:
        """Where it left off, unless those scores are too old by now."""
        if not topic_partitions:
            log.info("exporting incidents only; --name and --label choose series whose scores to export too")
            return
        if self._settings.publish_scores != "all":
            log.warning('only anomalous scores can be exported; bands need publish_scores = "all"')
        ends, fresh = (
            consumer.end_offsets(topic_partitions),
            consumer.offsets_for_times(dict.fromkeys(topic_partitions, now_ms() - MOST_AGE_MS)),
        )
        for tp in topic_partitions:
            first = fresh[tp].offset if fresh[tp] else ends[tp]
            committed = consumer.committed(tp) or 0
            consumer.seek(tp, committed if first < committed <= ends[tp] else first)

    def _follow(self, consumer: KafkaConsumer, incident_ends: dict[TopicPartition, int]) -> None:
        log.info("ready", to=self._remote.host)
        while True:
            began, points = time.monotonic(), list[Point]()
            polled = [record for records in consumer.poll(POLL_MS).values() for record in records]
            for record in polled:
                if record.topic == self._topics.incidents:
                    self._note_incident(record)
                elif self._is_chosen(record.key):
                    points += self._score_points(record)
            # Part of the topic would show incidents as open that ended long ago.
            incident_ends = {tp: end for tp, end in incident_ends.items() if consumer.position(tp) < end}
            if not incident_ends and began >= self._incidents_due:
                points += self._incident_points()
                self._incidents_due = began + INCIDENTS_EVERY_S
                self._forget_idle_series()
            self._remote.write(points)
            if polled:
                self._commit(consumer)

    def _commit(self, consumer: KafkaConsumer) -> None:
        try:
            consumer.commit(timeout_ms=COMMIT_LIMIT_MS)
        except KafkaError as error:
            self._troubles.begin("save the position", error)
        else:
            self._troubles.end("save the position")

    def _matches(self, key: bytes | None) -> bool:
        with suppress(ValueError):
            series = parse_key(key or b"")
            return any(choice.matches(series.name, series.labels) for choice in self._choices)
        return False

    def _score_points(self, record: Any) -> Iterator[Point]:
        try:
            score = msgspec.convert(decode_event(record.value or b""), Score)
        except ValueError, RecursionError:
            return  # someone else's message
        if score.is_own_export:
            return
        if not -MOST_AHEAD_MS <= now_ms() - score.timestamp <= MOST_AGE_MS:
            self._remote.leave_out(f"their time is over {MOST_AGE_MS // 60_000} minutes ago, or in the future")
            return
        series = self._series.get(record.key) or ScoreSeries(score, self._settings.prefix)
        for channel in (channel for channel in score.channels if channel not in series.bands):
            if self._channel_count < self._settings.export_max_channels:
                series.add_channel(channel)
                self._series[record.key], self._channel_count = series, self._channel_count + 1
            else:
                self._remote.leave_out("export_max_channels has been reached")
        if series.bands and score.timestamp > series.last_ms:  # the pipeline repeats itself after a crash
            series.last_ms = score.timestamp
            yield from ((labels, score.timestamp, value) for labels, value in series.values(score))

    def _forget_idle_series(self) -> None:
        oldest_ms = now_ms() - MOST_AGE_MS
        self._series = {key: series for key, series in self._series.items() if series.last_ms >= oldest_ms}
        self._channel_count = sum(len(series.bands) for series in self._series.values())

    def _note_incident(self, record: Any) -> None:
        with suppress(ValueError, RecursionError):
            event = msgspec.convert(decode_event(record.value or b""), Incident)
            if self._ledger.add(event, Position(record.partition, record.offset, record.timestamp)):
                self._incidents_due = 0

    def _incident_points(self) -> list[Point]:
        """Each open incident's size, and a stale marker for those that have ended. Times are the wall clock's."""
        firing, time_ms = self._ledger.firing.values(), now_ms()
        sizes = {incident_labels(entry, self._settings.prefix): float(entry.event.series_count) for entry in firing}
        ended, self._open = self._open - sizes.keys(), set(sizes)
        return [(labels, time_ms, value) for labels, value in (sizes | dict.fromkeys(ended, STALE)).items()]
