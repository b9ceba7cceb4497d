"""Which rows of a table are samples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.arrays import Columns, Place, as_text, mask, matches, shown
from stream.files.roles.assignment import Roles
from stream.files.values.dates import joined

MAX_FOOTER_ROWS = 20
_SUMMARY = (
    r"(?i)^\W*(?:(?:grand|sub|daily|monthly)\W?)?(?:totals?|totale|totaal|sums?|summ[ae]|somme|gesamt\w*|averages?|avg"
    r"|mean|mittel\w*|moyenne|median|min(?:imum)?|max(?:imum)?|count|std\w*|standard deviation)(?:\W|$)|\stotal\W*$"
)


def sample_rows(roles: Roles, columns: Columns, time_ms: np.ndarray, place: Place) -> np.ndarray:
    """Which rows have a time. The others must be blank, rows of totals, or a footer without numbers."""
    is_dated = ~np.isnan(time_ms)
    if not len(rows := np.flatnonzero(~is_dated)):
        return is_dated
    times = [columns[name] for name in roles.time]
    is_total, has_number, has_time = np.zeros((3, len(rows)), bool)
    for name, column in columns.items():
        if column.type == pa.string():
            # Where dated rows have such a word too, it names a series.
            words = column.take(rows)
            if (sums_up := matches(words, _SUMMARY)).any():
                is_total |= sums_up & ~mask(pc.is_in(words, column.filter(is_dated)))
        if name in roles.channels:
            has_number |= ~np.isnan(roles.numbers.parse(name, column.take(rows))[0])
        if name in roles.time:
            has_time |= mask(as_text(column.take(rows)).is_valid())
    closing_count = int(is_dated[::-1].argmax())
    is_footer = has_time & ~has_number & (rows >= len(is_dated) - min(closing_count, MAX_FOOTER_ROWS))
    roles.source.passed_over["row of totals"] += int(is_total.sum())
    roles.source.passed_over["line of a footer"] += int((is_footer & ~is_total).sum())
    roles.source.passed_over["row without a time or a number"] += int((~has_time & ~has_number & ~is_total).sum())
    advice = "--time-format and --zone say how to read it, --time-column chooses another column or none"
    roles.source.refuse_rows(
        (has_time | has_number) & ~is_total & ~is_footer,
        lambda at: f"{shown(joined(times), rows[at])} in column {roles.time[0]!r} is not a time; {advice}",
        lambda at: place(rows[at]),
    )
    return is_dated
