"""Telling a label, which says what series a row belongs to, from a status, which describes one sample."""

import numpy as np
import pyarrow as pa

from stream.files.arrays import Columns, as_text, combined_codes, distinct, matches
from stream.files.roles import names

_GRADE = (
    r"(?i)^(?:(?:good|bad|uncertain)(?:$|[^a-z]|(?-i:[A-Z]))|(?:ok|questionable|suspect|doubtful|(?:in)?valid"
    r"|estimated?|actual|measured|substituted|interpolated|provisional|approved)$)"
)


def find_statuses(candidates: list[str], naming: list[str], columns: Columns, time_ms: np.ndarray) -> list[str]:
    """Those of the candidate labels that describe samples. The columns in `naming` are known to tell series apart."""
    stated = [name for name in candidates if names.STATUS.search(name) or _are_grades(columns[name])]
    doubted = [name for name in candidates if name in stated or not _names_a_subject(name)]
    # A column that never changes interrupts nothing.
    doubted = [name for name in doubted if name in stated or len(columns[name].unique()) > 1]
    if not doubted:
        return []
    rows, timed = len(time_ms), ~np.isnan(time_ms)  # a row of totals has no time, and no status
    series = combined_codes([columns[name] for name in naming + candidates if name not in doubted], rows)
    codes = {name: combined_codes([columns[name]], rows) for name in doubted}

    def likeliest_label_first(name: str) -> tuple[bool, int, int]:
        rows_told_apart = _paired(_paired(series, codes[name]), time_ms).max()
        return name in stated, -rows_told_apart, int(np.bincount(codes[name]).max())

    statuses = []
    for name in sorted(doubted, key=likeliest_label_first) if len(doubted) > 1 else doubted:
        steps_ms, changed = _steps(series, codes[name], time_ms)
        split = _paired(series, codes[name])
        # Where two series share their times, every other change of the column takes no time.
        shares_times = 4 * (steps_ms[changed] == 0).sum() > changed.sum()
        comes_back = changed.sum() > len(np.unique(split[timed])) - len(np.unique(series[timed]))
        if not shares_times and (name in stated or (comes_back and _keeps_the_beat(steps_ms, changed))):
            statuses.append(name)
        else:
            series = split
    return statuses


def _names_a_subject(name: str) -> bool:
    return bool(names.SUBJECT.search(name) or names.PLACE.search(name) or names.IDENTIFIER.fullmatch(name))


def _are_grades(column: pa.Array) -> bool:
    words = as_text(column[:1000]).drop_null()
    return distinct(words) > 0 and bool(matches(words.unique(), _GRADE).all())


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return combined_codes([pa.array(first), pa.array(second)], len(first))


def _steps(series: np.ndarray, codes: np.ndarray, time_ms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each sample to the next of its series: how long it takes, and whether the column changes."""
    order = np.lexsort((time_ms, series))
    steps_ms = np.diff(time_ms[order])
    within = (np.diff(series[order]) == 0) & ~np.isnan(steps_ms)
    return steps_ms[within], np.diff(codes[order])[within] != 0


def _keeps_the_beat(steps_ms: np.ndarray, changed: np.ndarray) -> bool:
    """Whether samples come at the same pace where the column changes as just before, where it does not."""
    if changed.mean() > 0.9:
        return False  # series that take turns
    steady = np.flatnonzero(~changed)
    usual_ms = steps_ms[steady[np.maximum(np.searchsorted(steady, np.flatnonzero(changed)) - 1, 0)]]
    return bool((np.abs(steps_ms[changed] - usual_ms) < 0.2 * usual_ms).mean() >= 0.75)
