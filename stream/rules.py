"""Rules: which series they match, and what they choose for them."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from detectors.errors import TocsinError
from detectors.registry import DEFAULT_DETECTOR, DETECTORS
from detectors.time_units import DAY_MS
from stream.events import Severity

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
CHANNEL_KEYS = (
    *("ignore", "counter", "limit", "full"),
    *("direction", "min_deviation", "min_relative_deviation", "severity", "runbook"),
)
_NOT_CHOICES = {"name", "labels", "channel", "pack"}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*"


def parse_duration(text: Any) -> timedelta:
    """`90s`, `1h30m`, or a number of seconds."""
    if isinstance(text, timedelta):
        return text
    if re.fullmatch(r"\d{1,10}(\.\d+)?", str(text)):
        return timedelta(seconds=float(text))
    if not re.fullmatch(f"(?:{_DURATION_PART})+", str(text)):
        raise ValueError("expected a duration such as 30s, 5m or 1h30m")
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION_PART, text))
    if seconds > 1e10:
        raise ValueError("expected a duration of under 300 years")
    return timedelta(seconds=seconds)


def _written(duration: timedelta) -> str:
    """In the largest unit that it is a whole number of."""
    for unit in "dhms":
        if duration and not duration % timedelta(seconds=_SECONDS[unit]):
            return f"{duration // timedelta(seconds=_SECONDS[unit])}{unit}"
    return f"{duration.total_seconds():f}".rstrip("0").rstrip(".") + "s"


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(_written, when_used="json")]
GroupName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)]


def _checked_patterns(given: Any) -> Any:
    """One error, in place of one for each kind that would do."""
    if not all(isinstance(pattern, str) for pattern in (given if isinstance(given, list | tuple) else [given])):
        raise ValueError("expected a pattern in quotes, or a list of them")
    return given


Patterns = Annotated[str | tuple[str, ...], BeforeValidator(_checked_patterns)]


def _fits(text: str, patterns: Patterns) -> bool:
    return fnmatchcase(text, patterns) if isinstance(patterns, str) else any(_fits(text, one) for one in patterns)


def milliseconds(duration: timedelta) -> int:
    return round(duration.total_seconds() * 1000)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Gate(_Section):
    """A series counts only while one of its channels is within these bounds."""

    channel: str
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Gate:
        if self.above is None and self.below is None:
            raise ValueError("a gate needs `above` or `below`")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("no value is both `above` and `below` these, so the gate would never open")
        return self


class Limit(_Section):
    """It alerts on values beyond these bounds."""

    above: float | None = None
    below: float | None = None
    lasting: Duration = Field(timedelta(0), alias="for")

    @model_validator(mode="after")
    def _has_a_bound(self) -> Limit:
        if self.above is None and self.below is None:
            raise ValueError("a limit needs `above` or `below`")
        if self.above is not None and self.below is not None and self.above < self.below:
            raise ValueError("every value is `above` or `below` these, so the limit would always alert")
        return self


class Full(_Section):
    """It alerts on a value that will rise to `at` within this time; or fall to it, if `at` is not above 0."""

    at: float
    within: Duration = Field(timedelta(hours=4), ge=timedelta(seconds=1))


class Maintenance(_Section):
    """Once, from `start` to `end`; or on some `days` of every week, `at` a time of day, for a `duration`."""

    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    days: tuple[Weekday, ...] = get_args(Weekday)
    at: time | None = None
    duration: Duration | None = None
    zone: ZoneInfo = ZoneInfo("UTC")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Maintenance:
        given = self.model_fields_set
        if given != {"start", "end"} and given - {"days", "zone"} != {"at", "duration"}:
            raise ValueError("give `start` and `end`; or `at` and `duration`, with `days` and `zone` if needed")
        if self.start and self.end and self.end <= self.start:
            raise ValueError("`end` must be after `start`")
        if self.duration and self.duration > timedelta(days=7):
            raise ValueError("a weekly window lasts at most 7d")
        return self

    def covers(self, time_ms: np.ndarray) -> np.ndarray:
        if self.start and self.end:
            return (time_ms >= self.start.timestamp() * 1000) & (time_ms < self.end.timestamp() * 1000)
        assert self.at is not None
        assert self.duration is not None
        # A window that covers a sample opened within the week before it, give or take the zone's offset.
        day_numbers = np.unique(np.unique(time_ms // DAY_MS)[:, None] + np.arange(-8, 2)).clip(-700_000, 2_900_000)
        dates = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in day_numbers.tolist())
        opens = [
            datetime.combine(date, self.at, self.zone).timestamp() * 1000
            for date in dates
            if get_args(Weekday)[date.weekday()] in self.days
        ]
        opens_ms = np.array([-np.inf, *opens])
        return time_ms < opens_ms[np.searchsorted(opens_ms, time_ms, "right") - 1] + milliseconds(self.duration)


class Policy(_Section):
    """How one series is treated. docs/rules.md explains each key."""

    detector: str = DEFAULT_DETECTOR
    group: GroupName | None = None
    false_alerts_per_week: float = Field(default=0.25, gt=0, le=1000)
    direction: Literal["up", "down", "both"] = "both"
    min_deviation: float = Field(default=0, ge=0)
    min_relative_deviation: float = Field(default=0, ge=0)
    fire_after: Duration = timedelta(0)
    resolve_after: Duration | None = None
    accept_after: Literal["never"] | Duration | None = None
    page: Literal["auto", "always", "never"] = "auto"
    severity: Severity = "warning"
    runbook: str | None = Field(default=None, pattern=r"^https?://\S+$", max_length=2000)
    limit: Limit | None = None
    full: Full | None = None
    ignore: bool = False
    no_data: bool = True
    no_data_after: Duration | None = None
    counter: bool | None = None
    histogram: bool | None = None
    drop_labels: tuple[str, ...] | None = None
    join: str | None = Field(default=None, min_length=1)
    join_on: tuple[str, ...] = ()
    gate: Gate | None = None
    maintenance: tuple[Maintenance, ...] = ()

    @field_validator("detector")
    @classmethod
    def _is_known(cls, detector: str) -> str:
        if detector not in DETECTORS:
            raise ValueError(f"choose from {', '.join(DETECTORS)}")
        return detector

    @property
    def model_group(self) -> str:
        """The series of one group share a model. By default, all that use one detector."""
        return self.group or self.detector


class Rule(Policy):
    """The keys it sets apply to series whose name and labels match its patterns, where `*` is any text."""

    name: Patterns = "*"
    labels: Mapping[str, Patterns] = {}
    channel: Patterns | None = None
    pack: str | None = None  # that it comes from

    @model_validator(mode="after")
    def _suits_a_channel(self) -> Rule:
        if self.channel is not None and (odd := self.model_fields_set - {*_NOT_CHOICES, *CHANNEL_KEYS}):
            raise ValueError(
                f"`{min(odd)}` is for a whole series; a rule with `channel` sets {', '.join(CHANNEL_KEYS)}"
            )
        return self

    def matches(self, name: str, labels: dict[str, str]) -> bool:
        return self.matches_name(name) and self.matches_labels(name, labels)

    def matches_name(self, name: str) -> bool:
        # A rule that joins metrics also governs the series it makes of them, which have only the labels in `join_on`.
        return name == self.join or _fits(name, self.name)

    def matches_labels(self, name: str, labels: dict[str, str]) -> bool:
        dropped = self.labels.keys() - self.join_on if name == self.join and self.join_on else ()
        return all(
            _fits(labels[label], pattern) if label in labels else label in dropped
            for label, pattern in self.labels.items()
        )


class Rules:
    """Every rule that matches a series applies; where two set the same key, the later one wins."""

    def __init__(self, rules: Sequence[Rule] = (), defaults: Policy | None = None) -> None:
        self.rules, self.defaults = list(rules), defaults or Policy()
        self._policies: dict[tuple[int, ...], Policy] = {}
        # Packs have many patterns, and many series share a name.
        self._candidates = lru_cache(16_384)(self._matching_names)
        self.groups()

    def policy(self, name: str, labels: dict[str, str], channel: str | None = None) -> Policy:
        """Of a series, or of one of its channels."""
        return self.combined(self.matching(name, labels, channel))

    def matching(self, name: str, labels: dict[str, str], channel: str | None = None) -> list[int]:
        """Indexes into `rules`."""
        return [index for index in self._candidates(name, channel) if self.rules[index].matches_labels(name, labels)]

    def _matching_names(self, name: str, channel: str | None) -> list[int]:
        return [
            index
            for index, rule in enumerate(self.rules)
            if rule.matches_name(name)
            and (rule.channel is None or (channel is not None and _fits(channel, rule.channel)))
        ]

    def combined(self, indexes: Iterable[int]) -> Policy:
        """What these rules, which are in order, choose together."""
        if (matched := tuple(indexes)) not in self._policies:
            rules = [self.rules[index] for index in matched]
            deciding = {key: rule for rule in rules for key in rule.model_fields_set - _NOT_CHOICES}
            chosen = {key: getattr(rule, key) for key, rule in deciding.items()}
            # A user who sets a bound wants the series, though a pack has no use for it.
            is_bounded = any((rule.limit or rule.full) and not rule.pack for rule in rules)
            if is_bounded and "ignore" in deciding and deciding["ignore"].pack:
                chosen["ignore"] = False
            # A group belongs to one detector, so a series for which another rule chooses another detector leaves it.
            if self.groups().get(chosen.get("group", "")) != chosen.get("detector", self.defaults.detector):
                chosen["group"] = None
            self._policies[matched] = self.defaults.model_copy(update=chosen)
        return self._policies[matched]

    def joins(self) -> dict[str, int]:
        """The names that joins make, each with a checksum of the rules that decide which series go into it."""
        keys = {"join", "join_on", "ignore"}
        shaping = [rule for rule in self.rules if rule.model_fields_set & keys]
        text = "".join(rule.model_dump_json(include={"name", "labels", *keys}, exclude_unset=True) for rule in shaping)
        return {rule.join: zlib.crc32(text.encode()) for rule in shaping if rule.join}

    def groups(self) -> dict[str, str]:
        """The detector of every group that a series can fall into."""
        groups = {self.defaults.model_group: self.defaults.detector}
        for rule in self.rules:
            detector = rule.detector if "detector" in rule.model_fields_set else self.defaults.detector
            group = rule.group or detector
            if groups.setdefault(group, detector) != detector:
                raise TocsinError(f"bad setting: group {group} is given two detectors, {groups[group]} and {detector}")
        return groups
