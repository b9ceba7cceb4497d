"""What the live page asks of its server."""

import re
from collections.abc import Callable, Collection, Iterable

import msgspec

from stream.events import Alert, Incident, Suspect
from stream.kafka.wire import Wire, now_ms
from stream.ledger import Entry, series_of
from stream.samples import parse_key, series_key
from tocsin.ui import marks, views
from tocsin.ui.actions import Actions
from tocsin.ui.archivist import Archivist
from tocsin.ui.blame import later_culprit, may_spread, peaks
from tocsin.ui.cells import NO_CELLS, drawing, even_edges, fitted, score_drawing
from tocsin.ui.charts import Charts
from tocsin.ui.diagnosis import Finding, diagnose, in_words
from tocsin.ui.excerpts import Excerpts
from tocsin.ui.history import History
from tocsin.ui.incidents import Member, Rosters
from tocsin.ui.search import page_of, searchable
from tocsin.ui.views import Json
from tocsin.ui.watcher import Watcher

LISTED_PER_SERIES = 200
CHART_BUCKETS, CHART_PATIENCE_S = 1200, 1
# A series is no longer shown as well when it has had no score for this many intervals, and at least this long.
STALE_STEPS, STALE_MS = 5, 60_000
_SILENCE = re.compile(r"(nothing has come from .* for )\d+ \w+$")


