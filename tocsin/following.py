"""Reading the alerts topic, for people."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import msgspec
import numpy as np
from kafka import TopicPartition
from kafka.errors import KafkaError
from rich.text import Text

from detectors.errors import TocsinError
from stream.encode import decode_event
from stream.events import Alert
from stream.kafka import clients
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.settings import Settings
from tocsin.commands.console import printable

# A crash repeats only its last moments.
REMEMBERED_EVENTS = 100_000


def follow_alerts(
    settings: Settings, *, only_new: bool = False, wait: bool = True, is_over: Callable[[], bool] = bool
) -> Iterator[dict[str, Any]]:
    """Alert events, without repeats. Unless told to `wait` for more, it ends with those that exist now."""
    topic = Topics.of(settings).alerts
    count = ensure_topics(settings, {topic: own_configs(settings)[topic]})[topic]
    places, seen = [TopicPartition(topic, partition) for partition in range(count)], dict[tuple[str, str], None]()
    try:
        with closing(clients.consumer(settings)) as consumer:
            consumer.assign(places)
            ends = consumer.end_offsets(places)
            for place in places if only_new else ():
                consumer.seek(place, ends[place])
            while not is_over() and (wait or any(consumer.position(place) < ends[place] for place in places)):
                for record in (record for records in consumer.poll(500).values() for record in records):
                    try:
                        event = decode_event(record.value or b"")
                        alert = msgspec.convert(event, Alert, strict=False)
                    except msgspec.DecodeError:
                        continue  # someone else's message
                    if (alert.id, alert.state) not in seen:
                        seen[alert.id, alert.state] = None
                        yield event
                    if len(seen) > REMEMBERED_EVENTS:
                        seen = dict.fromkeys(list(seen)[REMEMBERED_EVENTS // 2 :])
    except KafkaError as error:
        raise TocsinError(f"cannot read {topic}: {error}") from None


def alert_line(event: dict[str, Any]) -> Text:
    is_firing = event["state"] == "firing"
    moment = np.datetime64(event["fired_at" if is_firing else "ended_at"], "ms").astype("datetime64[s]")
    return Text.assemble(
        (f"{moment}Z ", "dim"),
        (f"{event['state']:<9}", "bold red" if is_firing else "green"),
        printable(event["summary"]),
        ("" if is_firing else f" ({event['end_reason']})", "dim"),
    )
