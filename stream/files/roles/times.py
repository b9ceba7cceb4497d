"""Which columns of a table hold its time."""

import numpy as np
import pyarrow as pa

from stream.files.arrays import Columns, as_text, matches
from stream.files.roles import names
from stream.files.roles.names import is_time_name, time_rank
from stream.files.values.dates import CLOCK, DATE, has_time_of_day
from stream.files.values.numbers import Numbers


def find_time(present: Columns, numbers: Numbers, is_named: bool) -> list[str]:
    """One column; a date and a time of day; or a year, a month, a day and perhaps more."""
    by_name = sorted(present, key=time_rank)
    by_text = [
        name for name in by_name if pa.types.is_temporal(present[name].type) or not numbers.are_numbers(present[name])
    ]
    dated = [name for name in by_text if are_dates(present[name])]
    if dated and (is_time_name(dated[0]) or time_rank(by_name[0]) > 0):
        clocks = [name for name in by_text if are_clocks(present[name])]
        return dated[:1] if has_time_of_day(present[dated[0]]) else dated[:1] + clocks[:1]
    if by_name and is_time_name(by_name[0]):
        return by_name[:1]
    if parts := _calendar_parts(present):
        return parts
    # Under any other name, only a first column that counts like today's epoch times.
    for name, cells in list(present.items())[:1]:
        if numbers.are_numbers(cells) and not names.TRUTH.fullmatch(name) and len(present) > 1:
            values = numbers.parse(name, cells)[0]
            steps = np.diff(values)
            is_epoch = any(((values > 6e8 * scale) & (values < 4e9 * scale)).all() for scale in (1, 1e3, 1e6, 1e9))
            if (is_epoch and not is_named) or (
                (is_epoch or name == "t") and ((steps >= 0).all() or (steps <= 0).all())
            ):
                return [name]
    return []


def _calendar_parts(present: Columns) -> list[str]:
    parts: list[str] = []
    for pattern in names.CALENDAR_PARTS:
        digits = r"^\d\d?(?:\.0)?$" if parts else r"^\d{4}(?:\.0)?$"
        named = (name for name in present if name not in parts and pattern.fullmatch(name))
        found = [name for name in named if matches(as_text(present[name]), digits).mean() > 0.5]
        if not found:
            break
        parts.append(found[0])
    return parts if len(parts) >= 3 else []


def are_dates(cells: pa.Array) -> bool:
    if cells.type != pa.string():
        return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    # Not a version such as 1.2.3.
    return bool((matches(cells, DATE) & ~matches(cells, r"^\d+\.(\d\.\d\d?|\d+\.\d)$")).mean() >= 0.5)


def are_clocks(cells: pa.Array) -> bool:
    return pa.types.is_time(cells.type) or (cells.type == pa.string() and bool(matches(cells, CLOCK).mean() >= 0.5))
