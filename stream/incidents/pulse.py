"""What an engine tells the incident logic: only the few samples that stand out, and which series come and go."""

import math
from typing import Literal

import msgspec

from stream.events import AlertKind, EndReason, Severity

BEAT_MS = 60_000
RULED = "limit", "forecast"

type Subject = tuple[bytes, AlertKind, str]


class Sign(msgspec.Struct, array_like=True, gc=False):
    """How one series stands from `time_ms` on. Its strengths are less the more often the series is like this."""

    time_ms: int
    key: bytes
    kind: AlertKind = "anomaly"
    fresh: float = 0.0  # how much more unusual it has been in the last minutes than before them
    lasting: float = 0.0  # how far off it is, once that has lasted
    alerting: bool = False
    # It pages whatever else goes on: `outage` once it has lasted, and `rule` at once.
    urgency: Literal["", "outage", "rule"] = ""
    good_for_ms: int = 0  # without another sign by then, the series has stopped; 0 if its end will be told
    since_ms: int = 0
    ended_ms: int | None = None  # if an alert of it has just ended
    end_reason: EndReason | None = None
    summary: str = ""  # of an alert that has just fired, or got worse
    severity: Severity = "warning"
    runbook: str | None = None
    channel: str = ""  # the one most to blame
    value: float = math.nan  # of that channel
    expected: float = math.nan
    is_worse: bool = False  # so much that it is another fault

    @property
    def subject(self) -> Subject:
        """A later sign of the same subject replaces this one."""
        return self.key, self.kind, "" if self.kind == "anomaly" else self.channel


class Decision(msgspec.Struct, array_like=True):
    """A person has taken an incident, or ended it."""

    incident: str
    acknowledged_by: str | None = None
    end_reason: EndReason | None = None


class Pulse(msgspec.Struct, array_like=True):
    signs: list[Sign] = []
    births: list[tuple[int, bytes]] = []  # the time and the key of each series that is new
    beats: list[int] = []  # the minutes that have samples
    latest_ms: int = 0  # the time of the latest sample
    deaths: list[bytes] = []  # of series that were born, and are now forgotten
    warm_beats: list[int] = []  # the minutes that have samples of series past their warm-up
    decisions: list[Decision] = []

    def extend(self, other: Pulse) -> None:
        self.signs += other.signs
        self.births += other.births
        self.beats += other.beats
        self.latest_ms = max(self.latest_ms, other.latest_ms)
        self.deaths += other.deaths
        self.warm_beats += other.warm_beats
        self.decisions += other.decisions
