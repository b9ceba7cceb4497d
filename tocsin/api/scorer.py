"""Scoring all at once, and chunk after chunk."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from detectors.errors import TocsinError
from stream.events import Output
from stream.files.reader import FrameReader, Note, read
from stream.files.sources import brief
from stream.formats.columns import numbered
from stream.replay import Replay, replay
from stream.samples import Samples
from tocsin.api import saving
from tocsin.api.arguments import Arguments, Scoring, Setup, StrPath, check_names, naming_arguments, set_up
from tocsin.api.remarks import Remarks
from tocsin.api.result import Result

DEFAULT_NAME = "table"


@naming_arguments()
def score(data: Any, /, **arguments: Unpack[Arguments]) -> Result:
    """Score a pandas, Polars or Arrow table, an array, a path or a list of paths, as `tocsin replay` would.

    The arguments are that command's flags and the settings of tocsin.toml. Bad input raises `TocsinError`.
    """
    settings, model, options = setup = set_up(arguments)
    notes, remarks = list[str](), Remarks(settings, model)
    title, chunks = _read(data, FrameReader(options), options.name, notes.append)
    if (first := next(chunks, None)) is None:
        raise TocsinError("; ".join([f"{title}: found no rows of numbers", *notes]))
    outputs = list(replay(remarks.noting(chain([first], chunks)), settings, model, incidents=True))
    for output in outputs:
        remarks.note(output)
    return Result(outputs, title, chain(notes, remarks.advice(), remarks.mishaps()), setup)


class Scorer:
    """Scores chunk after chunk, and remembers what each series has taught it. It takes the arguments of `score`."""

    @naming_arguments()
    def __init__(self, **arguments: Unpack[Arguments]) -> None:
        self._start(set_up(arguments))

    def _start(self, setup: Setup) -> None:
        self._setup, self._reader = setup, FrameReader(setup.options)
        self._replay = Replay(setup.settings, setup.model, incidents=True)

    @naming_arguments()
    def score(self, data: Any, /, *, name: str | None = None) -> Result:
        """The next rows, which follow the earlier ones in time. `name` tells one table from another.

        A chunk that cannot be read raises `TocsinError`, and changes nothing.
        """
        notes = list[str]()
        title, chunks = _read(data, self._reader, name or self._setup.options.name, notes.append)
        outputs = list(map(self._replay.process, chunks))
        if (reached_ms := _reached_ms(outputs)) is not None:
            outputs.append(self._replay.advance(reached_ms))
        return self._result(outputs, title, notes)

    def finish(self) -> Result:
        """What was waiting for later samples: the latest incidents, and the scores of a detector that looks ahead."""
        return self._result([self._replay.finish()], self._setup.options.name or DEFAULT_NAME, [])

    def save(self, path: StrPath) -> None:
        """Write all that it knows to one file, which is replaced only once the new one is whole."""
        saving.save(Path(path), saving.Saved(self._setup, self._reader.habits, self._replay.snapshot()))

    @classmethod
    @naming_arguments()
    def load(cls, path: StrPath, /, **settings: Unpack[Scoring]) -> Self:
        """Go on where a saved scorer left off, under its own settings but for those given."""
        check_names(settings, list(Scoring.__annotations__))
        saved, scorer = saving.load(Path(path), settings), cls.__new__(cls)
        scorer._start(saved.setup)
        scorer._reader.habits = saved.habits
        scorer._replay.restore(saved.state)
        return scorer

    def _result(self, outputs: list[Output], title: str, notes: list[str]) -> Result:
        remarks = Remarks(self._setup.settings, self._setup.model)
        for output in outputs:
            remarks.note(output)
        return Result(outputs, title, [*notes, *remarks.mishaps()], self._setup)


def _read(data: Any, reader: FrameReader, name: str | None, note: Note) -> tuple[str, Iterator[Samples]]:
    """With a title."""
    given = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(one, str | os.PathLike) for one in given):
        paths = list(map(Path, given))
        return brief([path.name for path in paths], 1), read(paths, replace(reader.options, name=name), note)
    return name or DEFAULT_NAME, reader.read(data, name or DEFAULT_NAME, note)


def _reached_ms(outputs: list[Output]) -> int | None:
    """How far half of the series have been scored. One with a wrong clock must not make all others late."""
    if not (parts := [scores for output in outputs for scores in output.scores]):
        return None
    keys, series = numbered(chain.from_iterable(part.key.tolist() for part in parts))
    last_ms = np.full(len(keys), np.iinfo(np.int64).min)
    np.maximum.at(last_ms, series, np.concatenate([part.time_ms for part in parts]))
    return int(np.quantile(last_ms, 0.5, method="lower"))
