"""`tocsin replay --report`: the page with its data in one file, whose size does not depend on the input's."""

import hashlib
import heapq
import os
import tempfile
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from detectors.errors import TocsinError
from stream.events import Alert, Output
from stream.ledger import Entry, Place, series_of
from tocsin.ui.cells import CELL, chart, even_edges, thin
from tocsin.ui.diagnosis import counted
from tocsin.ui.listing import Listing, strength
from tocsin.ui.page import POLICY, page, scripts
from tocsin.ui.recent import by_series

MAX_ALERTS, MAX_LINES, MAX_CHANNELS = 2000, 500, 64
# Shared between all lines. A bucket keeps up to three points.
BUCKETS, MOST_BUCKETS_A_LINE = 60_000, 8000
# A long series also gets a lighter chart, for when most of it is in view.
OVERVIEW_BUCKETS = 1000
# The start of an alert is shown sample by sample, in the two channels most to blame.
DETAILED_ALERTS, DETAIL_SAMPLES = 200, np.arange(-150, 100)
READ_CELLS = 1 << 20


class Report:
    """Scores wait in a temporary file, since how to thin them is known only at the end."""

    def __init__(self, path: Path, title: str) -> None:
        if path.suffix.lower() not in (".html", ".htm"):
            raise TocsinError(f"cannot write {path}: its name must end in .html")
        self._path, self._title = path.resolve(), title
        self._listing, self._alerts = Listing(2**62), dict[str, Alert]()

    def __enter__(self) -> Self:
        # Beside the report, since the usual temporary folder may be in memory.
        self._spool = tempfile.TemporaryFile(dir=self._path.parent)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        partial = self._path.with_name(f".{self._path.name[:100]}.{os.getpid()}.part")
        try:
            with self._spool:
                if failure is None:
                    partial.write_text(self._html(), "utf-8")
                    partial.replace(self._path)
        except OSError as error:
            raise self._unwritable(error) from None
        finally:
            partial.unlink(missing_ok=True)

    def write(self, output: Output) -> None:
        self._alerts |= {alert.id: alert for alert in output.alerts}
        try:
            for scores in output.scores:
                self._spool.write(self._listing.note(scores).data)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> TocsinError:
        return TocsinError(f"cannot write {self._path}: {error.strerror or error}")

    def _html(self) -> str:
        code = list(scripts("embedded.js").values())
        hashes = " ".join(f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in code)
        head = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}; script-src {hashes}">'
        # Each is parsed only when it is looked at. With no "<" in it, users' text cannot end its element.
        data = [(name, msgspec.json.encode(part).decode().replace("<", "\\u003c")) for name, part in self._parts()]
        tail = [f'<script type="application/json" id="data-{name}">{text}</script>' for name, text in data]
        return page(head, "\n".join([*tail, *(f"<script>{text}</script>" for text in code)]))

    def _parts(self) -> Iterator[tuple[str, Any]]:
        listing, nowhere = self._listing, Place(0, 0, 0)
        everything = [Entry(alert, alert, series_of(alert), nowhere, nowhere) for alert in self._alerts.values()]
        entries, of_series = heapq.nlargest(MAX_ALERTS, everything, key=strength), defaultdict(list)
        for entry in entries:
            of_series[entry.series].append(entry)
        lines = self._choose_lines(of_series)
        yield from self._charts(lines, entries[:DETAILED_ALERTS])
        shown = sorted(lines.keys() | of_series.keys(), key=lambda identity: listing.series[identity].text)
        abouts = [listing.about(one, of_series[one]) | {"drawn": lines.get(one, [])} for one in shown]
        yield "series", abouts

        by_state = {
            "firing": [one for one in entries if one.is_firing],
            "ended": [e for e in entries if not e.is_firing],
        }
        yield "alerts", {state: listing.groups(own, MAX_ALERTS, MAX_ALERTS) for state, own in by_state.items()}

        known, notes = listing.series.values(), []
        if len(everything) > len(entries):
            notes.append(f"These are the {MAX_ALERTS:,} strongest of {len(everything):,} alerts.")
        if len(lines) < len(known):
            notes.append(f"{len(lines):,} of {len(known):,} series are charted, those with the strongest alerts first.")
        if warming_up := sum(one.warming_up for one in known):
            notes.append(f"{counted(warming_up, 'series', 'series')} ended before warming up, and could not alert.")
        status = {
            "title": self._title,
            "firing": sum(entry.is_firing for entry in everything),
            "figures": {"alerts": len(everything), "series": len(known), "samples": sum(one.samples for one in known)},
            "models": sorted({one.model for one in known}),
            "findings": [{"is_fault": False, "text": note} for note in notes],
        }
        yield "status", status

    def _choose_lines(self, alerts: dict[str, list[Entry]]) -> dict[str, list[int]]:
        """The channels to draw of each series: first those to blame for the strongest alerts."""
        series, lines = self._listing.series, dict[str, dict[int, None]]()
        blamed = [
            (identity, series[identity].channels[culprit.channel])
            for identity, entries in alerts.items()
            for entry in entries
            for culprit in entry.event.channels
        ]
        others = ((one, index) for index in range(MAX_CHANNELS) for one in series if index < len(series[one].channels))
        count = 0
        for candidates in (blamed, others):
            for identity, index in candidates:
                if count == MAX_LINES:
                    break
                if index not in lines.setdefault(identity, {}):
                    lines[identity][index], count = None, count + 1
        return {identity: list(indexes) for identity, indexes in lines.items()}

    def _charts(self, lines: dict[str, list[int]], detailed: list[Entry]) -> Iterator[tuple[str, Any]]:
        series = self._listing.series
        buckets = min(MOST_BUCKETS_A_LINE, BUCKETS // max(1, sum(map(len, lines.values()))))
        coarse = {one: even_edges(series[one].first_ms, series[one].last_ms, buckets) for one in lines}
        edges = {(one, index): coarse[one] for one, indexes in lines.items() for index in indexes}
        score_edges = dict(coarse)
        for entry in (entry for entry in detailed if entry.series in lines):
            one, known = entry.series, series[entry.series]
            fine = entry.event.started_at + (DETAIL_SAMPLES * known.step_ms).astype(np.int64)
            fine = fine.clip(known.first_ms, known.last_ms)
            score_edges[one] = np.union1d(score_edges[one], fine)
            for line in {(one, known.channels[culprit.channel]) for culprit in entry.event.channels[:2]} & edges.keys():
                edges[line] = np.union1d(edges[line], fine)

        kept = {line: np.empty(0, CELL) for line in edges}
        wanted = np.array([int(one, 16) for one in lines], np.uint64)
        self._spool.seek(0)
        while len(chunk := np.frombuffer(self._spool.read(READ_CELLS * CELL.itemsize), CELL)):
            for number, cells in by_series(chunk[np.isin(chunk["series"], wanted)]):
                one, channel = f"{number:016x}", cells["channel"].copy()
                for index in lines[one]:
                    kept[one, index] = thin(
                        np.concatenate([kept[one, index], cells[channel == index]]), edges[one, index]
                    )
        for one, indexes in lines.items():
            cells, known = np.concatenate([kept[one, index] for index in indexes]), series[one]
            yield f"chart-{one}", chart(cells, indexes, score_edges[one])
            if len(cells) > 4 * OVERVIEW_BUCKETS * len(indexes):
                yield (
                    f"overview-{one}",
                    chart(cells, indexes, even_edges(known.first_ms, known.last_ms, OVERVIEW_BUCKETS)),
                )
