"""`tocsin evaluate`: accuracy on labelled files, beside baselines."""

from typing import TYPE_CHECKING, Annotated

import typer

from detectors.errors import TocsinError
from stream.files.options import FileOptions
from tocsin.api.models import choose_model
from tocsin.commands.console import note, printable, progress_bar
from tocsin.commands.file_options import with_file_options
from tocsin.commands.options import Changes, Config, Detector, Files, ModelFolder, parse_changes

if TYPE_CHECKING:
    from trainer.evaluation.report import Report

_MEASURES = [
    ("alert F1", "alert_f1", ".3f"),
    ("alert precision", "alert_precision", ".3f"),
    ("alert recall", "alert_recall", ".3f"),
    ("median delay, seconds", "median_delay_s", ",.0f"),
    ("false alerts per series-week", "false_alerts_per_series_week", ",.2f"),
    ("VUS-PR", "vus_pr", ".3f"),
    ("NAB score", "nab_score", ".1f"),
    ("point-adjusted best F1 *", "point_adjusted_f1", ".3f"),
    ("delay F1 *", "delay_f1", ".3f"),
]


@with_file_options
def evaluate(
    files: Files,
    file_options: FileOptions,
    detector: Detector = None,
    model: ModelFolder = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each series' VUS-PR.")] = False,
    delay_rows: Annotated[int, typer.Option(min=0, max=10**9, help="The delay that delay F1 allows.")] = 10,
    changes: Changes = None,
    config: Config = None,
) -> None:
    """Measure accuracy on files that have a `label` column, beside baselines."""
    import msgspec

    from stream import replay as offline
    from stream.files.reader import read, read_labels
    from stream.settings import load_settings
    from trainer.evaluation import report as evaluation

    settings = load_settings(config, detector=detector)
    for file in files:
        if str(file) == "-" or file.is_fifo():
            raise TocsinError(f"evaluate reads its input more than once, and {file} is a pipe; save it to a file")
    labels = read_labels(files, file_options)
    chosen = choose_model(settings, model, detector, parse_changes(changes))
    histories = offline.histories(read(files, file_options, note), settings)
    with progress_bar("scoring") as on_progress:
        outputs = offline.replay(read(files, file_options, None, on_progress), settings, chosen)
        report = evaluation.evaluate(labels, histories, outputs, delay_rows)
    if report.series < len(labels):
        note(f"{len(labels) - report.series:,} series were left out: no test rows, or a rule ignores or joins them.")
    print(msgspec.json.format(msgspec.json.encode(report)).decode() if as_json else _table(report))


def _table(report: Report) -> str:
    columns = (report.detector, report.last_step, report.random)
    lines = [
        f"{report.rows:,} rows of {report.series:,} series, with {report.detector.incidents:,} incidents,"
        f" scored by {printable(', '.join(report.models))}",
        "",
        f"{'':28}{'tocsin':>12}{'last step':>12}{'random':>12}",
    ]
    for title, field, form in _MEASURES:
        figures = (getattr(measures, field) for measures in columns)
        lines.append(f"{title:28}" + "".join(("-" if f is None else format(f, form)).rjust(12) for f in figures))
    return "\n".join([*lines, "", "* Only for comparison with papers: the labels choose the threshold."])
