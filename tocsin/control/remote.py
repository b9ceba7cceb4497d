"""Actions and questions, from outside the pipeline. Each call returns once every lane has replied."""

import asyncio
import getpass
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Any, NamedTuple, Self

import msgspec
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.control.actions import (
    Ack,
    Action,
    Deed,
    Feedback,
    Forget,
    Selector,
    SetRules,
    Silence,
    Undo,
    Verdict,
    encode_action,
    new_id,
)
from stream.control.journal import Journal
from stream.control.questions import Count, Explain, Latest, Preview, Reply
from stream.engine.silence import INPUT
from stream.events import Alert, Incident, Members, decode_event
from stream.incidents.pulse import RULED
from stream.kafka import clients
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.log import encode_record
from stream.kafka.reading import to_end
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire, now_ms
from stream.ledger import Ledger
from stream.log_records import Ask, Record
from stream.rules import milliseconds
from stream.samples import describe, parse_key, series_key
from stream.settings import Settings
from tocsin.control.replies import Replies
from tocsin.control.wording import nearest

PATIENCE_S = 30
# A record of the log wraps an action, and Kafka wraps that.
MOST_ACTION_BYTES = MAX_VALUE_BYTES - 10_000
LONGEST_NOTE = 1000


class Outcome(NamedTuple):
    id: str  # of the action
    touched: int  # series


