"""One open incident: its members, their ranking, and its events."""

import hashlib
import math
from collections import defaultdict

import msgspec

from detectors.time_units import MINUTE_MS
from stream.events import SEVERITIES, EndReason, Incident, Joiner, Members, Severity, Suspect
from stream.incidents.places import locate, shared_labels
from stream.incidents.pulse import Sign
from stream.samples import describe

CALM_MS = 5 * MINUTE_MS
LISTED_SERIES = 20
# Of the keys in one message of members. Kafka's limit leaves room for each one's time.
MEMBERS_BYTES = 200_000
# An update is worth an event when the number of series has grown by this factor.
GROWTH = 2
# A series' rank counts this share of the strength of the others in its place.
PLACE_SHARE = 0.1


class Member(msgspec.Struct, array_like=True):
    sign: Sign  # its latest
    opening: Sign  # that with which its alert fired, or else its first
    strength: float = 0.0
    is_named: bool = False  # by a rule; or its outage or its silence opened the incident
    is_core: bool = False  # it matters enough to keep the incident open
    has_moved: bool = False  # to another incident
    is_spent: bool = False  # its incident has ended before its alert, or it needed none


class Case(msgspec.Struct):
    fired_ms: int
    held_ms: int  # when it was last plain that it goes on
    stirred_ms: int  # when something last began in it that was worth a page
    members: list[Member] = []
    end_reason: EndReason = "recovered"
    told: Incident | None = None
    acknowledged_by: str | None = None
    listed: int = 0  # of its members, by `newcomers`

    @property
    def severity(self) -> Severity:
        return max((member.opening.severity for member in self.members), key=SEVERITIES.index)

    def outlasts_some(self, now_ms: int) -> bool:
        """Whether it goes on, though a series that may lead it has long been back."""
        return any(_is_back(one, now_ms) for one in self.members if one.is_core) and any(map(_goes_on, self.members))

    def event(self, now_ms: int, is_last: bool = False) -> Incident | None:
        """The firing event; or an update, if its leader, size or severity has changed enough."""
        ranked, told = _ranked(self.members), self.told
        # Whoever reads it now must learn what is still wrong. The last event tells of the whole.
        if not is_last and _is_back(ranked[0], now_ms):
            ranked.sort(key=lambda member: not _goes_on(member))
        keys = list(dict.fromkeys(member.sign.key for member in ranked))
        series = [Suspect(*locate(key)[:2]) for key in keys[:LISTED_SERIES]]
        severity = self.severity
        if told and SEVERITIES.index(severity) > SEVERITIES.index(told.severity):
            self.acknowledged_by = None  # whoever took it took something milder
        is_alike = told and (series[0], severity, self.acknowledged_by) == (
            told.series[0],
            told.severity,
            told.acknowledged_by,
        )
        if told and is_alike and len(keys) < GROWTH * told.series_count and not is_last:
            return None
        identity = b"%d %b %b" % (self.fired_ms, keys[0], ranked[0].sign.kind.encode())
        self.told = Incident(
            id=told.id if told else hashlib.sha256(identity).hexdigest()[:16],
            state="updated" if told else "firing",
            started_at=told.started_at if told else min(self.fired_ms, ranked[0].opening.since_ms),
            fired_at=self.fired_ms,
            updated_at=max(now_ms, told.updated_at + 1) if told else now_ms,
            labels=shared_labels(keys),
            series=series,
            series_count=len(keys),
            severity=severity,
            runbook=next((member.opening.runbook for member in ranked if member.opening.runbook), None),
            acknowledged_by=self.acknowledged_by,
            summary=_summary(ranked, keys),
        )
        return self.told

    def newcomers(self) -> list[Members]:
        """The series that have joined since the last call, the strongest first."""
        if self.told is None or self.listed == len(self.members):
            return []
        known, size = {member.sign.key for member in self.members[: self.listed]}, 0
        messages = list[Members]()
        for member in _ranked(self.members[self.listed :]):
            if (key := member.sign.key) not in known:
                if not messages or (size := size + len(key)) > MEMBERS_BYTES:
                    messages.append(Members(self.told.id, len(known), []))
                    size = len(key)
                messages[-1].series.append(Joiner(*locate(key)[:2], member.opening.since_ms))
                known.add(key)
        self.listed = len(self.members)
        return messages

    def resolved(self, now_ms: int) -> Incident:
        event = self.event(now_ms, is_last=True)
        assert event is not None
        ended_ms = max(self.held_ms, event.started_at)
        return msgspec.structs.replace(event, state="resolved", ended_at=ended_ms, end_reason=self.end_reason)


def _is_back(member: Member, now_ms: int) -> bool:
    return not member.sign.alerting and now_ms - member.sign.time_ms > CALM_MS


def _goes_on(member: Member) -> bool:
    sign = member.sign
    # An anomaly's alert stays open for a while after its series is back.
    is_wrong = sign.alerting and (sign.lasting > 0 or sign.kind != "anomaly")
    return is_wrong and member.is_core and not member.has_moved


def strength_of_places(members: list[Member]) -> dict[str, float]:
    places = defaultdict[str, float](float)
    for member in members:
        places[locate(member.sign.key).place] += member.strength
    return places


def _ranked(members: list[Member]) -> list[Member]:
    """By the series' own surprise, then by who moved first. Those that opened it by name come before the rest."""
    places = strength_of_places(members)

    def order(member: Member) -> tuple[bool, float, int, bytes]:
        strength = member.strength + PLACE_SHARE * places[locate(member.sign.key).place]
        return not member.is_named, -round(strength, 3), member.opening.since_ms, member.sign.key

    return sorted(members, key=order)


def _without_alert(sign: Sign) -> str:
    series = describe(*locate(sign.key)[:2]) + ("" if sign.channel in ("", "value") else f" {sign.channel}")
    if not math.isfinite(sign.value + sign.expected):
        return f"{series} is unusual"
    return f"{series} is {sign.value:.5g}, expected about {sign.expected:.5g}"


def _summary(ranked: list[Member], keys: list[bytes]) -> str:
    lead, shared = locate(keys[0]), shared_labels(keys)
    first = ranked[0].opening.summary or _without_alert(ranked[0].opening)
    if len(keys) == 1:
        return first
    where = ", ".join(f"{label}={text}" for label, text in shared.items())
    if not where and lead.place:
        where = f"{lead.place} and elsewhere"
    crowd = f"{len(keys):,} series" + (f" of {where}" if where else "")
    if all(member.sign.kind == "no_data" for member in ranked):
        return f"{crowd} have fallen silent"
    return f"{crowd}, led by: {first}"
