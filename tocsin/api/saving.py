"""A scorer's file: a zip of NumPy arrays, one of which is a MessagePack document. Nothing in it is pickled."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from detectors.base import Arrays
from detectors.errors import TocsinError
from detectors.model import MANIFEST_FILE, WEIGHTS_FILE, Model
from stream.files.options import FileOptions
from stream.files.table import Habits
from stream.files.writers import check_outputs
from stream.rules import milliseconds
from stream.settings import load_settings
from tocsin.api.arguments import Scoring, Setup

# The engine's state has a version of its own, and its own migrations.
FORMAT_VERSION = 1
_DOCUMENT = "tocsin.scorer"


class Saved(NamedTuple):
    setup: Setup
    habits: dict[str, Habits]
    state: Arrays


class _Version(msgspec.Struct):
    format_version: int


class _Document(_Version):
    settings: dict[str, Any]
    options: FileOptions
    habits: dict[str, Habits]
    model: tuple[str, dict[str, bytes]] | None  # its name and its files


def save(path: Path, saved: Saved) -> None:
    check_outputs([path])
    settings, model, options = saved.setup
    # A rule's keys that are not set leave an earlier rule's in force, so they must stay unset.
    scoring = settings.model_dump(include=set(Scoring.__annotations__))
    scoring["rule"] = [rule.model_dump(exclude_unset=True, by_alias=True) for rule in settings.rule]
    document = _Document(
        FORMAT_VERSION, _as_in_toml(scoring), options, saved.habits, (model.name, model.files()) if model else None
    )
    packed = np.frombuffer(msgspec.msgpack.encode(document, enc_hook=lambda number: number.item()), np.uint8)
    partial = path.resolve().with_name(f".{path.name[:100]}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **{_DOCUMENT: packed}, **saved.state)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path.resolve())
    except OSError as error:
        raise TocsinError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path, changes: Mapping[str, Any]) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # compiled loops trust their state
                raise ValueError
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
        packed = arrays.pop(_DOCUMENT).tobytes()
        if (version := msgspec.msgpack.decode(packed, type=_Version).format_version) > FORMAT_VERSION:
            raise TocsinError(f"{path} has format {version}; this tocsin reads up to {FORMAT_VERSION}")
        document = msgspec.msgpack.decode(packed, type=_Document)
    except OSError as error:
        raise TocsinError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, msgspec.DecodeError:
        raise TocsinError(f"{path} is not a saved scorer, or is damaged") from None
    model = None
    if document.model:
        name, files = document.model
        model = Model.parse(name, files[MANIFEST_FILE], files[WEIGHTS_FILE])
    settings = load_settings(Path(os.devnull), **{**document.settings, **changes})
    return Saved(Setup(settings, model, document.options), document.habits, arrays)


def _as_in_toml(value: Any) -> Any:
    match value:
        case dict():
            return {key: _as_in_toml(one) for key, one in value.items()}
        case list() | tuple():
            return list(map(_as_in_toml, value))
        case timedelta():
            return f"{milliseconds(value)}ms"
        case ZoneInfo():
            return value.key
    return value
