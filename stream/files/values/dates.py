"""A table's time column into epoch milliseconds."""

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.time_units import DAY_MS, HOUR_MS, MINUTE_MS
from stream.files.arrays import Place, as_floats, as_text, matches, shown
from stream.files.roles.names import PERFMON
from stream.files.sources import Source
from stream.files.values.numbers import Numbers
from stream.files.values.zones import (
    EPOCH,
    ZONE_NAME,
    WallClock,
    abbreviated_offset_ms,
    stated_zone,
)
from stream.formats.times import UNIT_MS, epoch_ms, in_range

ORDERS = ("ymd", "dmy", "mdy")
_EXCEL_DAYS_TO_EPOCH = 25_569
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?[-/. ]+(\d{{1,2}}|{_MONTH})(?:st|nd|rd|th)?[-/., ]+(\d{{4}}|\d\d?)"
)
# A meter's interval, such as `10:00 - 10:15`, counts as its start.
_UNTIL = "(?:[-\u2013] " + r"(?:[-./\d]+ )?\d\d?:\d\d(?::\d\d)? ?(?:[ap]m)?)?"
CLOCK = rf"(?i)^\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?{_UNTIL}$"
# Text is cut at its first colon. Each half then takes few distinct values, and only those are parsed.
_DATE_AND_HOUR = re.compile(rf"{_DATE}(?:[t ,_]+(?:at )?(\d\d?))?")
_AFTER_HOUR = re.compile(
    r"(?:([0-5]\d)(?::([0-5]\d|60)(?:[.,:](\d+))?)?)?\s*(?:([ap])\.?m\.?)?\s*"
    rf"(z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?\s*{_UNTIL}\s*([a-z]{{3,5}}|[(\[].*[)\]])?"
)
DATE = rf"(?i)^(?:{_DATE_AND_HOUR.pattern}(?::{_AFTER_HOUR.pattern})?|\d{{4}}-\d\d|\d{{8}}t\d{{4}}[-+.:\dz]*)$"
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# What a date without a time of day may have after it, once a spreadsheet or a data frame has held it.
_MIDNIGHT = r"[ T]00?:00(?::00(?:\.0+)?)?$"

# Milliseconds (NaN where unreadable), and which of them are on a wall clock whose zone is not stated.
Parsed = tuple[np.ndarray, np.ndarray | bool]


