"""What comes out of the engine. docs/messages.md describes each field for subscribers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from detectors.base import cells_of

if TYPE_CHECKING:
    from stream.control.questions import Reply
    from stream.incidents.pulse import Pulse
    from stream.samples import Samples

AlertKind = Literal["anomaly", "no_data", "limit", "forecast"]
EndReason = Literal["recovered", "new_normal", "suspended", "returned", "expired", "dismissed"]
Severity = Literal["info", "warning", "error", "critical"]
SEVERITIES = get_args(Severity)  # the mildest first


class Scores(NamedTuple):
    """Scored samples as columns. Those of one series are in time order. The text columns are object arrays."""

    key: np.ndarray  # per sample: the series' key, which spells out its name and labels
    model: str
    time_ms: np.ndarray  # int64 per sample
    score: np.ndarray  # float64 per sample
    warming_up: np.ndarray  # bool per sample
    alerting: np.ndarray  # bool per sample: an alert of its series was open
    first_cell: np.ndarray  # int64 per sample, plus one: sample i owns cells first_cell[i]:first_cell[i + 1]
    channel: np.ndarray  # per cell: str
    value: np.ndarray  # float64 per cell, like the next three; NaN where there is none
    expected: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def take(self, samples: np.ndarray) -> Scores:
        first_cell, cells = cells_of(self.first_cell, samples)
        taken = dict.fromkeys(("key", "time_ms", "score", "warming_up", "alerting"), samples)
        taken |= dict.fromkeys(("channel", "value", "expected", "lower", "upper"), cells)
        return self._replace(first_cell=first_cell, **{name: getattr(self, name)[at] for name, at in taken.items()})


class ChannelScore(msgspec.Struct, gc=False):
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None


class ScoreEvent(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str]
    timestamp: int
    score: float
    model: str
    warming_up: bool
    channels: dict[str, ChannelScore]


class Culprit(msgspec.Struct):
    channel: str
    value: float
    expected: float
    lower: float
    upper: float
    blame: float  # its share; those of one alert add up to at most 1


class Alert(msgspec.Struct, kw_only=True):
    id: str
    name: str
    labels: dict[str, str]
    state: Literal["firing", "resolved"]
    kind: AlertKind
    started_at: int
    fired_at: int
    ended_at: int | None = None
    end_reason: EndReason | None = None
    peak_score: float | None = None
    model: str | None = None
    channels: list[Culprit] = []
    summary: str
    severity: Severity = "warning"
    runbook: str | None = None
    full_at: int | None = None


class Suspect(msgspec.Struct):
    name: str
    labels: dict[str, str]


class Incident(msgspec.Struct, kw_only=True):
    id: str
    state: Literal["firing", "updated", "resolved"]
    started_at: int
    fired_at: int
    updated_at: int
    ended_at: int | None = None
    end_reason: EndReason | None = None
    labels: dict[str, str]
    series: Annotated[list[Suspect], msgspec.Meta(min_length=1)]
    series_count: int
    severity: Severity
    runbook: str | None = None
    acknowledged_by: str | None = None
    summary: str


class Joiner(Suspect):
    started_at: int


class Members(msgspec.Struct):
    """Series that have joined an incident. Its events name only the leading ones."""

    incident: str
    first: int  # how many had joined before these
    series: list[Joiner]


class Rejection(msgspec.Struct, omit_defaults=True):
    cause: str  # one word to count by: "malformed", "late", "conflict", "future", "limit", "failed"
    reason: str
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    original: bytes | None = None  # the record; past routing, the sample in the native format


@dataclass
class Output:
    scores: list[Scores] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    pulses: list[Pulse] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    members: list[Members] = field(default_factory=list)
    counters: Samples | None = None  # only in a replay: one cell of each channel that was scored as a rate
    replies: list[Reply] = field(default_factory=list)


def decode_event(message: bytes) -> dict[str, Any]:
    """A score, alert, incident or rejection, in either format."""
    return (msgspec.json if message[:1] == b"{" else msgspec.msgpack).decode(message, type=dict[str, Any])
