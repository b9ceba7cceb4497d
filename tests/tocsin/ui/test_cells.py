from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin.ui.cells import NO_CELLS, drawing, even_edges, filled, fitted, in_order, score_drawing, thin, unscored


def line_of(values, time_ms=None):
    return unscored(1000 * np.arange(len(values)) if time_ms is None else np.array(time_ms), np.array(values, float))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(1, 20), st.integers(0, 200))
def test_thinning_keeps_every_extreme_and_gap_whether_done_at_once_or_in_parts(values, buckets, cut):
    line = line_of(values)
    line["score"] = np.random.default_rng(cut).random(len(line))
    edges = even_edges(0, int(line["time_ms"][-1]), buckets)
    for kept in (thin(line, edges), thin(np.concatenate([thin(line[:cut], edges), line[cut:]]), edges)):
        assert len(kept) <= 7 * (buckets + 1) + 2
        assert kept["after_skip"][1:].tolist() == (np.diff(kept["time_ms"]) > 1000).tolist()
        for start, end in pairwise(edges):
            whole, few = (own[(own["time_ms"] >= start) & (own["time_ms"] < end)] for own in (line, kept))
            assert few["score"].max(initial=0) == whole["score"].max(initial=0)
            assert np.isfinite(few["value"]).all() == np.isfinite(whole["value"]).all()
            if len(finite := whole["value"][np.isfinite(whole["value"])]):
                assert {finite.min(), finite.max()} <= set(few["value"])


def test_a_line_breaks_at_a_gap_and_shows_a_repeated_sample_once():
    line = in_order(line_of([1, 2, 2, 3, 4, 5], [0, 1000, 1000, 2000, 60_000, 61_000]))
    np.testing.assert_equal(drawing(fitted(line, 1000))["value"], [1, 2, 3, np.nan, 4, 5])


def test_a_change_of_pace_is_no_gap():
    time_ms = np.cumsum([1000] * 50 + [60_000] * 30)
    assert len(fitted(line_of(np.ones(80), time_ms), 1000)) == 80


def test_a_poorer_source_fills_only_what_a_line_lacks():
    line, spare = line_of([1] * 8, [20, 22, 24, 26, 50, 52, 54, 56]), line_of([2] * 8, [10, 21, 22, 30, 40, 50, 53, 60])
    assert filled(line, spare)[["time_ms", "value"]].tolist() == sorted(
        [(at, 1) for at in line["time_ms"]] + [(at, 2) for at in (10, 30, 40, 60)]
    )


def test_rounding_spares_a_narrow_band_at_any_scale():
    for level, width in ((1e-200, 1e-203), (1e12, 0.01), (1e305, 1e300)):
        line = line_of([level])
        line["lower"], line["upper"] = level - width, level + width
        drawn = drawing(line)
        assert drawn["lower"][0] < drawn["value"][0] == level < drawn["upper"][0]


def test_no_cells_make_an_empty_chart():
    assert drawing(fitted(NO_CELLS, 10))["value"] == score_drawing({}, even_edges(5, 9, 10))["time"] == []