class Answers:
    def __init__(self, watcher: Watcher, wire: Wire) -> None:
        topics, self._watcher, self._actions = watcher.topics, watcher, Actions(watcher.settings)
        self._rosters, self._excerpts = Rosters(wire, topics.members), Excerpts(wire, topics.excerpts)
        self.history = History(wire, topics)
        self._charts = Charts(watcher, self._excerpts, self.history)
        self.archivist = Archivist(watcher, self._charts, self._excerpts)
        watcher.followers |= {
            topics.members: self._rosters,
            topics.excerpts: self._excerpts,
            topics.control: self._actions,
        }
        watcher.on_new_topics = self.history.forget

    def status(self) -> Json:
        watcher, survey, findings = self._watcher, self._watcher.survey, list(diagnose(self._watcher))
        is_known = survey is not None and not watcher.trouble
        if self.archivist.is_refused:
            text = f"This page cannot write to {watcher.topics.excerpts}, so charts of incidents will not be kept."
            findings.append(Finding(False, f"{text} Grant its user Write."))
        return {
            "title": watcher.settings.prefix,
            "now_ms": now_ms(),
            "loading": not watcher.caught_up.is_set() and not watcher.trouble,
            "open": len(watcher.incidents.ledger.firing),
            "firing": len(watcher.ledger.firing),
            "figures": {
                "series": len(watcher.listing.series),
                "warming up": watcher.warming_up(),
                "instances": survey.instances if survey and is_known else "?",
                "lag": in_words(survey.lag_ms) if survey and is_known else "?",
            },
            "models": [model for model, _ in watcher.models().most_common()],
            "findings": [finding._asdict() for finding in findings],
        }

    def incidents(self, query: str, offset: int) -> Json:
        def text_of(entry: Entry[Incident]) -> str:
            return "".join(searchable(one.name, one.labels) for one in entry.event.series)

        count, entries = _page_of_events(self._watcher.incidents.ledger, text_of, query, offset)
        return {"count": count, "rows": [self._incident_row(entry.event) for entry in entries]}

    def alerts(self, query: str, offset: int) -> Json:
        def text_of(entry: Entry) -> str:
            return searchable(entry.event.name, entry.event.labels)

        count, entries = _page_of_events(self._watcher.ledger, text_of, query, offset)
        return {"count": count, "rows": [views.alert_row(_up_to_date(one.event), one.series) for one in entries]}

    def series(self, query: str, offset: int) -> Json:
        known, firing = self._watcher.listing.series, self._firing()
        count, found = page_of(
            known.items(), lambda pair: pair[1].text, lambda pair: (pair[0] not in firing, pair[1].text), query, offset
        )
        rows = [views.series_row(one, _suspect(own.key), self._state(one, firing)) for one, own in found]
        return {"count": count, "rows": rows}

    def incident(self, identity: str) -> Json | None:
        if not (events := self._watcher.incidents.events.get(identity)):
            return None
        incident, firing = events[-1], self._firing()
        leading, all_alerts = [], []
        for one, series in views.leaders(incident).items():
            about, alerts = self._about(one, series, firing), views.during(incident, self._watcher.alerts_of(one))
            heading = self._excerpts.headings(one).get(identity)
            found = peaks(self._watcher.recent.of(one), *views.span_of(incident))
            channels = heading.channels if heading and not found else about["channels"]
            leading.append(about | {"channels": views.leading_channels(alerts, found, channels)})
            all_alerts += alerts
        actions = self._actions.on([identity])
        # Those of its time, and those that are in force now.
        silences = self._actions.silences(incident.series, incident.started_at, now_ms())
        end_ms: float = incident.updated_at if incident.state == "resolved" else now_ms()
        if incident.end_reason == "suspended":
            # It ends at the time of a sample, which can be before that of the silence that ended it.
            end_ms += max(STALE_MS, *map(self._watcher.listing.step_ms, views.leaders(incident)))
        actions += (one for one in silences if one["from"] <= end_ms or one["to"] > now_ms())
        timeline = views.timeline(events, all_alerts)
        return self._incident_row(incident) | {"leading": leading, "timeline": timeline, "actions": actions}

    async def members(self, identity: str, query: str, offset: int) -> Json:
        members, firing = await self._members(identity), self._firing()
        place = {one: index for index, one in enumerate(members)}
        count, found = page_of(members, lambda one: members[one].text, place.__getitem__, query, offset)
        rows = (views.series_row(one, members[one].series, self._state(one, firing)) for one in found)
        times = (getattr(members[one].series, "started_at", None) for one in found)
        return {"count": count, "rows": [row | {"started_at": at} for row, at in zip(rows, times, strict=True)]}

    async def about(self, identity: str, incident: str) -> Json | None:
        series = await self.find(identity, incident)
        return None if series is None else self._about(identity, series, self._firing())

    async def chart(
        self, identity: str, incident: str, span_ms: tuple[int, int], channels: list[str], earlier: Collection[str]
    ) -> Json | None:
        """Without `channels`, the first that is found."""
        if (series := await self.find(identity, incident)) is None:
            return None
        name, labels = series.name, series.labels
        gathered = await self._charts.gather(identity, series_key(name, labels), span_ms, earlier, CHART_PATIENCE_S)
        channels = channels or list(gathered.layers["now"])[:1]
        layers = {
            layer: {channel: fitted(lines.get(channel, NO_CELLS), CHART_BUCKETS) for channel in channels}
            for layer, lines in gathered.layers.items()
        }
        return {
            "channels": [
                {"name": channel, "is_rate": channel in gathered.rates}
                | {layer: drawing(lines[channel]) for layer, lines in layers.items()}
                | {"limits": marks.limits(self._actions.rules, name, labels, channel)}
                for channel in channels
            ],
            "score": score_drawing(layers["now"], even_edges(*span_ms, CHART_BUCKETS)),
            "windows": marks.maintenance(self._actions.rules, name, labels, *span_ms)
            + self._actions.silences([series], *span_ms),
            "is_pending": gathered.is_pending,
            "is_cut": not gathered.is_whole,
        }

    async def find(self, identity: str, incident: str = "") -> Suspect | None:
        """A series that has had no score lately may be known from its alerts, or as a member of this incident."""
        if known := self._watcher.listing.series.get(identity):
            return _suspect(known.key)
        for alert in self._watcher.alerts_of(identity)[:1]:
            return Suspect(alert.name, alert.labels)
        for heading in self._excerpts.headings(identity).values():
            return heading.series
        member = (await self._members(incident)).get(identity)
        return member and member.series

    async def keys_of(self, identity: str) -> list[bytes]:
        """Of an incident's series, or of one series."""
        members = [member.series for member in (await self._members(identity)).values()]
        return [series_key(one.name, one.labels) for one in (*members, await self.find(identity)) if one]

    async def _members(self, identity: str) -> dict[str, Member]:
        """The leading ones first. Its events still name those when the members topic has let the others go."""
        events, joined = self._watcher.incidents.events.get(identity), await self._rosters.of(identity)
        named = {series_of(one): one for one in (events[-1].series if events else ())}
        return {one: Member(series, searchable(series.name, series.labels)) for one, series in named.items()} | joined

    def _incident_row(self, incident: Incident) -> Json:
        row = views.incident_row(incident, self._rosters.count(incident.id))
        if incident.state != "resolved" and _SILENCE.search(incident.summary):
            row["summary"] = _silent_until_now(row["summary"], incident.started_at)
        return row

    def _about(self, identity: str, series: Suspect, firing: dict[str, str]) -> Json:
        known, headings = self._watcher.listing.series.get(identity), self._excerpts.headings(identity).values()
        alerts, rows = self._watcher.alerts_of(identity), []
        listed = [alert for alert in alerts[:-LISTED_PER_SERIES] if alert.state == "firing"]
        for alert in listed + alerts[-LISTED_PER_SERIES:]:
            rows.append(views.alert_row(_up_to_date(alert), identity))
            if may_spread(alert) and known and len(known.channels) > 1:
                rows[-1]["later"] = later_culprit(
                    alert, peaks(self._watcher.recent.of(identity), *views.span_of(alert))
                )
        named = [name for heading in headings for name in heading.channels]
        named += [culprit.channel for alert in alerts for culprit in alert.channels]
        facts = views.facts_of(known) if known else {"step_ms": next((one.step_ms for one in headings), 0)}
        return views.series_row(identity, series, self._state(identity, firing)) | {
            **facts,
            "channels": list(dict.fromkeys([*(known.channels if known else ()), *named])),
            "alerts": rows,
            "actions": self._actions.on(alert.id for alert in alerts)
            + self._actions.silences([series], now_ms(), now_ms()),
            "alerts_left_out": len(alerts) - len(rows),
            "rules": marks.rule_texts(self._actions.rules, series.name, series.labels),
        }

    def _firing(self) -> dict[str, str]:
        """The state of each series that has an alert."""
        entries = self._watcher.ledger.firing.values()
        silent = {entry.series: "silent" for entry in entries if entry.event.kind == "no_data"}
        return {entry.series: "firing" for entry in entries} | silent

    def _state(self, identity: str, firing: dict[str, str]) -> str:
        watcher, known = self._watcher, self._watcher.listing.series.get(identity)
        if identity in firing:
            return firing[identity]
        if watcher.trouble or not (watcher.survey and watcher.survey.instances):
            return "unscored"
        if known and self._actions.silences([_suspect(known.key)], now_ms(), now_ms()):
            return "silenced"
        if known and known.warming_up:
            return "warming"
        return "well" if known and now_ms() - known.last_ms <= max(STALE_STEPS * known.step_ms, STALE_MS) else "stale"


def _suspect(key: bytes) -> Suspect:
    return Suspect(*msgspec.structs.astuple(parse_key(key)))


def _page_of_events[Item: (Entry[Alert], Entry[Incident])](
    entries: Iterable[Item], text_of: Callable[[Item], str], query: str, offset: int
) -> tuple[int, list[Item]]:
    """Only a whole id finds its event, since short words such as `db` are part of many."""
    entries = list(entries)
    if named := [entry for entry in entries if entry.event.id == query]:
        return len(named), named[offset:]
    return page_of(entries, text_of, _open_then_newest, query, offset)


def _open_then_newest(entry: Entry[Alert] | Entry[Incident]) -> tuple[bool, int]:
    return not entry.is_firing, -entry.event.started_at


def _up_to_date(alert: Alert) -> Alert:
    if alert.kind != "no_data" or alert.state != "firing":
        return alert
    return msgspec.structs.replace(alert, summary=_silent_until_now(alert.summary, alert.started_at))


def _silent_until_now(summary: str, since_ms: int) -> str:
    """An event says how long a silence had lasted when it fired."""
    return _SILENCE.sub(lambda match: match[1] + in_words(now_ms() - since_ms), summary)
