import numpy as np
import pytest

from stream.incidents.tracker import Tracker
from stream.samples import STALE_BITS
from tests.support.log import Log
from tests.support.scoring import START_MS, Result, noise

STALE = np.int64(STALE_BITS).view(float)


def run(log, minutes, names):
    for _ in range(minutes):
        if names:
            log.send([(name, log.now_ms, "value", 1.0) for name in names])
        log.wait(5)
        log.wait(55)


def story(log):
    return [(alert.name, alert.state, alert.end_reason) for alert in log.read().alerts]


def test_a_series_that_stops_raises_one_alert_that_ends_when_it_returns():
    log = Log()
    run(log, 20, ["a", "b"])
    run(log, 4, ["a"])
    assert story(log) == []
    run(log, 30, ["a"])
    run(log, 2, ["a", "b"])
    firing, resolved = log.read().alerts
    assert (firing.name, firing.kind, firing.started_at) == ("b", "no_data", START_MS + 19 * 60_000)
    assert firing.summary == "nothing has come from b for 6 minutes"
    assert (resolved.id, resolved.end_reason, resolved.ended_at) == (firing.id, "returned", START_MS + 54 * 60_000)


def test_an_expired_series_resolves_its_alerts_and_leaves_nothing_to_its_successor():
    log = Log(expire_after="30m")
    for value in [*(50 + noise(100)), 500]:
        log.send([("old", log.now_ms, "value", value), ("a", log.now_ms, "value", 1.0)])
        log.wait(60)
    run(log, 40, ["a"])
    run(log, 3, ["a", "new"])
    engine = log.engine()
    result = Result([engine.process(log.records)])
    assert [(alert.kind, alert.end_reason) for alert in result.alerts] == [
        ("anomaly", None),
        ("no_data", None),
        ("anomaly", "expired"),
        ("no_data", "expired"),
    ]
    assert engine.series_count == 2
    assert result.column("warming_up", "new").all()


def test_when_all_input_stops_that_is_one_alert():
    log = Log()
    run(log, 20, ["a", "b", "c"])
    run(log, 60, [])
    run(log, 1, ["a"])
    run(log, 10, ["a", "b", "c"])
    assert story(log) == [("tocsin.input", "firing", None), ("tocsin.input", "resolved", "returned")]


def test_lag_on_one_partition_silences_nothing():
    log = Log(partitions=2)
    run(log, 20, ["a", "b"])
    stuck_ms = log.now_ms
    for _ in range(30):
        log.send([("a", log.now_ms, "value", 1.0)])
        log.wait(60, stuck_ms)
    log.send([("b", stuck_ms + minute * 60_000, "value", 1.0) for minute in range(30)], partition=1)
    run(log, 3, ["a", "b"])
    assert story(log) == []


def test_a_sensor_that_reports_on_change_may_be_silent():
    log, rng = Log(), np.random.default_rng(0)
    for _ in range(150):
        run(log, 1, ["a", "door"] if rng.random() < 0.3 else ["a"])
    run(log, 100, ["a"])
    assert story(log) == []


def test_history_loaded_in_one_go_is_not_expected_to_go_on():
    log = Log()
    log.send([("2014", 1_400_000_000_000 + minute * 60_000, "value", 1.0) for minute in range(50)])
    run(log, 30, ["a"])
    assert story(log) == []


def load(log, name, pause_s, pieces=20, step_ms=10_000):
    """Its last sample is of the moment at which the load ends."""
    times_ms = log.now_ms + pieces * pause_s * 1000 - step_ms * np.arange(100 * pieces)[::-1]
    for piece in np.split(times_ms, pieces):
        log.wait(pause_s)
        log.send([("a", log.now_ms, "value", 1.0), *((name, time_ms, "value", 1.0) for time_ms in piece)])


@pytest.mark.parametrize("pause_s", [0, 1, 20], ids=["at once", "slowly", "with pauses of two intervals"])
def test_history_that_is_loaded_up_to_now_is_not_expected_to_go_on(pause_s):
    log = Log()
    load(log, "past", pause_s)
    run(log, 30, ["a"])
    assert story(log) == []


def test_a_series_that_goes_on_after_its_history_is_missed_when_it_stops():
    log = Log()
    load(log, "b", 0, step_ms=60_000)
    log.wait(60)
    run(log, 3, ["a", "b"])
    run(log, 10, ["a"])
    assert story(log) == [("b", "firing", None)]


@pytest.mark.parametrize("minutes", [2, 5, 15])
def test_a_series_that_is_uploaded_in_batches_is_missed_when_it_stops(minutes):
    log = Log()
    for _ in range(8):
        log.send([("b", log.now_ms - 10_000 * back, "value", 1.0) for back in reversed(range(6 * minutes))])
        run(log, minutes, ["a"])
    assert story(log) == []
    run(log, 4 * minutes, ["a"])
    assert story(log) == [("b", "firing", None)]


