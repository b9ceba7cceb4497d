"""The live path's sense of time: how far, in the samples' own time, all lanes have reported.

It is a function of the reports alone, so a replay of the pulses topic finds the same incidents under the same ids.
"""

from collections.abc import Iterator

import msgspec

from stream.events import Incident
from stream.incidents.pulse import BEAT_MS, Pulse
from stream.incidents.tracker import State, Tracker

# Samples of one moment are given this long to be sent.
GRACE_MS = 5000
# A lane that is behind holds up the others for this long.
HOLD_MS = 60_000
PIECE_BYTES = 400_000
# About what a sign takes besides its texts.
SIGN_BYTES = 100


class Report(msgspec.Struct, array_like=True):
    """A lane's pulse, and where the lane stands. Its times are those of sending."""

    lane: str
    lanes: int  # how many are waited for; 0 if this one is not among them
    position: tuple[int, int, int]  # grows with each report of a lane, so that a repeat can be recognised
    watermark_ms: int  # it has dealt with all that was sent before
    sent_ms: int  # and with something that was sent about then
    wall_ms: int
    pulse: Pulse

    def pieces(self) -> Iterator[Report]:
        """Small enough for Kafka. Only the last says that the lane has got further."""
        pulse, piece, size, count = self.pulse, Pulse(latest_ms=self.pulse.latest_ms), 0, 0
        items = (
            *(("births", birth, len(birth[1])) for birth in pulse.births),
            *(("signs", one, len(one.key) + 4 * len(one.summary + (one.runbook or ""))) for one in pulse.signs),
            *(("beats", beat, 0) for beat in sorted(set(pulse.beats))),
            *(("warm_beats", beat, 0) for beat in sorted(set(pulse.warm_beats))),
            *(("deaths", key, len(key)) for key in pulse.deaths),
            *(("decisions", one, len(one.acknowledged_by or "")) for one in pulse.decisions),
        )
        for field, item, item_bytes in items:
            if size and size + item_bytes > PIECE_BYTES:
                yield msgspec.structs.replace(self, position=(*self.position[:2], count), watermark_ms=0, pulse=piece)
                piece, size, count = Pulse(latest_ms=pulse.latest_ms), 0, count + 1
            getattr(piece, field).append(item)
            size += item_bytes + SIGN_BYTES
        yield msgspec.structs.replace(self, position=(*self.position[:2], count), pulse=piece)


class Pace(msgspec.Struct):
    tracker: State = msgspec.field(default_factory=State)
    positions: dict[str, tuple[int, int, int]] = {}
    watermark_ms: dict[str, int] = msgspec.field(default_factory=dict, name="through_ms")
    fronts: list[tuple[int, int]] = []  # of the last minute: a wall time, and how far the foremost lane was by then
    horizon_ms: int = 0  # the time of sending up to which nothing more is waited for
    leads: dict[int, int] = {}  # by second of sending, beyond the horizon: the samples' time less that of sending
    lead_ms: int | None = None  # the largest up to the horizon; about 0 for live input


class Pacer:
    def __init__(self, pages_per_week: float, pace: Pace | None = None) -> None:
        self._pace = pace or Pace()
        self.tracker = Tracker(pages_per_week, self._pace.tracker)

    def state(self) -> Pace:
        return msgspec.structs.replace(self._pace, tracker=self.tracker.state())

    def hear(self, report: Report) -> list[Incident]:
        pace = self._pace
        if report.position <= pace.positions.get(report.lane, (0, 0, 0)):
            return []
        pace.positions[report.lane] = report.position
        self.tracker.take(self._in_time(report))
        self._move_horizon(report)
        due = [pace.leads.pop(second) for second in list(pace.leads) if second * 1000 <= pace.horizon_ms - GRACE_MS]
        if due:
            pace.lead_ms = max(due if pace.lead_ms is None else [*due, pace.lead_ms])
        events = [] if pace.lead_ms is None else self.tracker.advance(pace.horizon_ms - GRACE_MS + pace.lead_ms)
        return events + [event for decision in report.pulse.decisions for event in self.tracker.decide(decision)]

    def _in_time(self, report: Report) -> Pulse:
        """A clock that runs ahead must not drag the deployment's time along, nor make its own signs wait."""
        pace, pulse, sent_ms = self._pace, report.pulse, max(report.sent_ms, report.watermark_ms)
        if pulse.latest_ms:
            lead_ms, second = min(pulse.latest_ms - sent_ms, 0), sent_ms // 1000
            pace.leads[second] = max(pace.leads.get(second, lead_ms), lead_ms)
        # Silence is in the time of sending, which is far ahead of the samples' when a recording is played.
        leads_ms = [*pace.leads.values(), *([] if pace.lead_ms is None else [pace.lead_ms])]
        silence_ms = sent_ms + max(leads_ms, default=0)
        for sign in pulse.signs:
            sign.time_ms = min(sign.time_ms, silence_ms if sign.kind == "no_data" else report.wall_ms)
        pulse.births = [(min(time_ms, report.wall_ms), key) for time_ms, key in pulse.births]
        for beats in (pulse.beats, pulse.warm_beats):
            beats[:] = [min(beat, report.wall_ms // BEAT_MS) for beat in beats]
        return pulse

    def _move_horizon(self, report: Report) -> None:
        pace = self._pace
        if report.lanes:
            pace.watermark_ms[report.lane] = max(pace.watermark_ms.get(report.lane, 0), report.watermark_ms)
            if len(pace.watermark_ms) >= report.lanes:
                pace.horizon_ms = max(pace.horizon_ms, min(pace.watermark_ms.values()))
        front_ms = max(report.sent_ms, report.watermark_ms)
        if not pace.fronts or front_ms > pace.fronts[-1][1]:
            pace.fronts.append((report.wall_ms, front_ms))
        while pace.fronts and pace.fronts[0][0] <= report.wall_ms - HOLD_MS:
            pace.horizon_ms = max(pace.horizon_ms, pace.fronts.pop(0)[1])
