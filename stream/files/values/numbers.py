"""Columns of text into numbers, however a spreadsheet or a locale has spelled them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.arrays import Place, among, as_floats, mask, matches, shown
from stream.files.sources import Source

MISSING: tuple[str, ...] = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "\\n", "none", "nil")
MISSING += ("undefined", "-", "--", "–", "—", "?", ".", "no data", "#div/0!", "#value!", "#num!", "#ref!")  # noqa: RUF001
MISSING += ("#name?", "#null!", "---", "--.-", "n.a.", "unavailable", "unknown", "missing", "not available", "no value")
MISSING += ("bad input", "comm fail", "i/o timeout", "scan off", "pt created")  # a process historian's
TRUE, FALSE = ("true", "yes", "on"), ("false", "no", "off")

_SPACE = r" \x{a0}\x{202f}\x{2009}"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# By decimal mark. The other mark, a space or an apostrophe may group the digits.
_NUMBER = {
    mark: rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACE}'’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"  # noqa: RUF001
    for mark, group in (".,", ",.")
}
_EITHER = f"(?:{_NUMBER['.']}|{_NUMBER[',']})"
_UNIT = rf"(?:[{_SPACE}]?[%°$€£][CF]?|[{_SPACE}][A-Za-zµΩ][A-Za-z/²³]{{0,7}}|[mµun]s)"
NUMBER = rf"^[-+\x{{2212}}]?(?:[$€£] ?)?-?(?:{_EITHER}|(?i:inf|infinity)){_UNIT}?$"
_IN_THE_RED = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"  # negative, as accounts write it
_ADDRESS = r"^\d+\.\d+\.\d+\.\d+$"


def _holds(text: pa.Array, part: str) -> bool:
    return bool(pc.any(pc.match_substring(text, part)).as_py())


class Numbers:
    """The numbers of one file, which share a decimal mark."""

    def __init__(self, source: Source, point_is_usual: bool) -> None:
        self.source, self.point_is_usual = source, point_is_usual
        self.decimal = source.options.decimal
        self.missing = (*MISSING, *(text.strip().lower() for text in source.options.missing))
        self._markers = []  # such as -999
        for text in source.options.missing:
            with suppress(ValueError):
                self._markers.append(float(text.replace(",", ".")))
        self.units: dict[str, str] = {}

    def present(self, column: pa.Array) -> pa.Array:
        """The cells that hold something."""
        if column.type != pa.string():
            return column.drop_null()
        text = pc.utf8_trim_whitespace(column.drop_null())
        return text.filter(~among(text, self.missing))

    def are_numbers(self, present: pa.Array) -> bool:
        if present.type != pa.string():
            return pa.types.is_primitive(present.type) or pa.types.is_decimal(present.type)
        with suppress(pa.ArrowInvalid):
            return len(as_floats(present)) > 0
        numeric = matches(present, f"{NUMBER}|{_IN_THE_RED}") & ~matches(present, _ADDRESS)
        readable = numeric | among(present, TRUE + FALSE)
        return bool(readable.mean() >= 0.5 if numeric.any() else readable.all())

    def settle(self, columns: list[pa.Array], place: Place) -> None:
        """Learn the decimal mark from the first values that only one mark explains."""
        doubt = None
        for whole in (False, True):
            for column in columns:
                text = column if whole else column[:200]
                if self.decimal or column.type != pa.string() or not (_holds(text, ".") or _holds(text, ",")):
                    continue
                point, comma = (matches(text, rf"^[^\d.,]*{_NUMBER[mark]}[^\d.,]*$") for mark in ".,")
                if (point != comma).any():
                    self.decimal = "." if point.sum() >= comma.sum() else ","
                elif whole and (unsure := point & matches(text, "," if self.point_is_usual else "[.,]")).any():
                    doubt = doubt or (column, int(unsure.argmax()))
        if doubt and not self.decimal:
            message = (
                f"the mark in {shown(*doubt)} could be decimal or group thousands; give --decimal . or --decimal ,"
            )
            raise self.source.error(message, place(doubt[1]))

    def parse(self, name: str, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The values, and a mask of the cells that are neither numbers nor missing."""
        values, bad = self._parse(name, column)
        return (np.where(np.isin(values, self._markers), np.nan, values) if self._markers else values), bad

    def _parse(self, name: str, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        mark, none_bad = self.decimal or ".", np.zeros(len(column), bool)
        with suppress(pa.ArrowInvalid):
            if column.type != pa.string() or mark == ".":
                return as_floats(column), none_bad
            if not _holds(column, "."):
                return as_floats(pc.replace_substring(column, ",", ".")), none_bad
        with suppress(pa.ArrowInvalid):
            if mark == ".":
                return as_floats(pc.if_else(among(column, self.missing), None, column)), none_bad
        text = pc.replace_substring(pc.utf8_trim_whitespace(column.fill_null("")), "\u2212", "-")
        if mask(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).any():
            text = pc.replace_substring_regex(text, _IN_THE_RED, r"-\1\2")
        plain = rf"^[-+]?(?:{_NUMBER[mark]}|(?i:inf|infinity))$"
        good = matches(text, plain)
        if (dressed := ~good & matches(text, NUMBER)).any():
            # One unit throughout a column does no harm. A second, as in 980 ms and 1.2 s, stays a bad value.
            first = text.filter(dressed)[:1]
            unit = pc.replace_substring_regex(first, rf"[-+]|{_EITHER}|[{_SPACE}]", "")[0].as_py()
            text = pc.utf8_trim_whitespace(pc.replace_substring(text, self.units.setdefault(name, unit) or "\0", ""))
            good = matches(text, plain)
        digits = text.filter(good)
        if matches(digits, grouping := rf"[^-+\w{mark}]").any():
            digits = pc.replace_substring_regex(digits, grouping, "")
        values, bad, rest = np.full(len(text), np.nan), none_bad, text.filter(~good)
        values[good] = as_floats(pc.replace_substring(digits, ",", ".") if mark == "," else digits)
        values[~good] = np.select([among(rest, TRUE), among(rest, FALSE)], [1, 0], np.nan)
        bad[~good] = ~among(rest, TRUE + FALSE + self.missing)
        return values, bad
