import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.engine.catalog import SPARE_KEYS, TOO_MANY_CHANNELS, TOO_MANY_SERIES, Catalog
from stream.formats.columns import numbered
from stream.rules import Rules
from stream.samples import MAX_CHANNELS, series_key
from stream.texts import Texts


def rows(catalog, cells):
    """Each cell has a key of its own, as if it came in a block of its own."""
    keys, names = [series_key(series, {}) for series, _ in cells], [channel for _, channel in cells]
    names, channel = numbered(names)
    found = catalog.rows(Texts.of(keys), names, np.arange(len(cells)), channel)
    return list(zip(*(column.tolist() for column in found), strict=True))


CELLS = st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("vwxyz")), min_size=1)


@settings(deadline=None)
@given(st.lists(st.tuples(CELLS, st.sampled_from("abcd"), st.booleans())))
def test_rows_stay_with_their_names_through_removals_and_checkpoints(rounds):
    catalog, known = Catalog(Rules(), 10), {}
    for cells, removed, restored in rounds:
        for cell, found in zip(cells, rows(catalog, cells), strict=True):
            assert known.setdefault(cell, found) == found
            assert catalog.names.series[found[0]] == series_key(cell[0], {})
            assert catalog.channels_of(found[0])[cell[1]] == found[1]
        assert len({channel for _, channel in known.values()}) == len(known)
        if gone := [known.pop(cell) for cell in list(known) if cell[0] == removed]:
            assert sorted(catalog.remove(np.array([gone[0][0]]))) == sorted(channel for _, channel in gone)
        if restored:
            state, catalog = msgspec.json.encode(catalog.state()), Catalog(Rules(), 10)
            catalog.restore(msgspec.json.decode(state))


def test_limits_turn_away_only_what_is_new():
    catalog = Catalog(Rules(), 1)
    rows(catalog, [("a", str(number)) for number in range(MAX_CHANNELS)])
    found = rows(catalog, [("a", "more"), ("b", "0"), ("a", "7")])
    assert found == [(0, TOO_MANY_CHANNELS), (TOO_MANY_SERIES, TOO_MANY_SERIES), (0, 7)]


def test_keys_that_are_turned_away_are_not_kept_and_disturb_no_series():
    catalog = Catalog(Rules(), 2)
    rows(catalog, [("gone", "v"), ("a", "v")])
    catalog.remove(np.array([0]))
    for wave in range(8):
        found = rows(catalog, [("b", "v"), *((f"{wave} {n}", "v") for n in range(SPARE_KEYS // 2)), ("a", "v")])
        assert (found[0], found[-1], set(found[1:-1])) == ((0, 0), (1, 1), {(TOO_MANY_SERIES, TOO_MANY_SERIES)})
        assert len(catalog._numbering) < 2 * SPARE_KEYS
