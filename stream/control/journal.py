"""What the control topic adds up to: every action in its order, and what is in force."""

from contextlib import suppress

import msgpack
import msgspec
import structlog
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.control.actions import FORMAT_VERSION, Action, Feedback, SetRules, Silence, Undo, encode_action
from stream.kafka.log import NewerFormat
from stream.kafka.reading import to_end
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire
from stream.log_records import Act, Record
from stream.settings import Settings

_LANE = "control"

log = structlog.get_logger()


class Journal:
    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}  # by id
        self.taken_back: set[str] = set()
        self.rules: Action | None = None  # the latest that set them
        self._started_with: dict | None = None
        self._offset = 0

    @property
    def last_id(self) -> str:
        return next(reversed(self.actions), "")

    async def catch_up(self, wire: Wire, settings: Settings, wait_ms: int = 0) -> None:
        """With `wait_ms`, it waits that long for news."""
        tp = TopicPartition(Topics.of(settings).control, 0)
        if wait_ms:
            for fetched in await wire.fetch(wire.leader(tp), {tp: self._offset}, wait_ms, _LANE):
                self.read(fetched)
                if self._offset >= fetched.end_offset:
                    return
        if wait_ms or wire.partition_count(tp.topic):
            async for fetched in to_end(wire, tp, self._offset, _LANE):
                self.read(fetched)

    async def record(self, wire: Wire, settings: Settings, action: Action) -> None:
        await wire.send(wire.batches(Topics.of(settings).control, [encode_action(action)], partition=0), "actions")

    def read(self, fetched: Fetched) -> None:
        """Repeats change nothing, and nor do other people's messages."""
        self._offset = fetched.records.next_offset
        for value in filter(None, fetched.records.values):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                fields = msgpack.unpackb(value)
                if (version := fields["version"]) > FORMAT_VERSION:
                    topic = fetched.topic_partition.topic
                    raise NewerFormat(f"{topic} holds format {version}; this tocsin reads {FORMAT_VERSION}: upgrade it")
                self.add(msgspec.convert(fields, Action))

    def add(self, action: Action) -> None:
        if self.actions.setdefault(action.id, action) is not action:
            return
        if isinstance(deed := action.deed, Undo):
            self.taken_back.add(deed.action)
        elif isinstance(deed, SetRules):
            try:
                Settings.model_construct().with_rules(deed.rules)
            except TocsinError as error:
                log.error("passing over an action's rules", action=action.id, cause=str(error))
                return
            self.rules, self._started_with = action, deed.rules if deed.at_start else self._started_with

    def settings(self, own: Settings) -> Settings:
        """With the rules in force."""
        return own.with_rules(self.rules.deed.rules) if self.rules and isinstance(self.rules.deed, SetRules) else own

    def is_edited(self, own: Settings) -> bool:
        """Whether these rules are other than those that the last instance was started with."""
        return own.rule_document() != self._started_with

    def silences(self, now_ms: int) -> list[Action]:
        return [one for one in self._standing() if isinstance(one.deed, Silence) and one.deed.until_ms > now_ms]

    def feedback(self, subject: str | None = None) -> list[Action]:
        """On one alert or incident, or else on all."""
        return [
            one for one in self._standing() if isinstance(one.deed, Feedback) and subject in (None, one.deed.subject)
        ]

    def acts_after(self, acted: str) -> list[Record]:
        """For an engine whose last action was this. One that the topic no longer holds came before all that it does."""
        ids = list(self.actions)
        later = ids[ids.index(acted) + 1 :] if acted in self.actions else ids
        return [Act(after, self.actions[one]) for after, one in zip([acted, *later], later, strict=False)]

    def _standing(self) -> list[Action]:
        return [action for action in self.actions.values() if action.id not in self.taken_back]
