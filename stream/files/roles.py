"""Which columns of a table are its time, its labels and its channels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.dates import CLOCK, DATE
from stream.files.numbers import Numbers, matches
from stream.files.sources import Source

SAMPLED_ROWS = 1000
# Best first. A unit or zone in brackets may follow.
_TIME_NAMES = [
    re.compile(rf"[_@]*(?:{names})(?:[_ ]?(?:utc|s|sec|seconds|ms|us|ns)|\s*[(\[].*[)\]])?", re.IGNORECASE)
    for names in (r"time[_ ]?stamps?|date[_ /]?time|epoch|unix[_ ]?time|ts", r"time|zeit", r"date|datum|ds")
]
_TRUTH = re.compile(
    r"(?:is[_ ]?)?(?:labels?|anomal(?:y|ies|ous)(?:[_ ]?(?:label|flag))?|outlier|ground[_ ]?truth)", re.I
)
_SPLIT = re.compile(r"split|is[_ ]?test", re.IGNORECASE)
_NEVER = re.compile(r"(?:is[_ ]?)?change[_ ]?points?|is[_ ]?train", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"|#|index|row|unnamed: \d+|__index_level_\d+__", re.IGNORECASE)
_SUBJECT = re.compile(r"host|instance|device|sensor|machine|series|metric|^(?:name|tag|pod)$", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:(?:.*[_ .-])?id)|.*[a-z]I[dD]")


def is_time_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _TIME_NAMES)


def unique_names(names: list[str]) -> list[str]:
    """A name that repeats gets a number: `temp`, `temp #2`."""
    seen: Counter[str] = Counter()
    taken, unique = set(names), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} #{seen[name]}" in taken:
            seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} #{seen[name]}".strip())
    return unique


@dataclass
class Roles:
    """A column gets its role from the first block in which it holds anything, and keeps it."""

    source: Source
    numbers: Numbers
    named: bool = True  # false if the names are made up
    time: list[str] = field(default_factory=list)  # one column, or a date and a time of day
    name: str | None = None
    channel: str | None = None
    truth: str | None = None
    split: str | None = None
    labels: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    _started: bool = False

    def assign(self, columns: dict[str, pa.Array]) -> bool:
        """Give a role to the columns that have none yet. Tells whether any did get one."""
        first, self._started = not self._started, True
        if first:
            self._obey_flags(columns)
        taken = self._taken()
        present = {name: self._sample(column) for name, column in columns.items() if name not in taken}
        present = {name: cells for name, cells in present.items() if len(cells)}
        if first and not self.time and self.source.options.time_column != "none":
            self.time = self._find_time(present)
        for name, cells in present.items():
            if name not in self.time:
                self._role_of(name, cells, columns).append(name)
        if first and self.time and not (self.source.options.labels or self.source.options.channels):
            self._find_numbered_series(columns)
        return first or bool(present)

    def describe(self, columns: dict[str, pa.Array]) -> str:
        taken = self._taken()
        parts: dict[str, Sequence[str | None]] = {
            "time": self.time or ["none, so one row a minute"],
            "name": [self.name],
            "channel names": [self.channel],
            "channels": self.channels,
            "labels": self.labels,
            "not scored": [self.truth, self.split, *self.ignored],
            "empty": [name for name in columns if name not in taken],
        }
        listed = {role: [name or '""' for name in names if name is not None] for role, names in parts.items()}
        return "; ".join(f"{role}: {brief(names)}" for role, names in listed.items() if names)

    def _taken(self) -> set[str | None]:
        return {
            *self.time,
            self.name,
            self.channel,
            self.truth,
            self.split,
            *self.labels,
            *self.channels,
            *self.ignored,
        }

    def _obey_flags(self, columns: dict[str, pa.Array]) -> None:
        def chosen(flag: str) -> list[str]:
            given = getattr(self.source.options, flag) or ()
            texts = [given] if isinstance(given, str) else given
            names = [name.strip() for text in texts for name in ([text] if text in columns else text.split(","))]
            for name in names:
                if name not in columns and name != "none" and flag != "ignore":
                    message = f"there is no column {name!r} for --{flag.replace('_', '-')}"
                    raise self.source.error(f"{message}; the columns are {brief(list(columns), 30)}")
            return [name for name in dict.fromkeys(names) if name in columns]

        self.time = chosen("time_column") or self.time
        self.labels = chosen("labels") if self.source.options.labels else self.labels
        self.channels = chosen("channels") or self.channels
        self.name = next(iter(chosen("name_column")), self.name)
        self.channel = next(iter(chosen("channel_column")), self.channel)
        self.truth = next(iter(chosen("label_column")), None)
        self.ignored += (ignored := chosen("ignore"))
        self.labels = [name for name in self.labels if name not in ignored]
        self.channels = [name for name in self.channels if name not in (*ignored, self.truth)]
        free = [name for name in columns if name not in self._taken()]
        self.truth = self.truth or next(filter(_TRUTH.fullmatch, free), None)
        self.split = next(filter(_SPLIT.fullmatch, free), None)

    def _sample(self, column: pa.Array) -> pa.Array:
        column = column.drop_null()
        if len(cells := self.numbers.present(column[:: max(len(column) // SAMPLED_ROWS, 1)])):
            return cells
        return self.numbers.present(column)[:SAMPLED_ROWS]

    def _find_time(self, present: dict[str, pa.Array]) -> list[str]:
        def rank(name: str) -> int:
            return next((rank for rank, names in enumerate(_TIME_NAMES) if names.fullmatch(name)), len(_TIME_NAMES))

        by_name = sorted(present, key=rank)
        by_text = [name for name in by_name if not self._are_numbers(present[name])]
        dated = [name for name in by_text if _are_dates(present[name])]
        if dated and (is_time_name(dated[0]) or rank(by_name[0]) > 0):
            clocks = [name for name in by_text if _are_clocks(present[name])]
            has_clock = matches(present[dated[0]].cast(pa.string()), ":").any()
            return dated[:1] if has_clock else dated[:1] + clocks[:1]
        if by_name and is_time_name(by_name[0]):
            return by_name[:1]
        # Under any other name, only a first column that counts like today's epoch times.
        for name, cells in list(present.items())[:1]:
            if self.numbers.are_numbers(cells) and not _TRUTH.fullmatch(name) and len(present) > 1:
                values = self.numbers.parse(name, cells)[0]
                steps = np.diff(values)
                is_epoch = any(((values > 6e8 * scale) & (values < 4e9 * scale)).all() for scale in (1, 1e3, 1e6, 1e9))
                if (is_epoch and not self.named) or (
                    (is_epoch or name == "t") and ((steps >= 0).all() or (steps <= 0).all())
                ):
                    return [name]
        return []

    def _role_of(self, name: str, cells: pa.Array, columns: dict[str, pa.Array]) -> list[str]:
        options, column = self.source.options, columns[name]
        never = any(pattern.fullmatch(name) for pattern in (_TRUTH, _SPLIT, _NEVER))
        if never or pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
            return self.ignored
        if self.numbers.are_numbers(cells):
            is_count = _ROW_NUMBER.fullmatch(name) or (_TIME_NAMES[0].fullmatch(name) and self.time)
            if is_count and self._are_whole(cells):
                return self.ignored
            if not (_IDENTIFIER.fullmatch(name) and self._are_whole(cells)):
                return self.ignored if options.channels else self.channels
        elif cells.type != pa.string() or _are_clocks(cells) or _are_dates(cells):
            return self.ignored
        # Remarks and serial numbers would make a series of every row. Labels are needed only where times repeat.
        filled = len(column) - column.null_count
        if (
            len(column) >= 20
            and not _SUBJECT.search(name)
            and (filled < len(column) / 2 or _distinct(column) > filled / 2)
        ):
            times = [columns[time] for time in self.time if time in columns]
            if not times or np.prod([_distinct(time) for time in times]) > 0.9 * len(column):
                return self.ignored
        return self.ignored if options.labels else self.labels

    def _find_numbered_series(self, columns: dict[str, pa.Array]) -> None:
        """Where most times repeat, a column of a few whole numbers that tells the rows apart is a label."""
        rows = min(len(columns[self.time[0]]), 20 * SAMPLED_ROWS)

        def distinct_rows(*more: str) -> int:
            names = [*self.time, *self.labels, *filter(None, (self.name, self.channel)), *more]
            return len(np.unique(combined_codes([columns[name][:rows] for name in names], rows)))

        if distinct_rows() > 0.75 * rows:
            return
        for name in self.channels if len(self.channels) > 1 else ():
            cells = columns[name][:rows]
            if self._are_whole(cells.drop_null()) and _distinct(cells) <= rows / 2 and distinct_rows(name) == rows:
                self.channels.remove(name)
                self.labels.append(name)
                return
        self.source.note("many times repeat, and only the first value counts; name what tells rows apart with --labels")

    def _are_numbers(self, cells: pa.Array) -> bool:
        return not pa.types.is_temporal(cells.type) and self.numbers.are_numbers(cells)

    @staticmethod
    def _are_whole(cells: pa.Array) -> bool:
        return pa.types.is_integer(cells.type) or (cells.type == pa.string() and bool(matches(cells, r"^\d+$").all()))


def combined_codes(columns: list[pa.Array], rows: int) -> np.ndarray:
    """A small number for each row, the same for rows that agree in all these columns."""
    codes = np.zeros(rows, np.int32)
    for position, column in enumerate(columns):
        own = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
        codes = (
            pa.array(codes.astype(np.int64) * rows + own).dictionary_encode().indices.to_numpy() if position else own
        )
    return codes


def brief(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more


def _distinct(column: pa.Array) -> int:
    return pc.count_distinct(column).as_py()


def _are_dates(cells: pa.Array) -> bool:
    if cells.type != pa.string():
        return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    # Not a version such as 1.2.3.
    return bool((matches(cells, DATE) & ~matches(cells, r"^\d+\.(\d\.\d\d?|\d+\.\d)$")).mean() >= 0.5)


def _are_clocks(cells: pa.Array) -> bool:
    return pa.types.is_time(cells.type) or (cells.type == pa.string() and bool(matches(cells, CLOCK).mean() >= 0.5))
