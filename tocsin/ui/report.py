"""`tocsin replay --report`: the page with its data in one file, whose size does not grow with the number of rows."""

import hashlib
import os
import tempfile
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from detectors.errors import TocsinError
from detectors.model import Model
from stream.events import Output
from stream.files.options import FileOptions
from stream.rules import Rules
from stream.settings import Settings
from tocsin.ui.diagnosis import counted
from tocsin.ui.page import POLICY, page, scripts
from tocsin.ui.provenance import Provenance
from tocsin.ui.report_data import ReportData
from tocsin.ui.spool import Spool


class Report:
    """Give `write` each output of a replay with incidents, and `note` what the reader says."""

    def __init__(
        self,
        path: Path,
        title: str,
        *,
        settings: Settings | None = None,
        files: Sequence[Path] = (),
        options: FileOptions | None = None,
        model: Model | None = None,
    ) -> None:
        if path.suffix.lower() not in (".html", ".htm"):
            raise TocsinError(f"cannot write {path}: its name must end in .html")
        self._path, self._title = path.resolve(), title
        self._rules, self._provenance = (
            settings.rules() if settings else Rules(),
            Provenance(settings, files, options, model),
        )

    def __enter__(self) -> Self:
        # Beside the report, since the usual temporary folder may be in memory.
        self._file = tempfile.TemporaryFile(dir=self._path.parent)
        self._data = ReportData(Spool(self._file), self._rules)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        partial = self._path.with_name(f".{self._path.name[:100]}.{os.getpid()}.part")
        try:
            with self._file:
                if failure is None:
                    partial.write_text(self._html(), "utf-8")
                    partial.replace(self._path)
        except OSError as error:
            raise self._unwritable(error) from None
        finally:
            partial.unlink(missing_ok=True)

    def note(self, text: str) -> None:
        self._provenance.note(text)

    def write(self, output: Output) -> None:
        self._provenance.reject(output.rejections)
        try:
            self._data.write(output)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> TocsinError:
        return TocsinError(f"cannot write {self._path}: {error.strerror or error}")

    def _html(self) -> str:
        code = scripts("embedded.js")
        digest = b64encode(hashlib.sha256(code.encode()).digest()).decode()
        head = f"""<meta http-equiv="Content-Security-Policy" content="{POLICY}; script-src 'sha256-{digest}'">"""
        # Each is parsed only when it is looked at. With no "<" in it, users' text cannot end its element.
        data = {
            name: msgspec.json.encode(part).decode().replace("<", "\\u003c") for name, part in self._parts().items()
        }
        tail = [f'<script type="application/json" id="data-{name}">{text}</script>' for name, text in data.items()]
        return page(head, "\n".join([*tail, f"<script>{code}</script>"]))

    def _parts(self) -> dict[str, Any]:
        parts, provenance = self._data.parts(), self._provenance
        status, lost = parts["status"], []
        if rejected := provenance.rejected.total():
            lost.append(f"{counted(rejected, 'sample was', 'samples were')} rejected.")
        if provenance.has_skipped:
            lost.append("Parts of the input were passed over.")
        if lost:
            status["findings"].append({"is_fault": False, "text": " ".join(lost), "is_explained": True})
        status |= {"title": self._title, "zone": provenance.zone, "provenance": provenance.about(status["models"])}
        return parts
