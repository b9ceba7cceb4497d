"""What made a report: the files and how they were read, the settings, the model, and what was rejected."""

import dataclasses
import hashlib
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from detectors.model import Model
from stream.events import Rejection
from stream.files.options import FileOptions
from stream.files.values.zones import stated_zone
from stream.settings import Settings, plain_rule
from tocsin.control.wording import rule_line
from tocsin.ui.views import Json

# The other settings change no score, and some are secrets.
SCORING = "detector", "false_alerts_per_week", "false_pages_per_week", "max_series", "max_channels", "packs"
LISTED_FILES, LISTED_NOTES, LISTED_REASONS = 100, 200, 20
_HEADER_ZONE = re.compile(r": times are in (\S+), as the header states")


class Provenance:
    def __init__(
        self, settings: Settings | None, files: Sequence[Path], options: FileOptions | None, model: Model | None
    ) -> None:
        self._settings, self._files, self._options, self._model = settings, files, options or FileOptions(), model
        self._notes, self._note_count = list[str](), 0
        self.rejected, self._reasons = Counter[str](), defaultdict[str, list[str]](list)

    def note(self, text: str) -> None:
        self._note_count += 1
        if len(self._notes) < LISTED_NOTES:
            self._notes.append(text)

    def reject(self, rejections: Iterable[Rejection]) -> None:
        for rejection in rejections:
            self.rejected[rejection.cause] += 1
            if self.rejected[rejection.cause] <= LISTED_REASONS:
                self._reasons[rejection.cause].append(rejection.reason[:500])

    @property
    def has_skipped(self) -> bool:
        return any(": passed over " in text for text in self._notes)

    @property
    def zone(self) -> str:
        """As browsers name it: `Europe/Oslo`, or `-07:00`."""
        stated = (
            str(stated_zone(match[1]) or match[1]) for match in filter(None, map(_HEADER_ZONE.search, self._notes))
        )
        return re.sub(r"^UTC(?=[-+])", "", self._options.zone or next(stated, "UTC"))

    def about(self, models: Collection[str]) -> Json:
        flags = {field.name: getattr(self._options, field.name) for field in dataclasses.fields(FileOptions)}
        given = [rule_line({name: value}) for name, value in flags.items() if value != getattr(FileOptions(), name)]
        setup = {"Version": [f"tocsin {version('tocsin')}"], "Model": sorted(models), "Options for reading": given}
        if model := self._model:
            setup["Model"] += [f"weights {model.manifest.checksum[:16]}", rule_line(model.manifest.settings)]
        if settings := self._settings:
            values = {name: getattr(settings, name) for name in SCORING}
            setup["Settings"] = [rule_line({name: value}) for name, value in values.items() if value]
            setup["Rules"] = [rule_line(plain_rule(rule)) for rule in settings.rule]
        rejected = [
            f"{cause}: {reason}"
            for cause, reasons in self._reasons.items()
            for reason in _with_rest(reasons, self.rejected[cause])
        ]
        read = {
            "Files": _with_rest(list(map(_identified, self._files[:LISTED_FILES])), len(self._files)),
            "How they were read": _with_rest(self._notes, self._note_count),
            "Rejected samples": rejected,
        }
        return {
            "made_ms": time.time_ns() // 1_000_000,
            "setup": hashlib.sha256(msgspec.json.encode(setup)).hexdigest()[:6],
            "sections": read | setup,
        }


def _with_rest(texts: list[str], count: int) -> list[str]:
    return texts + [f"and {count - len(texts):,} more"] * (count > len(texts))


def _identified(path: Path) -> str:
    if not path.is_file():
        return str(path)
    changed = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return f"{path}: {path.stat().st_size:,} bytes, last changed {changed:%Y-%m-%d %H:%M:%S} UTC"
