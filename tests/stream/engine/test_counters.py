"""Channels of which nothing says whether they are counters."""

import numpy as np
import pytest

from stream.engine.counters import JUDGED_VALUES
from stream.engine.engine import Engine
from stream.engine.shaping import Shaper
from stream.replay import histories, samples_of
from stream.settings import Settings
from tests.support.log import Log
from tests.support.scoring import DAY, Result, daily, noise, runner, score, series


def totals(rows, seed=0, factor=1):
    return 10**6 + np.random.default_rng(seed).poisson(600 * factor, rows).cumsum()


def test_a_counter_is_scored_as_a_rate_and_never_as_a_level():
    factor = np.where((np.arange(1500) >= 1200) & (np.arange(1500) < 1230), 3, 1)
    values = totals(1500, factor=factor)
    values[700:] -= values[699]
    result = score(series(values, "node_netstat_Tcp_InSegs"))
    assert result.fired_rows == [1200]
    assert np.nanmax(result.column("value")[~result.column("warming_up")]) < 40


@pytest.mark.parametrize(
    ("values", "name", "rule"),
    [
        (totals(60), "heap", {}),
        (totals(60), "JVMMemoryUsage(Mi)", {}),
        (totals(60), "metric", {"full": {"at": 10**9}}),
        (totals(60), "metric", {"limit": {"above": 10**9}}),
        (totals(60), "metric", {"counter": False}),
        (totals(60) / 7, "metric", {}),
        (np.arange(60), "metric", {}),
        (np.append(np.full(30, 500), totals(30)), "metric", {}),
        (totals(60) - 2000 * (np.arange(60) == 5), "metric", {}),
    ],
    ids=["its name", "in camel case", "full", "limit", "a rule", "fractions", "small", "flat at first", "one fall"],
)
def test_what_rises_stays_a_level(values, name, rule):
    np.testing.assert_array_equal(score(series(values, name), rule=[rule]).column("value"), values)


@pytest.mark.parametrize("jitter", [0, 5])
def test_a_leak_is_caught_whatever_its_name(jitter):
    rows = np.arange(5 * DAY)
    values = np.round(50_000 + jitter * noise(len(rows)) + 20 * np.maximum(rows - 4 * DAY, 0))
    [fired] = score(series(values)).fired_rows
    assert 4 * DAY < fired < 4 * DAY + 360


@pytest.mark.parametrize("name", ["disk_used", "metric"], ids=["as a level", "as a rate"])
def test_a_disk_that_has_always_grown_is_caught_when_it_fills_faster(name):
    values = totals(4 * DAY, factor=np.where(np.arange(4 * DAY) < 3.5 * DAY, 0.1, 50))
    fired = score(series(values, name)).fired_rows
    assert any(3.5 * DAY <= row < 3.5 * DAY + 60 for row in fired)


def test_a_disk_that_fills_from_its_first_sample_is_forecast():
    result = score(series(totals(200)), rule=[{"full": {"at": 10**6 + 600 * 190, "within": "1h"}}])
    assert [(alert.kind, 120 < row < 140) for alert, row in zip(result.fired, result.fired_rows, strict=True)] == [
        ("forecast", True)
    ]


def rising_then_level(seed=0):
    values = np.round(np.minimum(np.arange(600), 100) * 50 + 1000 + 10 * noise(600, seed) * (np.arange(600) > 100))
    values[500:510] += 2000
    return values


def test_a_gauge_that_passed_for_a_counter_is_a_level_from_its_first_fall_and_is_watched_as_one():
    values = rising_then_level()
    result = score(series(values))
    assert result.column("value")[50] == pytest.approx(50 / 60)
    np.testing.assert_array_equal(result.column("value")[110:], values[110:])
    assert 500 in result.fired_rows
    assert {alert.id for alert in result.fired} == {alert.id for alert in result.alerts if alert.state == "resolved"}
    assert not any(105 < row < 500 for row in result.fired_rows)


@pytest.mark.parametrize("detector", ["cs-lstm", "curriculum"])
def test_scores_are_the_same_however_the_samples_are_cut_and_across_restarts(detector):
    settings, rows = Settings(detector=detector), 160
    given = [
        series({"a": totals(rows), "b": rising_then_level()[:rows], "c": daily(rows) + noise(rows)}, "box"),
        series(totals(rows, 1), "other"),
    ]
    samples = Shaper(settings.rules()).apply(samples_of(given))

    def scores(cuts):
        engine, outputs = Engine(settings, runner()), []
        for part in np.split(np.unique(samples.time_ms), cuts):
            outputs.append(engine.process_file_chunk(samples.take(np.isin(samples.time_ms, part))))
            arrays, engine = engine.snapshot(), Engine(settings, runner())
            engine.restore(arrays)
        result = Result([*outputs, engine.finish()])
        return np.concatenate([result.column("score", name) for name in ("box", "other")])

    whole = scores([])
    assert (len(whole), whole.any()) == (2 * rows, True)
    np.testing.assert_allclose(scores([JUDGED_VALUES - 1, JUDGED_VALUES, 70, 103]), whole, atol=1e-4)


def test_a_channel_whose_type_changes_warms_up_again_and_raises_nothing():
    log = Log()
    for minute, total in enumerate(np.cumsum(600 + 20 * noise(200)) * (np.arange(200) >= 100) + 5000):
        log.send([("a", log.now_ms, "value", total)], counter=minute >= 100)
        log.wait(60)
    result = log.read()
    assert result.alerts == []
    assert result.column("expected")[-1] == pytest.approx(10, rel=0.1)


def test_a_history_to_learn_from_holds_no_levels_of_what_became_a_rate():
    [found] = histories([samples_of([series(totals(60))])], Settings())
    assert np.isnan(found.values[: JUDGED_VALUES - 1]).all()
    np.testing.assert_allclose(found.values[JUDGED_VALUES - 1 :], 10, rtol=0.2)