def test_an_outage_of_a_young_series_does_not_hide_the_next():
    log = Log()
    for minutes, names in ((12, ["a", "b"]), (60, ["a"]), (3, ["a", "b"]), (10, ["a"])):
        run(log, minutes, names)
    assert [state for _, state, _ in story(log)] == ["firing", "resolved", "firing"]


def test_rules_set_the_patience_or_switch_it_off():
    log = Log(rule=[{"name": "b", "no_data": False}, {"name": "c", "no_data_after": "90s"}])
    run(log, 20, ["a", "b", "c"])
    run(log, 3, ["a"])
    assert story(log) == [("c", "firing", None)]
    run(log, 20, ["a"])
    assert story(log) == [("c", "firing", None)]


def test_one_off_series_make_room_when_the_limit_is_reached():
    log = Log(max_series=3)
    run(log, 1, ["a", "once", "twice"])
    run(log, 1, ["a", "twice"])
    run(log, 70, ["a", "new"])
    result = log.read()
    assert len(result.rejections) + len(result.column("score", "new")) == 70
    assert 55 < len(result.rejections) < 65


@pytest.mark.parametrize(("last", "alerts"), [(STALE, []), (np.nan, [("b", "firing", None)])], ids=["stale", "NaN"])
def test_a_series_that_is_marked_stale_is_not_missed(last, alerts):
    log = Log()
    run(log, 20, ["a", "b"])
    log.send([("b", log.now_ms, "value", last)])
    run(log, 30, ["a"])
    assert story(log) == alerts


def test_a_stale_marker_holds_only_until_the_series_is_heard_again_whichever_comes_first():
    log = Log()
    run(log, 20, ["a", "b"])
    stale_ms = log.now_ms
    run(log, 1, ["a"])
    run(log, 1, ["a", "b"])
    log.send([("b", stale_ms, "value", STALE)])
    run(log, 10, ["a"])
    assert (story(log), log.read().rejections) == ([("b", "firing", None)], [])


def test_a_stale_marker_is_no_sample_and_leaves_state_and_alerts_alone():
    def read(is_marked):
        log = Log()
        for minute, value in enumerate(50 + noise(140) + 30 * (np.arange(140) >= 100)):
            own = (
                [("b", log.now_ms, "value", value)]
                if minute != 110
                else [("b", log.now_ms, "value", STALE)] * is_marked
            )
            log.send([("a", log.now_ms, "value", 1.0), *own])
            log.wait(60)
        return log.read()

    marked, plain = read(True), read(False)
    np.testing.assert_array_equal(marked.score, plain.score)
    assert [(alert.kind, alert.state) for alert in marked.alerts] == [("anomaly", "firing")]


def test_one_stale_channel_does_not_excuse_its_series():
    log = Log()
    for minute in range(20):
        log.send([("b", log.now_ms, "x", 1.0), ("b", log.now_ms, "y", STALE if minute == 19 else 1.0)])
        run(log, 1, ["a"])
    run(log, 10, ["a"])
    assert story(log) == [("b", "firing", None)]


def test_a_series_of_which_only_a_stale_marker_came_expires():
    log = Log(expire_after="10m")
    log.send([("b", log.now_ms, "value", STALE)])
    run(log, 15, ["a"])
    engine = log.engine()
    engine.process(log.records)
    assert engine.series_count == 1


@pytest.mark.parametrize("packs", [[], ["node_exporter"]])
@pytest.mark.parametrize(("up", "pages"), [(0.0, ["up"]), (STALE, [])], ids=["fails", "is removed"])
def test_a_target_pages_through_up_if_it_fails_and_not_if_it_is_removed(up, pages, packs):
    log, metrics = Log(packs=packs), [f"metric_{number}" for number in range(10)]
    run(log, 40, ["a", "up", *metrics])
    log.send([*((name, log.now_ms, "value", STALE) for name in metrics), ("up", log.now_ms, "value", up)])
    for _ in range(20):
        run(log, 1, ["a"])
        if up == 0:
            log.send([("up", log.now_ms, "value", 0.0)])
    result, tracker = log.read(), Tracker(1)
    for pulse in result.outputs[0].pulses:
        tracker.take(pulse)
    assert [event.series[0].name for event in tracker.finish() if event.state == "firing"] == pages
    assert {alert.name for alert in result.alerts} == set(pages)


@pytest.mark.parametrize("name", ["wait_seconds_count", "go_info"])
def test_a_stored_series_that_is_no_longer_made_is_forgotten_without_an_alert(name):
    log = Log()
    run(log, 20, ["a", name])
    run(log, 20, ["a"])
    engine = log.engine()
    assert (engine.process(log.records).alerts, engine.series_count) == ([], 1)
