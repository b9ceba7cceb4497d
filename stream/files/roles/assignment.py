"""Which columns of a table are its time, its labels and its channels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.arrays import Columns, as_text, combined_codes, distinct, matches
from stream.files.roles import names
from stream.files.roles.names import time_rank
from stream.files.roles.statuses import find_statuses
from stream.files.roles.times import are_clocks, are_dates, find_time
from stream.files.sources import Source, brief
from stream.files.values.numbers import Numbers
from stream.files.values.zones import ZONE_NAME

SAMPLED_ROWS = 1000


@dataclass
class Roles:
    """A column gets its role from the first block in which it holds anything, and keeps it."""

    source: Source
    numbers: Numbers
    named: bool = True  # false if the names are made up
    time: list[str] = field(default_factory=list)  # one column, or the parts of a time
    zone: str | None = None
    name: str | None = None
    channel: str | None = None
    truth: str | None = None
    split: str | None = None
    labels: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    statuses: list[str] = field(default_factory=list)
    _started: bool = False
    _unchecked: list[str] = field(default_factory=list)  # labels that may yet prove to be statuses

    def assign(self, columns: Columns) -> bool:
        """Give a role to the columns that have none yet. Tells whether any did get one."""
        first, self._started = not self._started, True
        if first:
            self._obey_flags(columns)
        taken = self._taken()
        present = {name: self._sample(column) for name, column in columns.items() if name not in taken}
        present = {name: cells for name, cells in present.items() if len(cells)}
        if first and not self.time and self.source.options.time_column != "none":
            self.time = find_time(present, self.numbers, self.named)
        if first and self.time:
            self.zone = next((name for name, cells in present.items() if _states_zones(name, cells)), None)
        for name, cells in present.items():
            if name not in (*self.time, self.zone):
                self._role_of(name, cells, columns).append(name)
        if first and self.time and not (self.source.options.labels or self.source.options.channels):
            self._find_numbered_series(columns)
        self._unchecked = [name for name in self.labels if name in present]
        return first or bool(present)

    def separate_statuses(self, columns: Columns, time_ms: np.ndarray) -> None:
        """Take out of the new labels those that describe samples, which only their times can show."""
        naming = [name for name in (self.name, self.channel, *self.labels) if name not in (None, *self._unchecked)]
        events = [name for name in self._unchecked if self._only_beside_no_reading(columns[name], columns)]
        doubted = [name for name in self._unchecked if name not in events]
        self.statuses += events + find_statuses(doubted, list(map(str, naming)), columns, time_ms)
        self.labels = [name for name in self.labels if name not in self.statuses]

    def describe(self, columns: Columns) -> str:
        taken = self._taken()
        parts: dict[str, Sequence[str | None]] = {
            "time": self.time or ["none, so one row a minute"],
            "zone": [self.zone],
            "name": [self.name],
            "channel names": [self.channel],
            "channels": self.channels,
            "labels": self.labels,
            "statuses, not labels": self.statuses,
            "not scored": [self.truth, self.split, *self.ignored],
            "empty": [name for name in columns if name not in taken],
        }
        listed = {role: [name or '""' for name in held if name is not None] for role, held in parts.items()}
        return "; ".join(f"{role}: {brief(held)}" for role, held in listed.items() if held)

    def _taken(self) -> set[str | None]:
        single = (self.zone, self.name, self.channel, self.truth, self.split)
        return {*single, *self.time, *self.labels, *self.channels, *self.statuses, *self.ignored}

    def _obey_flags(self, columns: Columns) -> None:
        def chosen(flag: str) -> list[str]:
            given = getattr(self.source.options, flag) or ()
            texts = [given] if isinstance(given, str) else given
            wanted = [name.strip() for text in texts for name in ([text] if text in columns else text.split(","))]
            for name in wanted:
                if name not in columns and name != "none" and flag != "ignore":
                    message = f"there is no column {name!r} for --{flag.replace('_', '-')}"
                    raise self.source.error(f"{message}; the columns are {brief(list(columns), 30)}")
            return [name for name in dict.fromkeys(wanted) if name in columns]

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
        # CloudWatch's console heads its column of times `Label`.
        marking = (name for name in free if names.TRUTH.fullmatch(name) and not are_dates(columns[name][:20]))
        self.truth = self.truth or next(marking, None)
        self.split = next(filter(names.SPLIT.fullmatch, free), None)

    def _sample(self, column: pa.Array) -> pa.Array:
        column = column.drop_null()
        if len(cells := self.numbers.present(column[:: max(len(column) // SAMPLED_ROWS, 1)])):
            return cells
        return self.numbers.present(column)[:SAMPLED_ROWS]

    def _role_of(self, name: str, cells: pa.Array, columns: Columns) -> list[str]:
        options, column = self.source.options, columns[name]
        if names.NEVER_SCORED.fullmatch(name) or pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
            return self.ignored
        if self.numbers.are_numbers(cells):
            if self._is_bookkeeping(name, cells, columns):
                return self.ignored
            if not (names.IDENTIFIER.fullmatch(name) and self._are_whole(cells)):
                return self.ignored if options.channels else self.channels
        elif cells.type != pa.string() or are_clocks(cells) or are_dates(cells):
            return self.ignored
        # Remarks and serial numbers would make a series of every row. Labels are needed only where times repeat.
        filled = len(column) - column.null_count
        if (
            len(column) >= 20
            and not names.SUBJECT.search(name)
            and (filled < len(column) / 2 or distinct(column) > filled / 2)
        ):
            times = [columns[time] for time in self.time if time in columns]
            if not times or np.prod([distinct(time) for time in times]) > 0.9 * len(column):
                return self.ignored
        return self.ignored if options.labels else self.labels

    def _only_beside_no_reading(self, column: pa.Array, columns: Columns) -> bool:
        """Whether a column is filled only in a few rows without readings, as a logger's `Host Connected` is."""
        if len(self.numbers.present(column[:SAMPLED_ROWS])) > len(column[:SAMPLED_ROWS]) / 2 or not self.channels:
            return False
        is_filled = as_text(column).is_valid()
        return not any(len(self.numbers.present(columns[name].filter(is_filled))) for name in self.channels)

    def _is_bookkeeping(self, name: str, cells: pa.Array, columns: Columns) -> bool:
        """Whether a column of numbers counts the rows, dates them once more, or grades their readings."""
        if cells.type == pa.string():  # a data frame with a gap writes 12 as 12.0
            cells = pc.replace_substring_regex(cells, r"\.0$", "")
        if names.ROW_NUMBER.fullmatch(name):
            return self._are_whole(cells)
        if self.time and time_rank(name) == 0:  # `TS` may also be the temperature of the soil
            return self._are_whole(cells) or (
                len(cells) >= 20 and bool((np.diff(self.numbers.parse(name, cells)[0]) > 0).mean() > 0.99)
            )
        if len(columns) <= len(self.time) + len(self.labels) + 1:
            return False  # nothing else is left to score
        # Some loggers head their record numbers with their own name.
        leads_time = self.time and list(columns)[:2] == [name, self.time[0]] and len(cells) >= 20
        if (names.RECORD_NUMBER.fullmatch(name) or (leads_time and cells[0].as_py() in (1, "1"))) and self._are_whole(
            cells
        ):
            steps = np.diff(self.numbers.parse(name, columns[name][:SAMPLED_ROWS])[0])
            # The numbers of machines that report together rise by one too, but they repeat, as their times do.
            most = max(distinct(columns[one]) for one in (name, *self.time))
            share = 0.5 if names.RECORD_NUMBER.fullmatch(name) else 0.99
            return (abs(steps) == 1).sum() > share * len(steps) and 2 * most > len(columns[name])
        return bool(names.QUALITY_CODE.fullmatch(name) and self.channels) and self._are_whole(cells)

    def _find_numbered_series(self, columns: Columns) -> None:
        """Where most times repeat, a column of a few whole numbers that tells the rows apart is a label."""
        rows = min(len(columns[self.time[0]]), 20 * SAMPLED_ROWS)

        def distinct_rows(*more: str) -> int:
            keys = [*self.time, *self.labels, *filter(None, (self.name, self.channel)), *more]
            return len(np.unique(combined_codes([columns[name][:rows] for name in keys], rows)))

        if distinct_rows() > 0.75 * rows:
            return
        for name in self.channels if len(self.channels) > 1 else ():
            cells = columns[name][:rows]
            if self._are_whole(cells.drop_null()) and distinct(cells) <= rows / 2 and distinct_rows(name) == rows:
                self.channels.remove(name)
                self.labels.append(name)
                return
        self.source.note("many times repeat, and only the first value counts; name what tells rows apart with --labels")

    @staticmethod
    def _are_whole(cells: pa.Array) -> bool:
        if cells.type != pa.string():
            return pa.types.is_integer(cells.type)
        # A word such as "Total" may close the column.
        is_whole = matches(cells, r"^\d+$")
        return bool(is_whole.any() and (is_whole | ~matches(cells, r"\d")).all())


def _states_zones(name: str, cells: pa.Array) -> bool:
    return (
        bool(names.ZONE.fullmatch(name))
        and cells.type == pa.string()
        and all(map(ZONE_NAME.fullmatch, cells.unique().to_pylist()))
    )
