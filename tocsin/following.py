"""Reading alerts and incidents, for people."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, Literal

import msgspec
from kafka import TopicPartition
from kafka.errors import KafkaError
from rich.console import Console
from rich.text import Text

from detectors.errors import TocsinError
from stream.events import Alert, Incident, decode_event
from stream.kafka import clients
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.samples import moment
from stream.settings import Settings
from tocsin.commands.console import printable

# A crash repeats only its last moments.
REMEMBERED_EVENTS = 100_000
STATES = {"firing": ("fired_at", "bold red"), "updated": ("updated_at", "yellow"), "resolved": ("ended_at", "green")}


type Kind = Literal["alerts", "incidents"]


def print_events(settings: Settings, kind: Kind, only_new: bool, wait: bool, as_json: bool) -> None:
    console = Console(soft_wrap=True)
    with suppress(KeyboardInterrupt):
        for event in follow_events(settings, kind, only_new=only_new, wait=wait):
            if as_json:
                print(json.dumps(event), flush=True)
            else:
                console.print(event_line(event))


def follow_events(
    settings: Settings, kind: Kind, *, only_new: bool = False, wait: bool = True, is_over: Callable[[], bool] = bool
) -> Iterator[dict[str, Any]]:
    """Events, without repeats. Unless told to `wait` for more, it ends with those that exist now."""
    topic = getattr(Topics.of(settings), kind)
    count = ensure_topics(settings, {topic: own_configs(settings)[topic]})[topic]
    topic_partitions, seen = (
        [TopicPartition(topic, partition) for partition in range(count)],
        dict[tuple[Any, ...], None](),
    )
    try:
        with closing(clients.consumer(settings)) as consumer:
            consumer.assign(topic_partitions)
            ends = consumer.end_offsets(topic_partitions)
            for tp in topic_partitions if only_new else ():
                consumer.seek(tp, ends[tp])
            while not is_over() and (wait or any(consumer.position(tp) < ends[tp] for tp in topic_partitions)):
                for record in (record for records in consumer.poll(500).values() for record in records):
                    try:
                        event = decode_event(record.value or b"")
                        msgspec.convert(event, Alert if kind == "alerts" else Incident, strict=False)
                    except msgspec.DecodeError:
                        continue  # someone else's message
                    if (identity := (event["id"], event["state"], event.get("updated_at"))) not in seen:
                        seen[identity] = None
                        yield event
                    if len(seen) > REMEMBERED_EVENTS:
                        seen = dict.fromkeys(list(seen)[REMEMBERED_EVENTS // 2 :])
    except KafkaError as error:
        raise TocsinError(f"cannot read {topic}: {error}") from None


def event_line(event: dict[str, Any]) -> Text:
    (field, style), reason = STATES[event["state"]], event.get("end_reason")
    return Text.assemble(
        (f"{moment(event[field])} {printable(event['id'])} ", "dim"),
        (f"{event['state']:<9}", style),
        printable(event["summary"]),
        (f" ({reason})" if reason and reason not in event["summary"] else "", "dim"),
        (f" (acknowledged by {printable(by)})" if (by := event.get("acknowledged_by")) and not reason else "", "dim"),
    )
