"""Lists into arrays at the speed of C: `map` over built-ins, with Python run only for what is new or wrong."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, count
from operator import attrgetter
from typing import Any

import numpy as np

# What parsers raise on bad data. msgspec's and Unicode's errors are ValueErrors.
BAD_DATA = (ValueError, OverflowError, RecursionError)
# One copy of a name that many series have.
shared = lru_cache(4096)(str)


def resumed(results: Iterator[Any], recover: Callable[[int, Exception], Any]) -> list[Any]:
    """The results of a `map`, with `recover(index, error)` in place of each that fails. Nothing is done twice."""
    done: list[Any] = []
    while True:
        try:
            done.extend(results)
            return done
        except BAD_DATA as error:
            done.append(recover(len(done), error))


def column(items: Iterable[Any], attribute: str) -> list[Any]:
    return list(map(attrgetter(attribute), items))


def slices(content: bytes, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
    return [content[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def flattened(groups: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The members of all groups, and the size of each group."""
    return list(chain.from_iterable(groups)), np.fromiter(map(len, groups), np.int64, len(groups))


def numbered[H: Hashable](items: Iterable[H]) -> tuple[list[H], np.ndarray]:
    """The distinct items, and each item's index among them."""
    if type(items) is list and items and items[0] is items[-1] and items.count(items[0]) == len(items):
        return items[:1], np.zeros(len(items), np.int32)
    numbers: dict[H, int] = defaultdict(count().__next__)
    indexes = np.fromiter(map(numbers.__getitem__, items), np.int32)
    return list(numbers), indexes


def in_use(count: int, indexes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of so many items `indexes` use, and the indexes into those."""
    used = np.zeros(count, bool)
    used[indexes] = True
    [kept], renumbered = used.nonzero(), np.empty(count, np.int32)
    if len(kept) == count:
        return kept, indexes.astype(np.int32)
    renumbered[kept] = np.arange(len(kept))
    return kept, renumbered[indexes]


def compacted[T](items: Sequence[T], indexes: np.ndarray) -> tuple[list[T], np.ndarray]:
    """Only the items that `indexes` use, and the indexes into those."""
    kept, indexes = in_use(len(items), indexes)
    return list(map(items.__getitem__, kept.tolist())), indexes


def floats(values: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers, booleans, numbers in strings and None (as NaN); and a mask of the values that are other text."""
    text = np.zeros(len(values), bool)
    with suppress(ValueError):
        return np.fromiter(values, float, len(values)), text
    cells = np.fromiter(values, object, len(values))
    strings = np.fromiter(map(str.__instancecheck__, values), bool, len(values))
    distinct, indexes = numbered(cells[strings].tolist())
    parsed = np.array(resumed(map(float, distinct), lambda *_: None), object)
    cells[strings], text[strings] = parsed[indexes], np.equal(parsed, None)[indexes]  # type: ignore[call-overload]
    return cells.astype(float), text
