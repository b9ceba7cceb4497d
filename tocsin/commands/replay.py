import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detectors.errors import TocsinError
from stream.files.options import FileOptions
from tocsin.commands.console import note, printable, progress_bar
from tocsin.commands.file_options import with_file_options
from tocsin.commands.options import Changes, Config, Detector, Files, ModelFolder, parse_changes

if TYPE_CHECKING:
    from detectors.model import Model
    from stream.events import Alert, Incident
    from stream.samples import Samples
    from stream.settings import Settings
    from tocsin.ui.report import Report

TABLE_ROWS = 50


@with_file_options
def replay(
    files: Files,
    file_options: FileOptions,
    detector: Detector = None,
    model: ModelFolder = None,
    scores: Annotated[Path | None, typer.Option(metavar="OUT", help="Write scores: .csv, .jsonl or .parquet.")] = None,
    alerts: Annotated[Path | None, typer.Option(metavar="OUT", help="Write alerts: .csv, .jsonl or .parquet.")] = None,
    incidents: Annotated[Path | None, typer.Option(metavar="OUT", help="Write and print incidents, likewise.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write charts as one web page.")] = None,
    changes: Changes = None,
    config: Config = None,
) -> None:
    """Score files without Kafka, and print the alerts."""
    from msgspec.structs import replace

    from stream import replay as offline
    from stream.files.reader import read
    from stream.files.writers import AlertWriter, IncidentWriter, ScoreWriter, check_outputs
    from stream.settings import load_settings
    from tocsin.counters import Counters

    settings = load_settings(config, detector=detector)
    check_outputs([scores, alerts, incidents, report], files)
    chosen = choose_model(settings, model, detector, parse_changes(changes))
    latest: dict[str, Alert] = {}
    pages: list[Incident] = []
    keys, counters = set[bytes](), Counters()
    scored, warming_up, rejected, first_reasons = Counter[str](), 0, Counter[str](), dict[str, str]()
    with ExitStack() as stack:
        score_writer = scores and stack.enter_context(ScoreWriter(scores))
        alert_writer = alerts and stack.enter_context(AlertWriter(alerts))
        incident_writer = incidents and stack.enter_context(IncidentWriter(incidents))
        charts = report and stack.enter_context(_report(report, files))
        chunks = read(files, file_options, note, stack.enter_context(progress_bar("scoring")))
        for output in offline.replay(_noting_keys(chunks, keys), settings, chosen, incidents=bool(incidents)):
            for part in output.scores:
                scored[part.model] += len(part.score)
                warming_up += int(part.warming_up.sum())
                counters.note(part)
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
            for rejection in output.rejections:
                rejected[rejection.cause] += 1
                first_reasons.setdefault(rejection.cause, rejection.reason)

    _note_idle_rules(settings, keys)
    _note_counters(settings, counters)
    for cause, count in rejected.items():
        note(f"{count:,} rejected ({cause}); the first: {first_reasons[cause]}")
    if chosen and scored.keys() - {chosen.name}:
        note(f"Series without the channels of {chosen.name} were scored by the shipped model.")
    if latest:
        _print_alerts(list(latest.values()))
    by = f" by {printable(', '.join(scored))}" if scored else ""
    print(f"Scored {scored.total():,} samples{by} ({warming_up:,} during warm-up). Alerts: {len(latest):,}.")
    if incidents:
        print(f"Incidents: {len(pages):,}.")
        for page in pages[:TABLE_ROWS]:
            print(f"{_when(page.fired_at)}  {printable(page.summary)}")


def choose_model(
    settings: Settings, folder: Path | None, detector: str | None, changes: dict[str, str]
) -> Model | None:
    """The model for all series, or None to let the rules choose."""
    from detectors.model import Model
    from detectors.registry import shipped_model, with_settings

    if folder is None and not changes:
        return None
    if folder is None:
        return with_settings(shipped_model(settings.detector), changes)
    model = Model.load(folder)
    if detector not in (None, model.manifest.detector):
        raise TocsinError(f"{folder} is a {model.manifest.detector} model, not {detector}")
    return with_settings(model, changes)


def _noting_keys(chunks: Iterator[Samples], keys: set[bytes]) -> Iterator[Samples]:
    for chunk in chunks:
        keys.update(chunk.keys)
        yield chunk


def _note_idle_rules(settings: Settings, keys: set[bytes]) -> None:
    """A backtest of a rule that matches nothing looks like a rule that does not work."""
    from stream.samples import describe, parse_key

    series = [(one.name, one.labels) for one in map(parse_key, sorted(keys))] if settings.rule else []
    joined = [(rule.join, labels) for rule in settings.rule if rule.join for _, labels in series]
    for number, rule in enumerate(settings.rule, 1):
        if series and not any(rule.matches(*one) for one in series + (joined if not rule.join else [])):
            note(f"Rule #{number} matches no series here, such as {describe(*series[0])}. --name renames a table's.")


def _note_counters(settings: Settings, counters: Iterable[tuple[bytes, str]]) -> None:
    from stream.samples import describe, parse_key

    rules = settings.rules()
    found = [
        describe(series.name, series.labels) + ("" if channel == "value" else f" {channel}")
        for series, channel in ((parse_key(key), channel) for key, channel in counters)
        if rules.policy(series.name, series.labels).counter is None
    ]
    if found:
        more = f", and so do {len(found) - 1:,} more" if len(found) > 1 else ""
        note(
            f"{found[0]} keeps rising like a counter{more}. To score its rate, give its series a rule with"
            " `counter = true`, or end the column's name in _total. `counter = false` silences this."
        )


def _report(path: Path, files: list[Path]) -> Report:
    from tocsin.ui.report import Report

    more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    return Report(path, printable(files[0].name) + more)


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
