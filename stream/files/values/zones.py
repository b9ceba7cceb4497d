"""Wall-clock times into UTC, and the zone that a table's heading states."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from detectors.time_units import DAY_MS, HOUR_MS, MINUTE_MS
from stream.files.roles.names import PERFMON, ZONE

EPOCH = datetime(1970, 1, 1)
_HOURS_AHEAD = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8}
_HOURS_AHEAD |= {"HST": -10, "CEST": 2, "MESZ": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12}
# Several zones use these, or people write them in summer too.
_UNCLEAR = ("CST", "IST", "BST", "AST", "CET", "MEZ", "EET", "WET", "LST")
_SUMMER = {"CST": "CDT", "CET": "CEST", "MEZ": "MESZ", "EET": "EEST"}
ZONE_NAME = re.compile(rf"(?<![A-Za-z])(?:{'|'.join([*_HOURS_AHEAD, *_UNCLEAR])})(?![A-Za-z])")


def stated_zone(text: str) -> tzinfo | None:
    """The zone in text such as `Date Time, GMT-07:00` or `Time (Europe/Oslo)`."""
    if PERFMON.fullmatch(text) and (bias := re.search(r"\((-?\d{1,3})\)$", text)):
        return timezone(-timedelta(minutes=int(bias[1])))  # it states what to add to get UTC
    for name in re.findall(r"[A-Z][a-z]+(?:/[A-Z][\w+-]+)+|US/\w+", text):
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    if offset := re.search(r"(?i)(?:utc|gmt) ?([-+]) ?([01]?\d)(?::?([0-5]\d))?(?!\.?\d)", text):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    if names := ZONE_NAME.findall(text):
        is_clear = len(names) == 1 and names[0] in _HOURS_AHEAD
        return timezone(timedelta(hours=_HOURS_AHEAD[names[0]])) if is_clear else None
    return UTC if re.search(r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z])(?! ?[-+])", text) else None


def zone_statements(titles: Sequence[str]) -> Iterator[str]:
    """What the lines above a table say of a zone, either in one line or as a column of a small table of their own."""
    rows = [[cell.strip('" ') for cell in re.split("[,;\t]", title)] for title in titles]
    for heading, row in pairwise(rows):
        if len(heading) == len(row) > 2 and all(heading):
            yield from (cell for name, cell in zip(heading, row, strict=True) if ZONE.fullmatch(name) and "/" in cell)
    yield from (title for title in titles if "zone" in title.lower())


def abbreviated_offset_ms(name: str, column: Collection[str]) -> int | None:
    """The offset of a name in a column of zones. An unclear one is settled by its summer time's name beside it."""
    known = _HOURS_AHEAD | {winter: _HOURS_AHEAD[summer] - 1 for winter, summer in _SUMMER.items() if summer in column}
    return known[name] * HOUR_MS if name in known else None


class WallClock:
    def __init__(self, zone: tzinfo) -> None:
        self.zone, self.is_utc = zone, str(zone) == "UTC"
        self.repeated_hours: dict[Hashable, tuple[float, bool]] = {}

    def offsets_ms(self, local_ms: np.ndarray, series_of: Callable[[int], Hashable]) -> np.ndarray:
        # Clocks change on a quarter of an hour.
        quarters, quarter = np.unique(local_ms // (15 * MINUTE_MS), return_inverse=True)
        walls = [(EPOCH + timedelta(minutes=15 * one)).replace(tzinfo=self.zone) for one in quarters.tolist()]
        offsets = np.array([[wall.replace(fold=fold).utcoffset() for wall in walls] for fold in (0, 1)], "m8[ms]")
        earlier, later = offsets.astype(float)[:, quarter]
        # An hour comes twice when summer time ends. The second pass starts where a series' clock steps back.
        direction = -1 if np.sign(np.diff(local_ms)).sum() < 0 else 1
        for row in np.flatnonzero(earlier > later).tolist():
            hour = series_of(row), local_ms[row] // DAY_MS
            last, again = self.repeated_hours.get(hour, (-np.inf, False))
            again = again or direction * local_ms[row] <= last
            self.repeated_hours[hour] = direction * local_ms[row], again
            if again == (direction > 0):
                earlier[row] = later[row]
        return earlier
