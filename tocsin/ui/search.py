"""Finding series by their names and labels. static/embedded.js does the same within a report."""

import heapq
from collections.abc import Callable, Iterable
from typing import Any

from stream.samples import describe

PAGE_ROWS = 100
_PUNCTUATION = str.maketrans('{},"*', "     ")


def words_of(text: str) -> list[str]:
    """`pump{line="1"}`, as pasted from a page or a query, gives the same as `pump* line=1`."""
    return text.lower().replace('="', "=").translate(_PUNCTUATION).split()


def searchable(name: str, labels: dict[str, str]) -> str:
    return f" {' '.join(words_of(describe(name, labels)))} "


def page_of[Item](
    items: Iterable[Item], text_of: Callable[[Item], str], order: Callable[[Item], Any], query: str, offset: int
) -> tuple[int, list[Item]]:
    """How many items hold every word, and one page of them: exact matches first, and otherwise in `order`."""
    words = words_of(query)
    if not words:
        found = list(items)
        return len(found), heapq.nsmallest(offset + PAGE_ROWS, found, key=order)[offset:]
    pairs, whole = [(item, text_of(item)) for item in items], f" {' '.join(words)} "
    for word in set(words):
        pairs = [pair for pair in pairs if word in pair[1]]
    # A whole name or label counts twice, and a label's whole value once.
    exact = [form for word in set(words) for form in (f" {word} ", f" {word} ", f"={word} ")]

    def rank(pair: tuple[Item, str]) -> tuple[bool, int, Any]:
        return pair[1] != whole, -sum(map(pair[1].__contains__, exact)), order(pair[0])

    return len(pairs), [item for item, _ in heapq.nsmallest(offset + PAGE_ROWS, pairs, key=rank)[offset:]]
