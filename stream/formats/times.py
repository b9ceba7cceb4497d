"""Times as producers write them, into epoch milliseconds."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from stream.formats.columns import numbered

# Years 1 to 9999, less two days at each end, so that a time can be shown in any zone.
EARLIEST_MS, LATEST_MS = -62_135_424_000_000, 253_402_128_000_000
UNIT_MS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}


def epoch_ms(numbers: np.ndarray, unit: str | None = None) -> np.ndarray:
    """Whole milliseconds, as floats. `unit` is like `s` or `10ms`; without one, each number's size tells it."""
    if unit:
        plain = unit.lstrip("10")
        scale: Any = UNIT_MS[plain] * int(unit.removesuffix(plain) or 1)
    else:
        scale = np.array(list(UNIT_MS.values()))[np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), "right")]
    # A float holds today's time to a quarter of a microsecond, and may fall that far short of the millisecond it means.
    with np.errstate(over="ignore"):
        return np.floor(numbers * scale + 0.0007)


def in_range(time_ms: np.ndarray) -> np.ndarray:
    return (time_ms >= EARLIEST_MS) & (time_ms <= LATEST_MS)


def parse_times(times: Sequence[Any] | np.ndarray, unit: str | None, zone: tzinfo) -> np.ndarray:
    """Epoch numbers, RFC 3339 or datetimes. NaN stands for None, and infinity for what is no time."""
    if isinstance(times, np.ndarray):
        return epoch_ms(times, unit)
    with suppress(ValueError, TypeError):
        return epoch_ms(np.fromiter(times, float, len(times)), unit)
    with suppress(ValueError, TypeError, IndexError, AttributeError):
        # The usual case, without a Python loop: all are RFC 3339, or all are msgpack's timestamps.
        is_text = type(times[0]) is str and set(map(itemgetter(4), times)) == {"-"}
        dates = list(map(datetime.fromisoformat, times)) if is_text else times
        if all(map(attrgetter("tzinfo"), dates)):
            return epoch_ms(np.fromiter(map(datetime.timestamp, dates), float, len(dates)), "s")
    distinct, indexes = numbered(times)
    numbers: list[Any] = []
    dated = []
    for time in distinct:
        try:
            if type(time) is str:
                time = datetime.fromisoformat(time.upper()) if time[4:5] == "-" else float(time)
            if type(time) is datetime:
                time = (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()
                dated.append(len(numbers))
        except ValueError, OverflowError:
            time = np.inf
        numbers.append(time)
    values = np.array(numbers, float)
    time_ms = epoch_ms(values, unit)
    time_ms[dated] = epoch_ms(values[dated], "s")
    return time_ms[indexes]
