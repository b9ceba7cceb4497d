"""The records of the control topic: who did what, when and why."""

import secrets
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgpack
import msgspec

from stream.events import Alert
from stream.samples import describe, parse_key, series_key

FORMAT_VERSION = 1

type Verdict = Literal["fine", "real", "normal"]


class Selector(msgspec.Struct, frozen=True):
    """Patterns, as in a rule; or else the keys of some series."""

    name: str = "*"
    labels: dict[str, str] = {}
    keys: frozenset[bytes] | None = None

    @classmethod
    def exactly(cls, keys: Iterable[bytes]) -> Selector:
        return cls(keys=frozenset(keys))

    def matches(self, name: str, labels: dict[str, str]) -> bool:
        if self.keys is not None:
            return series_key(name, labels) in self.keys
        return _fits(name, self.name) and all(
            label in labels and _fits(labels[label], pattern) for label, pattern in self.labels.items()
        )

    def matches_key(self, key: bytes) -> bool:
        if self.keys is not None:
            return key in self.keys
        series = parse_key(key)
        return self.matches(series.name, series.labels)

    def __str__(self) -> str:
        if self.keys is None:
            return describe(self.name, self.labels)
        first = describe(*msgspec.structs.astuple(parse_key(min(self.keys)))) if self.keys else "no series"
        return first + f" and {len(self.keys) - 1:,} more" * (len(self.keys) > 1)


def _fits(text: str, pattern: str) -> bool:
    """A name that is copied from an alert matches itself, whatever brackets it holds."""
    return text == pattern or fnmatchcase(text, pattern)


class SetRules(msgspec.Struct, tag="rules"):
    rules: dict[str, Any]  # as `Settings.rule_document` gives them
    at_start: bool = False  # an instance was started with them


class Silence(msgspec.Struct, tag="silence"):
    series: Selector
    until_ms: int
    learns: bool = True


class Ack(msgspec.Struct, tag="ack"):
    incident: str


class Feedback(msgspec.Struct, tag="feedback"):
    subject: str  # the id of an alert or an incident
    verdict: Verdict
    alerts: list[Alert]  # their latest events, so that it means the same whatever the engines remember


class Forget(msgspec.Struct, tag="forget"):
    series: Selector


class Undo(msgspec.Struct, tag="undo"):
    action: str


type Deed = SetRules | Silence | Ack | Feedback | Forget | Undo


class Action(msgspec.Struct):
    id: str
    at_ms: int
    by: str
    why: str
    deed: SetRules | Silence | Ack | Feedback | Forget | Undo


def new_id() -> str:
    return secrets.token_hex(6)


def encode_action(action: Action) -> bytes:
    return msgpack.packb({"version": FORMAT_VERSION, **msgspec.to_builtins(action, builtin_types=[bytes])})
