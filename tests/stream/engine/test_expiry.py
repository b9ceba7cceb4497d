import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.samples import MAX_CHANNELS
from tests.support.log import Log
from tests.support.scoring import Result, noise


def run(log, minutes, cells, every=1):
    """`cells` are "series" or "series.channel"."""
    for _ in range(minutes // every):
        log.send([(cell.split(".")[0], log.now_ms, cell.partition(".")[2] or "value", 1.0) for cell in cells])
        log.wait(60 * every)


def test_at_the_limit_the_series_silent_the_longest_makes_room():
    log = Log(max_series=3)
    run(log, 20, ["a", "first", "second"])
    run(log, 10, ["a", "second"])
    run(log, 70, ["a"])
    run(log, 2, ["a", "new"])
    result = log.read()
    assert result.rejections == []
    assert [alert.name for alert in result.alerts if alert.end_reason == "expired"] == ["first"]


@pytest.mark.parametrize(("every", "silent_minutes"), [(1, 50), (10, 180)], ids=["an hour", "20 intervals"])
def test_no_series_is_pushed_out_before_its_time(every, silent_minutes):
    log = Log(max_series=2)
    run(log, 100, ["a", "known"], every)
    run(log, silent_minutes, ["a"], every)
    run(log, every, ["a", "new"], every)
    assert [rejection.cause for rejection in log.read().rejections] == ["limit"]


def test_channels_are_limited_in_total_and_unused_ones_make_room():
    log = Log(max_channels=4)
    run(log, 5, ["a.x", "a.y", "b.x", "b.y"])
    run(log, 1, ["a.x", "a.z", "c.x"])
    assert ["`max_channels`" in rejection.reason for rejection in log.read().rejections] == [True, True]
    run(log, 70, ["a.x", "b.x"])
    run(log, 5, ["a.x", "a.z", "b.x", "c.x"])
    result = log.read()
    assert [rejection.cause for rejection in result.rejections].count("limit") == 2
    assert len(result.column("score", "c")) == 5


def test_a_series_whose_channels_come_and_go_is_never_full_for_good():
    log = Log()
    run(log, 5, [f"a.{number}" for number in range(MAX_CHANNELS)])
    run(log, 70, ["a.0"])
    run(log, 1, ["a.0", "a.new"])
    assert "limit" not in [rejection.cause for rejection in log.read().rejections]


def size(engine):
    return sum(array.nbytes for array in engine.snapshot().values())


@pytest.mark.parametrize("detector", ["cs-lstm", "curriculum"])
def test_expired_channels_give_their_memory_back_and_disturb_no_other_series(detector):
    logs = Log(expire_after="20m", detector=detector), Log(expire_after="20m", detector=detector)
    run(logs[0], 1, [f"{name}.{number}" for name in ("wide", "gone") for number in range(600)])
    logs[1].wait(60)
    for log, value in itertools.product(logs, noise(120)):
        log.send(
            [("kept", log.now_ms, "x", value), ("kept", log.now_ms, "y", -value), ("wide", log.now_ms, "7", value)]
        )
        log.wait(60)
    engines = [log.engine() for log in logs]
    flooded, clean = (Result([engine.process(log.records)]) for engine, log in zip(engines, logs, strict=True))
    np.testing.assert_allclose(flooded.column("score", "kept"), clean.column("score", "kept"), atol=1e-4)
    assert len(flooded.column("score", "wide")) > 100
    assert size(engines[0]) < 1.5 * size(engines[1])


def test_ignoring_a_flood_gives_its_memory_back():
    log = Log()
    run(log, 1, ["a", *(f"flood{name}.{number}" for name in range(3) for number in range(1000))])
    flooded, relieved = log.engine(), Log(rule=[{"name": "flood*", "ignore": True}]).engine()
    flooded.process(log.records)
    relieved.restore(flooded.snapshot())
    assert (relieved.series_count, relieved.channel_count) == (1, 1)
    assert size(relieved) < size(flooded) / 100


def test_an_outage_of_all_input_expires_nothing():
    log = Log(expire_after="1h")
    run(log, 20, ["a.x", "a.y", "b"])
    log.wait(7200)
    run(log, 1, ["a.x"])
    engine = log.engine()
    engine.process(log.records)
    assert (engine.series_count, engine.channel_count) == (2, 3)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), cuts=st.lists(st.floats(0, 1), max_size=6))
def test_who_makes_room_does_not_depend_on_where_the_log_is_cut_and_restored(seed, cuts):
    rng, log = np.random.default_rng(seed), Log(max_series=6, max_channels=10)
    for step in range(60):
        for name in rng.choice(step // 4 + np.arange(5), 3, replace=False):
            log.send([(f"s{name}", log.now_ms, f"c{rng.integers(3) + step // 20}", rng.normal())])
        log.now_ms += 3_600_000 * int(rng.random() < 0.5)
        log.send([("beat", log.now_ms, "value", 1.0)])
        log.wait(60)
    outputs, engine = [], log.engine()
    edges = [0, *sorted(int(cut * len(log.records)) for cut in cuts), len(log.records)]
    for start, end in itertools.pairwise(edges):
        outputs.append(engine.process(log.records[start:end]))
        snapshot, engine = engine.snapshot(), log.engine()
        engine.restore(snapshot)
        assert engine.series_count <= 6
        assert engine.channel_count <= 10
    whole, pieces = log.read(), Result(outputs)
    assert sorted(one.reason for one in pieces.rejections) == sorted(one.reason for one in whole.rejections)
    assert sorted(pieces.column("time_ms")) == sorted(whole.column("time_ms"))