class Remote:
    def __init__(
        self, settings: Settings, by: str | None = None, why: str = "", patience_s: float = PATIENCE_S
    ) -> None:
        if max(len(by or ""), len(why)) > LONGEST_NOTE:
            raise TocsinError(f"who and why may each take {LONGEST_NOTE} characters")
        self.settings, self.topics, self.journal = settings, Topics.of(settings), Journal()
        self._by, self._why, self._runner = by, why, asyncio.Runner()
        self._patience_s = patience_s

    def __enter__(self) -> Self:
        clients.check_connection(self.settings)
        self.wire = self.run(Wire(self.settings, self.topics, self._patience_s).__aenter__())
        self.partitions = self.wire.partition_count(self.topics.samples)
        try:
            if not (self.partitions and self.wire.partition_count(self.topics.control)):
                prefix = self.settings.prefix
                raise TocsinError(f"no pipeline has run with the prefix {prefix} on this broker: start `tocsin run`")
            self.run(self.journal.catch_up(self.wire, self.settings))
        except TocsinError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.run(self.wire.__aexit__())
        self._runner.close()

    def run[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._runner.run(work)

    def replies(self, identity: str) -> Replies:
        """Those that are published from now on."""
        return self.run(Replies(self.settings, self.wire, self.partitions, identity).start())

    def write(self, records: Iterable[Record], partitions: Iterable[int]) -> None:
        """To the log."""
        values, wire = list(map(encode_record, records)), self.wire
        if max(map(len, values)) > MAX_VALUE_BYTES:
            raise TocsinError(f"that takes more than the {MAX_VALUE_BYTES:,} bytes of a record: name fewer series")
        self.run(wire.send([b for own in partitions for b in wire.batches(self.topics.samples, values, None, own)]))

    def ask(self, question: Count | Preview | Explain | Latest, limit_s: float | None = None) -> list[Reply]:
        replies = self.replies(identity := new_id())
        self.write([Ask(identity, question)], range(self.partitions))
        return self.run(replies.from_all("Nothing was changed.", limit_s))

    def matched(self, question: Count | Explain) -> list[Reply]:
        """A match of none is an error."""
        replies, series = self.ask(question), question.series
        if any(reply.series for reply in replies):
            return replies
        if keys := sorted(chain.from_iterable(reply.examples for reply in replies)):
            known, wanted = [describe(*msgspec.structs.astuple(parse_key(key))) for key in keys], str(series)
        else:
            known, wanted = sorted({name for reply in replies for name in reply.names}), series.name.strip("*")
        raise TocsinError(f"no series matches {series}; {nearest(wanted, known)}")

    def set_rules(self, document: dict[str, Any]) -> Outcome:
        return self._act(SetRules(document))

    def silence(self, series: Selector, duration: timedelta, learns: bool = True) -> Outcome:
        if series.name != INPUT:  # which has alerts, and is no series
            self.matched(Count(series))
        return self._act(Silence(series, now_ms() + milliseconds(duration), learns))

    def forget(self, series: Selector) -> Outcome:
        self.matched(Count(series))
        return self._act(Forget(series))

    def ack(self, incident: str) -> Outcome:
        ledger = self.ledger(Incident)
        if (event := find(ledger, incident)) is None:
            raise TocsinError(f"there is no incident {incident}; `tocsin incidents` lists them")
        if event.state == "resolved":
            raise TocsinError(f"incident {event.id} has ended")
        outcome = self._act(Ack(event.id))
        self._await(ledger, event.id, lambda now: now.acknowledged_by == self.by)
        return Outcome(outcome.id, event.series_count)

    def feedback(self, subject: str, verdict: Verdict) -> Outcome:
        """On the alert or the incident with this id. That of a large incident takes several actions."""
        incidents, alerts = self.ledger(Incident), self.ledger(Alert)
        if (event := find(incidents, subject) or find(alerts, subject)) is None:
            raise TocsinError(f"there is no incident or recent alert {subject}; `tocsin incidents` lists them")
        judged = [event] if isinstance(event, Alert) else self._alerts_of(event, alerts, incidents)
        firing = {one.kind for one in judged if one.state == "firing"}
        if verdict == "normal" and not firing.isdisjoint(RULED):
            raise TocsinError(
                f"in {event.id} a `limit` or a `full` is firing, which never becomes normal: change its rule"
            )
        if verdict == "normal" and "anomaly" not in firing:
            raise TocsinError(f"{event.id} has no anomaly that is still firing, so there is no change to accept")
        if earlier := self.journal.feedback(event.id):
            self.undo(earlier[0].id)
        if verdict == "normal":
            judged = [one for one in judged if (one.kind, one.state) == ("anomaly", "firing")]
        outcomes = [self._act(Feedback(event.id, verdict, some)) for some in _portions(judged)]
        if verdict != "real" and isinstance(event, Incident):
            self._await(incidents, event.id, lambda _: False)
        return Outcome(outcomes[0].id, sum(outcome.touched for outcome in outcomes))

    def undo(self, identity: str) -> Outcome:
        """Of a silence or of feedback, given the action's id or that of what the feedback was on."""
        journal = self.journal
        action = journal.actions.get(identity) or next(iter(journal.feedback(identity)), None)
        if action is None:
            raise TocsinError(f"there is no action {identity}; `tocsin actions` lists them")
        if action.id in journal.taken_back:
            raise TocsinError(f"action {action.id} has been taken back already")
        if not isinstance(action.deed, Silence | Feedback):
            raise TocsinError(f"only silences and feedback can be taken back, and action {action.id} is neither")
        actions = journal.feedback(action.deed.subject) if isinstance(action.deed, Feedback) else [action]
        outcomes = [self._act(Undo(one.id)) for one in actions]
        return Outcome(action.id, sum(outcome.touched for outcome in outcomes))

    def members(self, incident: str) -> list[bytes]:
        """The keys of all its series."""

        async def read() -> list[bytes]:
            keys = []
            async for fetched in to_end(self.wire, TopicPartition(self.topics.members, 0), 0, "members"):
                for value in (value for value in fetched.records.values if value and incident.encode() in value):
                    with suppress(ValueError):
                        if (members := msgspec.convert(decode_event(value), Members)).incident == incident:
                            keys += [series_key(one.name, one.labels) for one in members.series]
            return list(dict.fromkeys(keys))

        return self.run(read())

    def ledger[Event: Alert | Incident](self, kind: type[Event]) -> Ledger[Event]:
        ledger = Ledger(kind)
        self.run(ledger.catch_up(self.wire, self.topics.alerts if kind is Alert else self.topics.incidents))
        return ledger

    @property
    def by(self) -> str:
        with suppress(OSError):  # a container's user may have no name
            return self._by or getpass.getuser()
        return "unknown"

    def _act(self, deed: Deed) -> Outcome:
        action = Action(new_id(), now_ms(), self.by, self._why, deed)
        if len(encode_action(action)) > MOST_ACTION_BYTES:
            raise TocsinError(f"that action takes more than {MOST_ACTION_BYTES:,} bytes, and was not recorded")
        replies = self.replies(action.id)
        self.run(self.journal.record(self.wire, self.settings, action))
        self.journal.add(action)
        later = f"Action {action.id} is recorded, and takes effect there once the pipeline gets to it."
        return Outcome(action.id, sum(reply.series for reply in self.run(replies.from_all(later))))

    def _alerts_of(self, incident: Incident, alerts: Ledger[Alert], incidents: Ledger[Incident]) -> list[Alert]:
        keys = {*self.members(incident.id), *(series_key(one.name, one.labels) for one in incident.series)}
        last_ms = incident.updated_at if incident.state == "resolved" else 2**62
        # A series that has gone on to lead an incident of its own is judged with that.
        later = (one.event for one in incidents if incident.fired_at < one.event.fired_at <= last_ms)
        keys -= {series_key(one.series[0].name, one.series[0].labels) for one in later}
        return [
            alert
            for alert in (entry.event for entry in alerts)
            if alert.started_at <= last_ms
            and (alert.ended_at is None or alert.ended_at >= incident.started_at)
            and series_key(alert.name, alert.labels) in keys
        ]

    def _await(self, ledger: Ledger[Incident], identity: str, is_done: Callable[[Incident], bool]) -> None:
        """Until the incident has ended, or is as wanted. The incident agent hears of an action after the lanes."""
        deadline = time.monotonic() + PATIENCE_S
        while (entry := ledger.firing.get(identity)) and not is_done(entry.event):
            if time.monotonic() > deadline:
                raise TocsinError(f"the action is recorded, and incident {identity} does not show it yet")
            time.sleep(0.2)
            self.run(ledger.catch_up(self.wire, self.topics.incidents))


def find[Event: Alert | Incident](ledger: Ledger[Event], identity: str) -> Event | None:
    entry = ledger.firing.get(identity) or ledger.ended.get(identity)
    return entry.event if entry else None


def _portions(alerts: list[Alert]) -> Iterator[list[Alert]]:
    portion, size = list[Alert](), 0
    for alert in alerts:
        own_size = len(msgspec.msgpack.encode(alert))
        if portion and size + own_size > MOST_ACTION_BYTES // 2:
            yield portion
            portion, size = [], 0
        portion.append(alert)
        size += own_size
    yield portion
