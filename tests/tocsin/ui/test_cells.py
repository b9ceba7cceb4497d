from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin.ui.cells import CELL, chart, even_edges, thin


def cells_of(values, time_ms=None, channels=1):
    cells = np.zeros(len(values), CELL)
    cells["value"], cells["channel"] = values, np.arange(len(values)) % channels
    cells["time_ms"] = 1000 * np.arange(len(values)) if time_ms is None else time_ms
    return cells


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=200), st.integers(1, 3), st.integers(1, 20), st.integers(0, 200))
def test_thinning_keeps_every_extreme_whether_done_at_once_or_in_parts(values, channels, buckets, cut):
    cells = cells_of(values, channels=channels)
    cells["score"] = np.random.default_rng(cut).random(len(cells))
    edges = even_edges(0, int(cells["time_ms"][-1]), buckets)
    kept = thin(cells, edges)
    assert len(kept) <= 3 * channels * (buckets + 1)
    for start, end in pairwise(edges):
        for channel in range(channels):
            whole, few = (
                c[(c["time_ms"] >= start) & (c["time_ms"] < end) & (c["channel"] == channel)] for c in (cells, kept)
            )
            assert few["score"].max(initial=0) == whole["score"].max(initial=0)
            if len(finite := whole["value"][np.isfinite(whole["value"])]):
                assert {finite.min(), finite.max()} <= set(few["value"])
    in_parts = thin(np.concatenate([thin(cells[:cut], edges), cells[cut:]]), edges)
    assert in_parts.tobytes() == kept.tobytes()


def test_a_line_breaks_at_a_gap_and_shows_a_repeated_sample_once():
    cells = cells_of([1, 2, 2, 3, 4, 5], [0, 1000, 1000, 2000, 60_000, 61_000])
    line = chart(cells, [0], even_edges(0, 61_000, 1000))["lines"][0]
    np.testing.assert_equal(line["value"], [1, 2, 3, np.nan, 4, 5])


def test_rounding_spares_a_narrow_band_at_any_scale():
    for level, width in ((1e-200, 1e-203), (1e12, 0.01), (1e305, 1e300)):
        cells = cells_of([level])
        cells["lower"], cells["upper"] = level - width, level + width
        line = chart(cells, [0], even_edges(0, 0, 10))["lines"][0]
        assert line["lower"][0] < line["value"][0] == level < line["upper"][0]


def test_no_cells_make_an_empty_chart():
    drawn = chart(cells_of([]), [0], even_edges(5, 9, 10))
    assert drawn["score"]["time"] == drawn["lines"][0]["value"] == []
