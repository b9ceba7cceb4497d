"""What a replay found, as the parts of a report. static/embedded.js reads them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from stream.engine.replicas import shared_key
from stream.events import Alert, Incident, Joiner, Output, Suspect
from stream.ledger import series_of
from stream.rules import Rules
from stream.samples import parse_key
from tocsin.ui import marks, report_charts, views
from tocsin.ui.blame import later_culprit, may_spread
from tocsin.ui.cells import drawing, score_drawing
from tocsin.ui.diagnosis import counted
from tocsin.ui.history import rates_among
from tocsin.ui.report_charts import Chart, Place
from tocsin.ui.spool import Spool
from tocsin.ui.views import Json

MAX_ALERTS = 20_000


class ReportData:
    def __init__(self, spool: Spool, rules: Rules) -> None:
        self._counters = defaultdict[bytes, set[str]](set)  # by series key
        self._spool, self._series, self._rules = spool, spool.listing.series, rules
        self._alerts, self._are_incidents_tracked = dict[str, Alert](), False
        self._events, self._members = defaultdict[str, list[Incident]](list), defaultdict[str, list[Joiner]](list)

    def write(self, output: Output) -> None:
        self._alerts |= {alert.id: alert for alert in output.alerts}
        self._are_incidents_tracked |= bool(output.pulses or output.incidents)
        for event in output.incidents:
            self._events[event.id].append(event)
        for members in output.members:
            self._members[members.incident] += members.series
        if counters := output.counters:
            keys = list(map(shared_key, counters.keys))
            for series, channel in zip(counters.series.tolist(), counters.channel.tolist(), strict=True):
                self._counters[keys[series]].add(counters.channels[channel])
        for scores in output.scores:
            self._spool.write(scores)

    def parts(self) -> dict[str, Any]:
        alerts = heapq.nlargest(MAX_ALERTS, self._alerts.values(), key=lambda alert: alert.peak_score or float("inf"))
        rows = {alert.id: views.alert_row(alert, series_of(alert)) for alert in alerts}
        of_series = defaultdict[str, list[Alert]](list)
        for alert in sorted(alerts, key=lambda alert: alert.started_at):
            of_series[rows[alert.id]["series"]].append(alert)
        incidents = sorted((events[-1] for events in self._events.values()), key=lambda one: -one.series_count)
        leading = [(incident, one) for incident in incidents for one in views.leaders(incident) if one in self._series]
        spreading = [(alert, rows[alert.id]["series"]) for alert in alerts if may_spread(alert)]
        events: list[tuple[Incident | Alert, str]] = [*leading, *spreading]
        wide = [(event, one) for event, one in events if len(self._series[one].channels) > 1]
        peaks = self._spool.peaks([(one, *views.span_of(event)) for event, one in wide])

        places, channels_of = list[Place](), defaultdict[str, dict[str, list[str]]](dict)
        for incident, one in leading:
            found, own = peaks.get((one, *views.span_of(incident)), {}), views.during(incident, of_series[one])
            channels = channels_of[incident.id][one] = views.leading_channels(own, found, self._series[one].channels)[
                :1
            ]
            places.append(Place(one, channels, incident.started_at))
        for alert in alerts:
            row, channels = rows[alert.id], [culprit.channel for culprit in alert.channels]
            if may_spread(alert) and (
                later := later_culprit(alert, peaks.get((row["series"], *views.span_of(alert)), {}))
            ):
                row["later"], channels = later, [later["channel"], *channels]
            if row["series"] in self._series:
                places.append(Place(row["series"], channels, alert.started_at))
        charts = report_charts.charts(self._spool, places)

        parts: dict[str, Any] = {f"chart-{one}": self._chart(one, chart) for one, chart in charts.items()}
        parts |= {f"members-{incident.id}": self._roster(incident) for incident in incidents}
        parts["incidents"] = [
            views.incident_row(incident, len(self._members[incident.id]))
            | {"leading": [{"id": one, "channels": own} for one, own in channels_of[incident.id].items()]}
            | {"timeline": self._timeline(incident, of_series)}
            for incident in sorted(incidents, key=lambda one: (one.state == "resolved", -one.started_at))
        ]
        parts["alerts"] = sorted(rows.values(), key=lambda row: (row["state"] == "resolved", -row["started_at"]))
        return parts | {"series": list(self._abouts(charts, of_series)), "status": self._status(charts)}

    def _timeline(self, incident: Incident, alerts: dict[str, list[Alert]]) -> list[Json]:
        return views.timeline(
            self._events[incident.id], [one for own in views.leaders(incident) for one in alerts[own]]
        )

    def _roster(self, incident: Incident) -> list[tuple[str, int | None]]:
        joined = {series_of(one): one.started_at for one in self._members[incident.id]}
        return list((dict.fromkeys(map(series_of, incident.series)) | joined).items())

    def _chart(self, identity: str, chart: Chart) -> Json:
        known = self._series[identity]
        name, labels = msgspec.structs.astuple(parse_key(known.key))
        rates = rates_among(self._counters.get(shared_key(known.key), set()))
        channels = [
            {"name": channel, "is_rate": channel in rates, "now": drawing(line)}
            | {"limits": marks.limits(self._rules, name, labels, channel)}
            for channel, line in chart.lines.items()
        ]
        windows = marks.maintenance(self._rules, name, labels, known.first_ms, known.last_ms)
        return {"channels": channels, "score": score_drawing(chart.lines, chart.edges_ms), "windows": windows}

    def _abouts(self, charts: dict[str, Chart], listed: dict[str, list[Alert]]) -> Iterator[Json]:
        """Those with alerts first."""
        counts = Counter(map(series_of, self._alerts.values()))
        firing = {series_of(alert) for alert in self._alerts.values() if alert.state == "firing"}
        for one, known in sorted(self._series.items(), key=lambda pair: (pair[0] not in counts, pair[1].text)):
            series = Suspect(*msgspec.structs.astuple(parse_key(known.key)))
            state = (
                "firing" if one in firing else "alerted" if one in counts else "short" if known.warming_up else "calm"
            )
            about = views.series_row(one, series, state) | views.facts_of(known) | {"channels": list(known.channels)}
            if one in charts:
                about["drawn"] = list(charts[one].lines)
                about["rules"] = marks.rule_texts(self._rules, series.name, series.labels)
            if left_out := counts[one] - len(listed.get(one, ())):
                about["alerts_left_out"] = left_out
            yield about

    def _status(self, charts: dict[str, Chart]) -> Json:
        known, notes = self._series.values(), []
        if len(self._alerts) > MAX_ALERTS:
            notes.append(
                f"These are the {MAX_ALERTS:,} strongest of {len(self._alerts):,} alerts. `--alerts` writes all."
            )
        drawn, channels = sum(len(chart.lines) for chart in charts.values()), sum(len(one.channels) for one in known)
        if drawn < channels:
            notes.append(f"{drawn:,} of {channels:,} channels are charted, those to blame first. All can be found.")
        if short := sum(one.warming_up for one in known):
            notes.append(f"{counted(short, 'series was', 'series were')} too short to score, and could not alert.")
        incidents = {"incidents": len(self._events)} if self._are_incidents_tracked else {}
        figures = {"alerts": len(self._alerts), "series": len(known), "samples": sum(one.samples for one in known)}
        return {
            "figures": incidents | figures,
            "models": sorted({one.model for one in known}),
            "findings": [{"is_fault": False, "text": note} for note in notes],
        }
