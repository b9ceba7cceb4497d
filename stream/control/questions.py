"""What a command asks every lane, and how each replies to that or to an action."""

from typing import Any

import msgspec

from stream.control.actions import Selector


class Count(msgspec.Struct, tag="count"):
    """How many series match, and if none does, what there is instead."""

    series: Selector


class Preview(msgspec.Struct, tag="preview"):
    """For how many series these rules would change each key."""

    rules: dict[str, Any]


class Explain(msgspec.Struct, tag="explain"):
    series: Selector


class Latest(msgspec.Struct, tag="latest"):
    """The time of the latest sample of each series."""

    series: Selector


class Explanation(msgspec.Struct):
    key: bytes
    sentences: list[str]


class Reply(msgspec.Struct, omit_defaults=True):
    id: str  # of the action, the question or the backfill
    series: int = 0  # that it touched or matched
    names: list[str] = []  # of the series that there are, if something may match none
    examples: list[bytes] = []  # and the keys of some whose name matches
    counts: dict[str, int] = {}
    matched_rules: list[int] = []  # indexes of those that match a series
    explanations: list[Explanation] = []
    latest_ms: dict[bytes, int] = {}
    error: str = ""
    partition: int = 0
    lane: str = ""
    lanes: int = 1  # of its partition
    version: int = 1
