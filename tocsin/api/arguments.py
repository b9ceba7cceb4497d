"""The API's keyword arguments: the flags of `tocsin replay`, and the settings of tocsin.toml."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec

from detectors.errors import TocsinError
from detectors.model import Model
from stream.files.options import FileOptions
from stream.settings import Settings, load_settings
from tocsin.api.models import choose_model

type StrPath = str | os.PathLike[str]


class Scoring(TypedDict, total=False):
    """The settings that bear on results. A saved scorer holds these and no others, some of which are secrets."""

    detector: str
    false_alerts_per_week: float
    false_pages_per_week: float
    max_series: int
    max_channels: int
    packs: Sequence[str]
    rule: Sequence[Mapping[str, Any]]


class Arguments(Scoring, total=False):
    config: StrPath
    model: StrPath
    set: Mapping[str, Any]

    format: str
    time_column: str
    time_format: str
    zone: str
    channels: str | Sequence[str]
    labels: str | Sequence[str]
    ignore: str | Sequence[str]
    name: str
    name_column: str
    channel_column: str
    label_column: str
    header: bool
    skip_lines: int
    delimiter: str
    decimal: str
    missing: str | float | Sequence[str | float]
    encoding: str
    skip_bad: bool
    sheet: str | Sequence[str]


class Setup(NamedTuple):
    settings: Settings
    model: Model | None
    options: FileOptions


_FILE_OPTIONS = {field.name: field.default for field in fields(FileOptions)}
_FLAG = re.compile(rf"(?<![\w'-])--({'|'.join(name.replace('_', '-') for name in _FILE_OPTIONS)})(?![\w-])")


def set_up(arguments: Mapping[str, Any]) -> Setup:
    check_names(arguments, [*Arguments.__annotations__, *Settings.model_fields])
    given = {name: value for name, value in arguments.items() if value is not None}
    config, folder = (Path(given.pop(name)) if name in given else None for name in ("config", "model"))
    changes = dict(given.pop("set", {}))
    options = _file_options({name: given.pop(name) for name in _FILE_OPTIONS if name in given})
    settings = load_settings(config, **given)
    return Setup(settings, choose_model(settings, folder, given.get("detector"), changes), options)


def check_names(arguments: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in arguments:
        if name not in known:
            near = "".join(f"; did you mean {near}?" for near in get_close_matches(name, known, 1))
            raise TocsinError(f"unknown argument {name}{near}")


def _file_options(given: dict[str, Any]) -> FileOptions:
    for name, value in given.items():
        if _FILE_OPTIONS[name] == ():
            given[name] = list(map(str, [value] if isinstance(value, str | int | float) else value))
    try:
        return msgspec.convert(given, FileOptions)
    except msgspec.ValidationError as error:
        raise TocsinError(f"bad argument: {str(error).replace('$.', '')}") from None


def in_python(message: str) -> str:
    """The readers' advice names flags."""
    return _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", message).replace("(from a flag)", "(an argument)")


@contextmanager
def naming_arguments() -> Iterator[None]:
    try:
        yield
    except TocsinError as error:
        error.args = (in_python(str(error)),)
        raise
