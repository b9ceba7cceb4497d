"""Writes excerpts of the leading series of incidents, while their scores are still at hand."""

import asyncio
import heapq

import structlog

from stream.events import Incident, Suspect
from stream.kafka.wire import now_ms
from stream.ledger import Entry
from stream.samples import series_key
from tocsin.ui import views
from tocsin.ui.blame import peaks
from tocsin.ui.cells import fitted
from tocsin.ui.charts import Charts
from tocsin.ui.excerpts import Excerpts, Heading
from tocsin.ui.watcher import Watcher

ROUND_S, WRITE_LIMIT_S, RETRY_S = 2, 30, 600
# After a pause, only this many of the latest incidents are made up for.
LATEST_INCIDENTS = 20
CHANNELS, BUCKETS = 4, 300
# An open incident's excerpts are written again when it is twice as old, within these bounds.
REWRITE_MS = (60_000, 30 * 60_000)
# An incident may be read before its scores are.
SCORES_WAIT_MS = 60_000
USUAL_STEP_MS = 60_000

log = structlog.get_logger()


class Archivist:
    def __init__(self, watcher: Watcher, charts: Charts, excerpts: Excerpts) -> None:
        self._watcher, self._charts, self._excerpts = watcher, charts, excerpts
        self._due: dict[str, tuple[Incident, float]] = {}  # by id: the event last dealt with, and when to go again
        self.is_refused = False

    async def run(self) -> None:
        await self._watcher.caught_up.wait()
        while True:
            survey, ledger = self._watcher.survey, self._watcher.incidents.ledger
            latest = heapq.nlargest(LATEST_INCIDENTS, ledger, key=lambda entry: entry.latest.published_ms)
            self._due = {one.event.id: self._due[one.event.id] for one in latest if one.event.id in self._due}
            try:
                for entry in latest if survey and survey.partitions(self._watcher.topics.excerpts) else ():
                    await self._keep(entry)
            except TimeoutError:
                log.warning("cannot write excerpts", topic=self._watcher.topics.excerpts)
                self.is_refused = not self._watcher.trouble
                await asyncio.sleep(RETRY_S if self.is_refused else 0)
            await asyncio.sleep(ROUND_S)

    async def _keep(self, entry: Entry[Incident]) -> None:
        incident = entry.event
        dealt_with, due_ms = self._due.get(incident.id, (None, 0))
        if dealt_with is incident and now_ms() < due_ms:
            return
        if self._watcher.is_behind and now_ms() < entry.latest.published_ms + SCORES_WAIT_MS:
            return
        for identity, series in views.leaders(incident).items():
            heading = self._excerpts.headings(identity).get(incident.id)
            if not (heading and heading.is_final):
                await self._write(incident, identity, series, heading)
        wait_ms = min(max(now_ms() - entry.first.published_ms, REWRITE_MS[0]), REWRITE_MS[1])
        self._due[incident.id] = incident, now_ms() + wait_ms if entry.is_firing else float("inf")

    async def _write(self, incident: Incident, identity: str, series: Suspect, earlier: Heading | None) -> None:
        known, is_final = self._watcher.listing.series.get(identity), incident.state == "resolved"
        step_ms = (known and known.step_ms) or (earlier and earlier.step_ms) or USUAL_STEP_MS
        start_ms, end_ms = views.span_of(incident)
        end_ms = min(end_ms, max(known.last_ms if known else now_ms(), incident.updated_at))
        before_ms = max(views.SAMPLES_BEFORE * step_ms, end_ms - start_ms)
        span_ms = int(start_ms - before_ms), int(end_ms + views.SAMPLES_AFTER * step_ms)
        key = series_key(series.name, series.labels)
        # Until it has ended, the samples topic still has the day and the week before.
        gathered = await self._charts.gather(identity, key, span_ms, views.EARLIER_MS if is_final else (), None)
        lines, alerts = gathered.layers["now"], views.during(incident, self._watcher.alerts_of(identity))
        if not (channels := views.leading_channels(alerts, peaks(lines, start_ms, end_ms), lines)[:CHANNELS]):
            return
        heading = Heading(
            incident=incident.id,
            series=series,
            is_final=is_final,
            first_ms=span_ms[0],
            last_ms=span_ms[1],
            step_ms=step_ms,
            channels=channels,
            rates=sorted(gathered.rates.intersection(channels)),
        )
        layers = {
            layer: {name: fitted(own[name], BUCKETS) for name in channels if name in own}
            for layer, own in gathered.layers.items()
        }
        await asyncio.wait_for(self._excerpts.write(heading, layers), WRITE_LIMIT_S)
        self.is_refused = False
