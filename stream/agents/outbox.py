"""Publishing: events into record batches, and those to Kafka while this instance is sure of its partitions."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from stream.agents.metrics import Metrics
from stream.encode import Encoder
from stream.events import Output, Rejection
from stream.incidents.pacing import Report
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.pulses import encode_report
from stream.kafka.topics import Topics
from stream.kafka.wire import Batch, Wire
from stream.samples import parse_key, series_key
from stream.settings import Settings
from stream.texts import Texts


@dataclass
class Parcel:
    """Batches, and what to count once they are acknowledged."""

    batches: list[Batch] = field(default_factory=list)
    scored: int = 0
    alerts: Counter[tuple[str, str]] = field(default_factory=Counter)
    incidents: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)


class Lease:
    """Each accepted commit proves that the partitions are ours, and they stay so for a session timeout at least.

    An instance that wakes from a long freeze finds the lease over, and stays quiet instead of repeating old output.
    """

    def __init__(self) -> None:
        self._until = 0.0
        self._renewed = asyncio.Event()

    def is_held(self) -> bool:
        return time.monotonic() < self._until

    def hold_until(self, until: float) -> None:
        self._until = until
        self._renewed.set()

    async def held(self) -> None:
        while not self.is_held():
            self._renewed.clear()
            await self._renewed.wait()


class Outbox:
    def __init__(self, settings: Settings, wire: Wire, metrics: Metrics) -> None:
        self.lease = Lease()
        self._wire, self._metrics, self._topics = wire, metrics, Topics.of(settings)
        self._encoder = Encoder(settings.output_format)
        self._only_anomalous = settings.publish_scores == "anomalous"

    def parcel(self, output: Output, report: Report | None = None) -> Parcel:
        """Thread-safe."""
        parcel, rejections = Parcel(), list(output.rejections)
        columns: list[Texts] = []
        pieces: list[Texts] = []
        for scores in output.scores:
            parcel.scored += len(scores.score)
            if self._only_anomalous:
                scores = scores.take(np.flatnonzero(scores.score >= 1))
            if len(scores.score):
                columns.append(Texts.of(scores.key.tolist()))
                pieces.append(self._encoder.scores(scores, columns[-1]))
        self._add(parcel, self._topics.scores, Texts.joined(columns), Texts.joined(pieces), rejections)
        keys = [series_key(alert.name, alert.labels) for alert in output.alerts]
        self._add(parcel, self._topics.alerts, keys, list(map(self._encoder.event, output.alerts)), rejections)
        parcel.batches += self._wire.batches(
            self._topics.rejected, list(map(self._encoder.event, rejections)), partition=0
        )
        parcel.batches += self._wire.batches(
            self._topics.members, list(map(self._encoder.event, output.members)), partition=0
        )
        if output.incidents:
            keys = [incident.id.encode() for incident in output.incidents]
            messages = list(map(self._encoder.event, output.incidents))
            parcel.batches += self._wire.batches(self._topics.incidents, messages, keys)
            parcel.incidents.update(incident.state for incident in output.incidents)
        if output.replies:
            replies = list(map(msgspec.msgpack.encode, output.replies))
            parcel.batches += self._wire.batches(self._topics.replies, replies, partition=0)
        if report:
            parcel.batches += self._wire.batches(self._topics.pulses, encode_report(report), partition=0)
        parcel.alerts.update((alert.kind, alert.state) for alert in output.alerts)
        parcel.rejected.update(rejection.cause for rejection in rejections)
        return parcel

    def _add(
        self, parcel: Parcel, topic: str, keys: Sequence[bytes], messages: Sequence[bytes], rejections: list[Rejection]
    ) -> None:
        batches = self._wire.batches(topic, messages, keys)
        # Kafka would refuse such an event for ever. It takes a thousand channels with very long names.
        is_full = any(len(batch) > MAX_VALUE_BYTES for _, batch in batches)
        if is_full and Texts.of(messages).sizes.max() > MAX_VALUE_BYTES:
            fitting = []
            for key, message in zip(keys, messages, strict=True):
                if len(message) <= MAX_VALUE_BYTES:
                    fitting.append((message, key))
                else:
                    reason = f"an event of {parse_key(key).name} for {topic} takes over {MAX_VALUE_BYTES} bytes"
                    rejections.append(Rejection("limit", reason, original=message))
            batches = self._wire.batches(topic, [message for message, _ in fitting], [key for _, key in fitting])
        parcel.batches += batches

    async def send(self, parcel: Parcel) -> None:
        """Returns when Kafka has acknowledged all of it, however long that takes."""
        if parcel.batches:
            await self.lease.held()
            await self._wire.send(parcel.batches)
        metrics = self._metrics
        metrics.scored.inc(parcel.scored)
        for (kind, state), count in parcel.alerts.items():
            metrics.alerts.labels(kind, state).inc(count)
        for state, count in parcel.incidents.items():
            metrics.incidents.labels(state).inc(count)
        for cause, count in parcel.rejected.items():
            metrics.rejected.labels(cause).inc(count)
        for tp, batch in parcel.batches:
            metrics.written.labels(tp.topic).inc(len(batch))
