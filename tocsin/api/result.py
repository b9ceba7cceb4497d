"""What scoring gives."""

import html
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from stream.events import Output
from stream.files.writers import AlertWriter, IncidentWriter, ScoreWriter, check_outputs
from tocsin.api.arguments import Setup, StrPath, in_python
lazy from tocsin.ui.report import Report

NOTEBOOK_HEIGHT_PX = 800


class Result:
    """The tables are those that `tocsin replay` writes to Parquet. A notebook shows a result as charts."""

    def __init__(self, outputs: list[Output], title: str, notes: Iterable[str], setup: Setup) -> None:
        self._outputs, self._title, self._notes, self._setup = outputs, title, notes, setup

    @cached_property
    def scores(self) -> pa.Table:
        """A row for each sample."""
        return ScoreWriter.table(scores for output in self._outputs for scores in output.scores)

    @cached_property
    def alerts(self) -> pa.Table:
        """A row for each alert that fires, and another when it is resolved."""
        return AlertWriter.table(output.alerts for output in self._outputs)

    @cached_property
    def incidents(self) -> pa.Table:
        """A row each time that an incident fires, is updated or is resolved."""
        return IncidentWriter.table(output.incidents for output in self._outputs)

    @cached_property
    def notes(self) -> list[str]:
        """How the input was read, and what of it was missing, passed over or rejected."""
        return list(map(in_python, self._notes))

    def report(self, path: StrPath) -> None:
        """Write the charts as one web page."""
        check_outputs([Path(path)])
        settings, model, options = self._setup
        with Report(Path(path), self._title, settings=settings, options=options, model=model) as report:
            for text in self.notes:
                report.note(text)
            for output in self._outputs:
                report.write(output)

    def __repr__(self) -> str:
        outputs = self._outputs
        counts = {
            "scores": sum(len(scores.score) for output in outputs for scores in output.scores),
            "alerts": sum(event.state == "firing" for output in outputs for event in output.alerts),
            "incidents": sum(event.state == "firing" for output in outputs for event in output.incidents),
            "rejected": sum(len(output.rejections) for output in outputs),
        }
        return f"<tocsin.Result {', '.join(f'{what}: {count:,}' for what, count in counts.items())}>"

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.report(path := Path(folder, "report.html"))
            page = html.escape(path.read_text("utf-8"))
        # The sandbox keeps the page from the notebook, and so from its kernel.
        style = f"width: 100%; height: {NOTEBOOK_HEIGHT_PX}px; border: 0"
        return f'<iframe title="tocsin" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
