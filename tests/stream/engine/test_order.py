import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.engine import catalog, clock
from stream.log_records import Block
from tests.support.log import Log, cells
from tests.support.scoring import MINUTE_MS, START_MS, Result, noise, score, series

PAST_MS = START_MS - 2000 * MINUTE_MS


def at(minute, value=1.0, channel="value", name="metric"):
    return name, PAST_MS + minute * MINUTE_MS, channel, value


def regular(minutes=10, **options):
    log = Log(**options)
    log.send([at(minute) for minute in range(minutes)])
    log.wait(3)
    return log


def scored_minutes(result):
    return ((result.column("time_ms") - PAST_MS) // MINUTE_MS).tolist()


def test_the_next_sample_due_is_scored_at_once():
    log = regular()
    log.send([at(10)])
    assert scored_minutes(log.read()) == list(range(11))


@pytest.mark.parametrize("slow", [[0], [0, 2], list(range(0, 200, 2))], ids=["one gap", "two gaps", "a new pace"])
def test_while_the_interval_settles_no_sample_overtakes_the_one_before(slow):
    for count in range(2, 20):
        minutes, log = [*slow, *range(slow[-1] + 2, slow[-1] + 2 + count)], Log()
        log.send([at(minute) for minute in minutes])
        log.wait(6)
        for ahead in (2, 1):
            log.send([at(minutes[-1] + ahead)])
        log.wait(6)
        assert scored_minutes(log.read()) == [*minutes, minutes[-1] + 1, minutes[-1] + 2]


def test_a_sample_after_a_gap_waits_for_every_input_partition():
    log = regular(partitions=2)
    log.send([at(12), at(13)])
    log.wait(30, stuck_ms=log.now_ms)
    assert scored_minutes(log.read())[-1] == 9
    log.send([at(10)], partition=1)
    log.wait(3)
    assert scored_minutes(log.read())[9:] == [9, 10, 12, 13]


def test_a_stuck_partition_does_not_hold_samples_for_ever():
    log = regular(partitions=2)
    log.send([at(12)])
    stuck_ms = log.now_ms
    for _ in range(clock.MAX_WAIT_MS // 10_000 + 1):
        log.wait(10, stuck_ms)
    assert scored_minutes(log.read())[-1] == 12


@pytest.mark.parametrize(("ticks", "awaited"), [(720, True), (1, False)], ids=["a known backlog", "tocsin was down"])
def test_no_wait_for_a_backlog_makes_samples_late(ticks, awaited):
    log = regular(partitions=2)
    log.send([at(12)])
    stuck_ms = log.now_ms
    for _ in range(ticks):
        log.wait(7200 / ticks, stuck_ms, awaited)
    log.send([at(10), at(11)], partition=1)
    log.wait(3)
    assert (scored_minutes(log.read()), log.read().rejections) == (list(range(13)), [])


def test_a_repeat_is_dropped_and_a_conflict_or_late_sample_is_rejected():
    log = regular(40)
    log.send([at(38), at(41), at(41)])
    log.send([at(39, 2.0)])
    log.send([at(41, 3.0)])
    log.wait(3)
    log.send([at(40, 4.0)])
    result = log.read()
    assert scored_minutes(result) == [*range(40), 41]
    assert (result.column("value") == 1).all()
    assert [(r.cause, r.topic, r.offset) for r in result.rejections] == [
        ("conflict", "in", 3),
        ("conflict", "in", 4),
        ("late", "in", 5),
    ]
    assert json.loads(result.rejections[2].original) == {
        "name": "metric",
        "labels": {},
        "timestamp": at(40)[1],
        "values": {"value": 4},
    }


@pytest.mark.parametrize("ahead_minutes", [60, 3000, 72 * 525_600])
def test_one_sample_dated_ahead_does_not_make_the_rest_late(ahead_minutes):
    log = regular()
    log.send([at(10 + ahead_minutes)])
    for minute in range(10, 15):
        log.wait(60)
        log.send([at(minute)])
    result = log.read()
    assert scored_minutes(result) == list(range(15))
    assert [rejection.cause for rejection in result.rejections] == ["future"]


@pytest.mark.parametrize("stamp_ms", [-1, 0, START_MS // 1000])
def test_a_backlog_whose_records_have_no_true_timestamps_is_not_taken_for_the_future(stamp_ms):
    log = Log()
    log.wait(1, stuck_ms=1)
    log.records.append(Block.of(cells([at(minute) for minute in range(5)]), stamp_ms, "in"))
    log.wait(5)
    result = log.read()
    assert (scored_minutes(result), result.rejections) == (list(range(5)), [])


def test_a_clock_that_jumps_ahead_for_good_is_followed():
    log = regular()
    for minute in (500, 501, 502):
        log.send([at(minute)])
        log.wait(60)
    assert scored_minutes(log.read())[10:] == [500, 501, 502]


def test_the_last_sample_after_a_long_gap_is_scored_in_the_end():
    log = regular()
    log.send([at(500)])
    log.wait(200)
    assert scored_minutes(log.read())[-1] == 500


def test_channels_sent_apart_make_one_sample():
    log = Log()
    for minute in range(20):
        log.send([at(minute, 1, "a")])
        log.send([at(minute, 2, "b")])
        if minute >= 10:
            log.send([at(minute, 3, "c")])
        log.wait(3)
    result = log.read()
    assert scored_minutes(result) == list(range(20))
    # Nothing told the first sample with a third channel to wait for it.
    assert (result.outputs[0].scores[0].channel == "c").sum() == 9
    assert [rejection.cause for rejection in result.rejections] == ["late"]


def test_limits_turn_away_only_what_is_new():
    log = regular(max_series=2)
    log.send([at(10), at(10, name="second"), at(10, name="third")])
    log.send([at(11, 1, f"c{index}", "second") for index in range(catalog.MAX_CHANNELS)])
    log.wait(3)
    result = log.read()
    assert set(result.column("name")) == {"metric", "second"}
    assert [(r.cause, r.reason.split()[0]) for r in result.rejections] == [("limit", "third"), ("limit", "second")]


def test_a_series_set_aside_is_rejected_and_the_rest_go_on():
    log = Log()
    log.send([at(0, name="bad"), at(0), at(1, name="bad")])
    log.wait(3)
    engine = log.engine()
    engine.quarantined = {log.records[0].samples.keys[0]}
    result = Result([engine.process(log.records)])
    assert result.column("name").tolist() == ["metric"]
    assert [rejection.cause for rejection in result.rejections] == ["failed", "failed"]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), cuts=st.lists(st.floats(0, 1), max_size=4))
def test_a_messy_backlog_scores_as_the_clean_stream_wherever_it_is_cut_and_restored(seed, cuts):
    rng, values = np.random.default_rng(seed), 50 + noise(300, seed)
    values[250] += 30
    minutes = np.flatnonzero((rng.random(300) > 0.02) | (np.arange(300) == 250))
    sent = np.concatenate([minutes, rng.choice(minutes, 15)])
    sent = sent[np.argsort(sent + rng.normal(0, 3, len(sent)))]
    log, partition_of = Log(partitions=6), rng.integers(6, size=len(sent))
    for partition in range(6):
        for part in np.array_split(sent[partition_of == partition], 3):
            log.send([at(minute, values[minute]) for minute in part], partition)
        log.wait(5, stuck_ms=START_MS)
    log.wait(3)

    outputs, engine = [], log.engine()
    edges = [0, *sorted(int(cut * len(log.records)) for cut in cuts), len(log.records)]
    for start, end in itertools.pairwise(edges):
        outputs.append(engine.process(log.records[start:end]))
        snapshot, engine = engine.snapshot(), log.engine()
        engine.restore(snapshot)
    clean = score(series(values[minutes], time_ms=PAST_MS + minutes * MINUTE_MS))
    np.testing.assert_allclose(Result(outputs).score, clean.score, atol=1e-4, rtol=1e-4)
    assert [alert.id for alert in Result(outputs).alerts] == [alert.id for alert in clean.alerts] != []
    assert Result(outputs).rejections == []
    assert engine.held_count == 0
