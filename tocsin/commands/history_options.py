"""The flags of the commands that take history from files or from Prometheus."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from detectors.errors import TocsinError
from stream.files.options import FileOptions
from tocsin.commands.file_options import with_file_options
from tocsin.commands.options import parse_changes
from tocsin.prometheus.query import Query
lazy from stream.files.reader import Note, read
lazy from stream.rules import milliseconds, parse_duration
lazy from stream.samples import Samples
lazy from stream.settings import Settings
lazy from tocsin.prometheus.history import read_history

DEFAULT_SINCE = "14d"


@dataclass(frozen=True)
class History:
    """Files, or else a query."""

    files: list[Path]
    file_options: FileOptions
    query: Query | None

    @property
    def title(self) -> str:
        first, *others = self.query.selectors if self.query else [file.name for file in self.files]
        return first + (f" and {len(others):,} more" if others else "")

    def read(self, settings: Settings, on_note: Note, on_progress: Callable[[float], None]) -> Iterator[Samples]:
        """Chunks in time order, with no instant split."""
        if self.query:
            return read_history(self.query, settings, on_note, on_progress)
        return read(self.files, self.file_options, on_note, on_progress)


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Reading from Prometheus", show_default=False)


def _history(
    file_options: FileOptions,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Files or folders of metrics; `-` is standard input.")
    ] = None,
    prometheus: Annotated[str | None, _flag("URL", "A Prometheus to read in place of files.")] = None,
    match: Annotated[list[str] | None, _flag("SELECTOR", """Such as '{job="node"}'; may be repeated.""")] = None,
    since: Annotated[str | None, _flag("WHEN", f"How long ago, or an ISO 8601 time. Default: {DEFAULT_SINCE}.")] = None,
    until: Annotated[str | None, _flag("WHEN", "Likewise. Default: now.")] = None,
    external_label: Annotated[
        list[str] | None, _flag("KEY=VALUE", "Add this label, or `none`. Default: the server's external labels.")
    ] = None,
) -> History:
    if not prometheus:
        if match or since or until or external_label:
            raise typer.BadParameter("--match, --since, --until and --external-label go with --prometheus URL")
        if not files:
            raise typer.BadParameter("give a FILE, or --prometheus URL with --match SELECTOR")
        return History(files, file_options, None)
    if files or file_options != FileOptions():
        raise typer.BadParameter("--prometheus goes with neither files nor the flags for reading them")
    if not match:
        raise typer.BadParameter("""--prometheus needs --match, such as --match '{job="node"}'""")
    now_ms = time.time_ns() // 1_000_000
    start_ms, end_ms = (
        _moment_ms("--since", since or DEFAULT_SINCE, now_ms),
        _moment_ms("--until", until or "0", now_ms),
    )
    if start_ms >= min(end_ms, now_ms):
        raise TocsinError("--since must be in the past, and before --until")
    query = Query(prometheus, tuple(dict.fromkeys(match)), start_ms, min(end_ms, now_ms), _labels(external_label))
    return History([], file_options, query)


def _moment_ms(flag: str, text: str, now_ms: int) -> int:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    with suppress(ValueError):
        if text == "0" or not text.isdecimal():  # a bare number could be meant as an epoch time, or as days
            return now_ms - milliseconds(parse_duration(text))
    raise TocsinError(f"{flag} takes a duration such as 14d or a time such as 2027-01-31T12:00Z, not {text!r}")


def _labels(pairs: list[str] | None) -> dict[str, str] | None:
    return parse_changes([pair for pair in pairs if pair != "none"], "--external-label") if pairs else None


def with_history(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a typer command FILE, the reader's flags and those for Prometheus, in place of its `history` parameter."""
    flags = inspect.signature(_history).parameters

    @functools.wraps(command)
    def wrapped(**named: Any) -> Any:
        history = _history(**{name: named.pop(name) for name in flags})
        return command(history=history, **named)

    own = (one for one in inspect.signature(command).parameters.values() if one.name != "history")
    parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in (*own, *flags.values())]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_file_options(wrapped)