class Times:
    """The times of one file, which share a spelling."""

    def __init__(self, source: Source, numbers: Numbers) -> None:
        self.source, self.numbers = source, numbers
        self.format, self.clock = source.options.time_format, WallClock(ZoneInfo(source.options.zone or "UTC"))
        self._started, self._has_zone = False, bool(source.options.zone)

    def heed(self, heading: Sequence[str]) -> None:
        """Take what the time column's name, and other text above it, say of its times. Flags overrule them."""
        if any(map(PERFMON.fullmatch, heading)):
            self.format = self.format or "mdy"  # in every locale
        for text in () if self.source.options.zone else heading:
            if zone := stated_zone(text):
                self.clock, self._has_zone = WallClock(zone), True
                if not self.clock.is_utc:
                    self.source.describe(f"times are in {zone}, as the header states; --zone overrules it")
                return
            if ZONE_NAME.search(text):
                self.source.describe(f"the zone in {text[:60]!r} is unclear, so times are taken as UTC; give --zone")
                return

    def parse(self, column: pa.Array, place: Place) -> Parsed:
        time_ms, local = self._parse(column, place)
        self._started = True
        return np.where(in_range(time_ms), time_ms, np.nan), local

    def by_zone_column(self, parsed: Parsed, zones: pa.Array) -> Parsed:
        """Where each row names its zone, as `EST` or `EDT`. The flag overrules that, and so does the header."""
        if self._has_zone:
            return parsed
        coded = as_text(zones).fill_null("").dictionary_encode()
        offsets_ms = np.zeros(len(coded.dictionary))
        for index, name in enumerate(names := coded.dictionary.to_pylist()):
            if (offset_ms := abbreviated_offset_ms(name, names)) is not None:
                offsets_ms[index] = offset_ms
            elif name:
                self.source.describe(f"the zone {name[:60]!r} is unclear, so its times are taken as UTC; give --zone")
        time_ms, local = parsed
        return time_ms - local * offsets_ms[coded.indices.to_numpy()], False

    def in_utc(self, parsed: Parsed, series_of: Callable[[int], Hashable]) -> np.ndarray:
        time_ms, local = parsed
        if not self.clock.is_utc and len(rows := np.flatnonzero(local & ~np.isnan(time_ms))):
            time_ms[rows] -= self.clock.offsets_ms(time_ms[rows], lambda index: series_of(rows[index]))
        return time_ms

    def _parse(self, column: pa.Array, place: Place) -> Parsed:
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            local = pa.types.is_timestamp(column.type) and column.type.tz is None
            return epoch_ms(as_floats(column.cast(pa.int64())), column.type.unit), local
        if self.format and "%" in self.format:
            return _by_pattern(column, self.format)
        if self.format not in ORDERS and self.is_numeric(column):
            return self._from_numbers(column, place)
        column = column.cast(pa.string())
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                column[:1].cast(pa.timestamp("us", zone))  # a cast that fails, fails slowly on every row
                return self._parse(column.cast(pa.timestamp("us", zone)), place)
        return self._from_text(column, place)

    def is_numeric(self, column: pa.Array) -> bool:
        present = self.numbers.present(column[:200])
        return not pa.types.is_temporal(column.type) and len(present) > 0 and self.numbers.are_numbers(present)

    def _from_numbers(self, column: pa.Array, place: Place) -> Parsed:
        values, _ = self.numbers.parse("", column)
        known = values[np.isfinite(values)]
        if not self.format and not self._started and len(known):
            pattern = _COMPACT.get(len(str(int(known[0]))))
            if pattern and "1950" < str(known[0]) < "2100":
                some = column[:500].drop_null()
                if not np.isnan(_by_pattern(some, pattern)[0]).any():
                    self.format = pattern
                    return _by_pattern(column, pattern)
            if known.min() > _EXCEL_DAYS_TO_EPOCH and known.max() < 60_000:
                row = int(np.isfinite(values).argmax())
                message = f"the time {shown(column, row)} could be a spreadsheet's day number or seconds"
                raise self.source.error(f"{message}; give --time-format excel or --time-format s", place(row))
        if self.format == "excel":
            return np.round((values - _EXCEL_DAYS_TO_EPOCH) * DAY_MS), True
        return epoch_ms(values, self.format if self.format in UNIT_MS else None), False

    def _from_text(self, column: pa.Array, place: Place) -> Parsed:
        text = pc.utf8_trim_whitespace(column.fill_null(""))
        halves = pc.split_pattern(pc.binary_join_element_wise(text, "", ":"), ":", max_splits=1)
        heads, tails = (pc.list_element(halves, index).dictionary_encode() for index in (0, 1))
        head, tail = heads.indices.to_numpy(), tails.indices.to_numpy()
        dates = [_DATE_AND_HOUR.fullmatch(_dashed(one.lower())) for one in heads.dictionary.to_pylist()]
        hour = np.array([float(match[4] or 0) if match else np.nan for match in dates])[head]
        clocks = np.array([self._after_hour(one[:-1].lower()) for one in tails.dictionary.to_pylist()])
        past_hour_ms, noon, local = clocks[tail].T
        hour = np.where(hour > np.where(noon < 0, 24, 12), np.nan, np.where(noon < 0, hour, hour % 12 + noon))
        of_day_ms = hour * HOUR_MS + past_hour_ms
        readings = {order: days[head] * DAY_MS + of_day_ms for order, days in self._readings(dates).items()}
        time_ms = self._choose(readings, column, place)
        if len(others := np.flatnonzero(np.isnan(time_ms))):
            time_ms[others], local[others] = _by_pattern(text.take(others), None)
        return time_ms, local == 1

    def _after_hour(self, text: str) -> tuple[float, int, bool]:
        """Milliseconds past the hour, less the offset; 0 for am, 12 for pm, else -1; whether it states no zone."""
        if not (match := _AFTER_HOUR.fullmatch(text)):
            return np.nan, -1, False
        minute, second, fraction, half, utc, sign, hours, minutes, zone_name = match.groups()
        local = not (utc or sign)
        if zone_name and local and self.clock.is_utc:
            return np.nan, -1, False  # such as IST or CST, which several zones use
        past_ms = int(minute or 0) * MINUTE_MS + int(second or 0) * 1000 + int((fraction or "")[:3].ljust(3, "0"))
        offset_ms = (int(hours or 0) * HOUR_MS + int(minutes or 0) * MINUTE_MS) * (-1 if sign == "-" else 1)
        return past_ms - offset_ms, {"a": 0, "p": 12}.get(half, -1), local

    def _readings(self, dates: list[re.Match[str] | None]) -> dict[str, np.ndarray]:
        """The days since the epoch, in each order that their spelling allows."""

        def read_as(order: str) -> np.ndarray:
            return np.array([_day(match, order) if match else np.nan for match in dates])

        if self.format in ORDERS:
            return {self.format: read_as(self.format)}
        readings = {order: read_as(order) for order in ORDERS}
        fewest = min(np.isnan(days).sum() for days in readings.values())
        readings = {order: days for order, days in readings.items() if np.isnan(days).sum() == fewest}
        found = list(filter(None, dates))
        if "dmy" in readings and all("." in match[0] for match in found):
            readings = {"dmy": readings["dmy"]}  # the only order that is written with dots and the year last
        if len(readings) > 1 and len({match[1] for match in found}) > len({match[3] for match in found}):
            readings.pop("ymd", None)  # years do not change more often than days
        return readings

    def _choose(self, readings: dict[str, np.ndarray], column: pa.Array, place: Place) -> np.ndarray:
        (order, time_ms), *others = readings.items()
        differs = np.zeros(len(column), bool)
        for _, other_ms in others:
            differs |= (time_ms != other_ms) & ~(np.isnan(time_ms) & np.isnan(other_ms))
        if differs.any():
            row, even = int(differs.argmax()), _evenly_spaced(readings)
            if even is None:
                flags = " or ".join(f"--time-format {order}" for order in readings)
                message = f"the order of day and month in {shown(column, row)} is unclear; give {flags}"
                raise self.source.error(message, place(row))
            self.source.describe(f"dates are read as {even}, the one order that spaces the samples evenly")
            self.format = even
            return readings[even]
        if not others:
            self.format = order
        return time_ms


