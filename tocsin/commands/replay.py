import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.api.models import choose_model
from tocsin.commands.console import note, printable, progress_bar
from tocsin.commands.history_options import History, with_history
from tocsin.commands.options import Changes, Config, Detector, ModelFolder, parse_changes

if TYPE_CHECKING:
    from detectors.model import Model
    from stream.events import Alert, Incident
    from stream.settings import Settings
    from tocsin.ui.report import Report

TABLE_ROWS = 50


@with_history
def replay(
    history: History,
    detector: Detector = None,
    model: ModelFolder = None,
    scores: Annotated[Path | None, typer.Option(metavar="OUT", help="Write scores: .csv, .jsonl or .parquet.")] = None,
    alerts: Annotated[Path | None, typer.Option(metavar="OUT", help="Write alerts: .csv, .jsonl or .parquet.")] = None,
    incidents: Annotated[Path | None, typer.Option(metavar="OUT", help="Write and print incidents, likewise.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write charts as one web page.")] = None,
    changes: Changes = None,
    config: Config = None,
) -> None:
    """Score files, or what a Prometheus holds, without Kafka, and print the alerts."""
    from msgspec.structs import replace

    from stream import replay as offline
    from stream.files.writers import AlertWriter, IncidentWriter, ScoreWriter, check_outputs
    from stream.settings import load_settings
    from tocsin.api.remarks import Remarks

    settings = load_settings(config, detector=detector)
    check_outputs([scores, alerts, incidents, report], history.files)
    chosen = choose_model(settings, model, detector, parse_changes(changes))
    latest: dict[str, Alert] = {}
    pages: list[Incident] = []
    remarks = Remarks(settings, chosen)
    scored, warming_up = Counter[str](), 0
    with ExitStack() as stack:
        score_writer = scores and stack.enter_context(ScoreWriter(scores))
        alert_writer = alerts and stack.enter_context(AlertWriter(alerts))
        incident_writer = incidents and stack.enter_context(IncidentWriter(incidents))
        charts = report and stack.enter_context(_report(report, history, settings, chosen))

        def tell(text: str) -> None:
            note(text)
            if charts:
                charts.note(text)

        chunks = history.read(settings, tell, stack.enter_context(progress_bar("scoring")))
        for output in offline.replay(remarks.noting(chunks), settings, chosen, incidents=bool(incidents or report)):
            remarks.note(output)
            for part in output.scores:
                scored[part.model] += len(part.score)
                warming_up += int(part.warming_up.sum())
                if score_writer:
                    score_writer.write(part)
            if alert_writer:
                alert_writer.write(output.alerts)
            if incident_writer:
                incident_writer.write(output.incidents)
                pages += (event for event in output.incidents if event.state == "firing")
            if charts:
                charts.write(output)
            for alert in output.alerts:
                # The table has columns for its end, so it keeps the sentence that gives the cause.
                latest[alert.id] = replace(alert, summary=latest.get(alert.id, alert).summary)

    for remark in (*remarks.advice(), *remarks.mishaps()):
        note(remark)
    if latest:
        _print_alerts(list(latest.values()))
    by = f" by {printable(', '.join(scored))}" if scored else ""
    print(f"Scored {scored.total():,} samples{by} ({warming_up:,} during warm-up). Alerts: {len(latest):,}.")
    if incidents:
        print(f"Incidents: {len(pages):,}.")
        for page in pages[:TABLE_ROWS]:
            print(f"{_when(page.fired_at)}  {printable(page.summary)}")
    elif latest and not report:
        note("Alerts do not page; incidents do. To see those, add --incidents FILE.")


def _report(path: Path, history: History, settings: Settings, model: Model | None) -> Report:
    from tocsin.ui.report import Report

    title = printable(history.title)
    return Report(path, title, settings=settings, files=history.files, options=history.file_options, model=model)


def _when(time_ms: int | None) -> str:
    import numpy as np

    return "still firing" if time_ms is None else str(np.datetime64(time_ms // 1000, "s")).replace("T", " ")


def _print_alerts(alerts: list[Alert]) -> None:
    import numpy as np
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("started (UTC)", "ended", "peak"):
        table.add_column(title, no_wrap=True)
    table.add_column("summary", overflow="fold")
    strongest = sorted(alerts, key=lambda alert: -(alert.peak_score or np.inf))[:TABLE_ROWS]
    for alert in sorted(strongest, key=lambda alert: alert.started_at):
        summary = printable(alert.summary) + (" (now the new normal)" if alert.end_reason == "new_normal" else "")
        peak = alert.kind if alert.peak_score is None else f"{alert.peak_score:.1f}"
        table.add_row(_when(alert.started_at), _when(alert.ended_at), peak, summary)
    # In a pipe, one alert stays one line.
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000).print(table)
    if len(alerts) > TABLE_ROWS:
        print(f"These are the {TABLE_ROWS} strongest; --alerts writes them all.")