def has_time_of_day(dates: pa.Array) -> bool:
    return bool(matches(_without_midnight(dates), ":").any())


def joined(parts: list[pa.Array]) -> pa.Array:
    """One column of times from one, from a date and a time of day, or from a year, a month, a day and so on."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2:
        texts = [pc.utf8_lpad(pc.replace_substring_regex(as_text(part), r"\.0$", ""), 2, "0") for part in parts]
        clock = pc.binary_join_element_wise(*[*texts[3:], "00", "00", "00"][:3], ":")
        return pc.binary_join_element_wise(pc.binary_join_element_wise(*texts[:3], "-"), clock, " ")
    return pc.binary_join_element_wise(_without_midnight(parts[0]), *map(as_text, parts[1:]), " ")


def _without_midnight(dates: pa.Array) -> pa.Array:
    coded = as_text(dates).dictionary_encode()
    return pc.replace_substring_regex(coded.dictionary, _MIDNIGHT, "").take(coded.indices)


def _evenly_spaced(readings: dict[str, np.ndarray]) -> str | None:
    """The order in which the fewest steps from one date to the next are out of line, if those are rare."""
    uneven = {}
    for order, time_ms in readings.items():
        instants = np.unique(time_ms[~np.isnan(time_ms)])
        steps_ms, crosses = np.diff(instants), np.diff(instants // DAY_MS) > 0
        if len(steps_ms) < 3:
            return None
        usual_ms = np.append(steps_ms[~crosses], np.median(steps_ms))
        # Months differ in length by a ninth.
        odd = crosses & ((steps_ms > 1.15 * usual_ms.max()) | (steps_ms < usual_ms.min() / 1.15))
        uneven[order] = odd.mean()
    best, second, *_ = sorted(uneven, key=uneven.__getitem__)
    return best if uneven[best] <= 0.1 and uneven[best] < uneven[second] else None


def _dashed(head: str) -> str:
    return head + "-01" if re.fullmatch(r"\d{4}-\d\d", head) else head


def _day(match: re.Match[str], order: str) -> float:
    """Days since the epoch, or NaN. A four-digit year or a month's name overrules the order."""
    first, second, third = parts = match.groups()[:3]
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha():
        order = "mdy"
    elif second.isalpha() and (order == "mdy" or len(third) == 4):
        order = "dmy"
    year, month, day = (parts[order.index(part)] for part in "ymd")
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return (date(century + int(year), number, int(day)) - EPOCH.date()).days if len(year) in (2, 4) else np.nan
    except ValueError:
        return np.nan


def _by_pattern(column: pa.Array, pattern: str | None) -> tuple[np.ndarray, np.ndarray]:
    """By `strptime`, or without a pattern as any form of ISO 8601."""
    coded = column.cast(pa.string()).fill_null("").dictionary_encode()
    parsed = np.full((len(coded.dictionary), 2), np.nan)
    for index, text in enumerate(coded.dictionary.to_pylist()):
        with suppress(ValueError, OverflowError, re.error):
            time = datetime.strptime(text.strip(), pattern) if pattern else datetime.fromisoformat(text)
            parsed[index] = time.replace(tzinfo=time.tzinfo or UTC).timestamp(), time.tzinfo is None
    seconds, local = parsed[coded.indices.to_numpy()].T
    return epoch_ms(seconds, "s"), local == 1
