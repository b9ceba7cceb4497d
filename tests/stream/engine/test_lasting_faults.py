"""Faults that are slow, small or long, and series whose noise is not Gaussian, under default settings."""

import re

import numpy as np
import pytest

from stream.settings import Settings
from tests.support import planted
from tests.support.scoring import DAY, MINUTE_MS, START_MS, WEEK, daily, noise, runner, score, series
from trainer.generator import wander


def row_of(time_ms):
    return (time_ms - START_MS) // MINUTE_MS


def ends(result, after_row):
    """The last event of each alert that started from this row on."""
    return [alert for alert in {one.id: one for one in result.alerts}.values() if row_of(alert.started_at) >= after_row]


@pytest.mark.parametrize("background", planted.BACKGROUNDS)
@pytest.mark.parametrize("interval_s", [120, 600])
def test_planted_faults_alert_and_an_outage_is_one_alert_for_as_long_as_it_lasts(background, interval_s):
    outcomes, false = planted.drill(background, interval_s, 0, Settings(), runner())
    assert [name for name, outcome in outcomes.items() if np.isnan(outcome.delay_min)] == []
    assert outcomes["zero for 9 hours"] == (0, True, 1)
    # Stalls come about three times a day, too seldom to be the series' own, and the largest of them alert.
    assert false <= (10 if background == "latency" else 1)


@pytest.mark.parametrize(("healthy", "broken"), [(1, 0), (0, 1), (3, 2)])
@pytest.mark.parametrize("start", [100, 2000])
def test_a_value_that_a_constant_series_never_had_alerts_until_it_is_back(healthy, broken, start):
    values = np.full(start + 400, float(healthy))
    values[start : start + 45] = broken
    [alert] = ends(score(values), 0)
    assert start <= row_of(alert.started_at) <= start + 2
    assert (row_of(alert.ended_at), alert.end_reason) == (start + 45, "recovered")


@pytest.mark.parametrize(
    ("rule", "factor", "hours"),
    [({}, 1.5, 24), ({}, 0, 72), ({"accept_after": "5h"}, 1.5, 5), ({"accept_after": "2d"}, 0.5, 48)],
)
def test_a_change_is_accepted_when_the_rule_says_and_an_outage_three_times_later(rule, factor, hours):
    values, start = daily(13 * DAY) + noise(13 * DAY), 8 * DAY + 600
    values[start:] *= factor
    [alert] = ends(score(values, rule=[rule]), start)
    assert alert.end_reason == "new_normal"
    assert row_of(alert.ended_at) - start == pytest.approx(60 * hours, abs=30)


def test_a_change_that_is_never_accepted_stays_open_until_it_is_undone():
    values = daily(20 * DAY) + noise(20 * DAY)
    values[8 * DAY : 18 * DAY] += 25
    [alert] = ends(score(values, rule=[{"accept_after": "never"}]), 8 * DAY)
    assert (row_of(alert.ended_at), alert.end_reason) == (18 * DAY, "recovered")


def test_a_young_series_accepts_a_change_after_its_own_age():
    values = 50 + noise(1500)
    values[300:] += 30
    [alert] = ends(score(values), 0)
    assert (row_of(alert.ended_at), alert.end_reason) == (pytest.approx(600, abs=30), "new_normal")


def test_a_leak_explains_itself_and_is_not_accepted_while_it_grows():
    values, start = daily(12 * DAY) + 3 * noise(12 * DAY), 9 * DAY
    values[start : start + 2 * DAY] += np.linspace(0, 60, 2 * DAY)
    firing, resolved = (alert for alert in score(values).alerts if row_of(alert.started_at) >= start)
    assert re.fullmatch(r"metric has (climbed for|been about .* for) \d+ (h|min), .*", firing.summary)
    assert "above its usual day" in firing.summary
    assert (row_of(resolved.ended_at), resolved.end_reason) == (pytest.approx(start + 2 * DAY, abs=5), "recovered")
    assert resolved.channels[0].value - resolved.channels[0].expected > 45


def test_a_loss_that_is_small_at_night_is_one_alert():
    rows = np.arange(12 * DAY)
    values = np.random.default_rng(0).poisson(daily(len(rows), 180) * 30 * np.where(rows >= 8 * DAY + 700, 0.7, 1))
    assert [alert.end_reason for alert in ends(score(values), 8 * DAY)] == ["new_normal"]


def test_a_new_fault_under_an_open_alert_is_a_second_alert_with_its_own_end():
    disk, load = 50 + noise(4 * DAY), 20 + noise(4 * DAY, 1)
    disk[4000:4600] += 25
    load[4200:4210] += 30
    found = [
        (a.channels[0].channel, row_of(a.started_at), row_of(a.ended_at))
        for a in ends(score(series({"disk": disk, "load": load})), 3000)
    ]
    assert found == [("disk", 4000, 4600), ("load", 4200, 4210)]


def test_the_resolved_event_blames_the_channel_that_mattered_over_the_whole_alert():
    first, worse = 50 + noise(3000), 20 + noise(3000, 1)
    first[2500:2503] += 20
    worse[2505:2600] += 90
    firing, resolved = score(series({"first": first, "worse": worse})).alerts
    assert (firing.channels[0].channel, resolved.channels[0].channel) == ("first", "worse")
    assert resolved.summary.startswith("metric worse recovered after 100 min; at its worst")


def test_one_bad_day_does_not_move_the_usual_day():
    values = daily(11 * DAY) + noise(11 * DAY)
    for day in (8, 9):
        values[day * DAY + 500 + 100 * (day - 8) :][:300] -= 30
    assert [row for row in score(values).fired_rows if row > 8 * DAY] == [8 * DAY + 500, 9 * DAY + 600]


def test_the_first_weekend_teaches_the_second():
    rows = np.arange(2 * WEEK)
    values = 20 + (daily(len(rows), 100) - 50) * np.where(rows % WEEK >= 5 * DAY, 0.2, 1) + noise(len(rows))
    assert [row for row in score(values).fired_rows if row >= WEEK + DAY] == []


@pytest.mark.parametrize("step_s", [20, 300])
def test_a_sensor_that_loses_its_variance_alerts(step_s):
    values = 7 + noise(5000)
    values[4500:] = 7 + 0.03 * noise(500, 1)
    [alert] = score(series(values, step_ms=1000 * step_s)).fired
    assert 4500 < (alert.fired_at - START_MS) / 1000 / step_s < 4620
    assert "much quieter than usual" in alert.summary


def test_on_and_off_are_both_normal_and_a_level_between_them_is_not():
    rng = np.random.default_rng(0)
    on = np.repeat(np.arange(200) % 2, rng.integers(40, 300, 200))[: 2 * WEEK]
    values = 5 + on * (60 + noise(2 * WEEK)) + 0.1 * noise(2 * WEEK, 1)
    start = next(row for row in range(12 * DAY, 2 * WEEK) if on[row - 20 : row + 40].all())
    values[start : start + 30] -= 22
    assert [row for row in score(values).fired_rows if row > WEEK] == [pytest.approx(start, abs=5)]


@pytest.mark.parametrize("detector", ["cs-lstm", "curriculum"])
def test_a_channel_that_drifts_from_its_companions_alerts_within_its_own_range(detector):
    rows = 4000
    shared = 300 + 10 * wander(np.random.default_rng(0), rows, 40)
    channels = {name: shared + 0.5 * noise(rows, seed) for seed, name in enumerate("abcd", 1)}
    channels["c"][3000:] -= np.linspace(0, 8, 1000)
    result = score(series(channels, step_ms=5 * MINUTE_MS), detector=detector)
    [alert] = [alert for alert in result.fired if row_of(alert.fired_at) > 5 * 1000]
    assert 3000 < row_of(alert.fired_at) / 5 < 3700
    assert alert.channels[0].channel == "c"
    assert "below what its other channels imply" in alert.summary


@pytest.mark.parametrize(
    ("values", "most"),
    [
        (lambda rng: rng.poisson(0.4, 3000), np.inf),
        (lambda rng: rng.binomial(200, 0.997, 3000) / 2, 100),
        (lambda rng: rng.beta(30, 1, 3000), 1),
        (lambda rng: rng.lognormal(0, 1.2, 3000) * 500, np.inf),
    ],
    ids=["counts", "percent", "share", "sizes"],
)
def test_bands_hold_only_values_that_the_series_could_take(values, most):
    time_ms = START_MS + np.cumsum(np.random.default_rng(1).integers(MINUTE_MS, 200 * MINUTE_MS, 3000))
    result = score(series(values(np.random.default_rng(0)), time_ms=time_ms))
    lower, expected, upper = (result.column(name)[100:] for name in ("lower", "expected", "upper"))
    assert ((lower >= 0) & (lower <= expected) & (expected <= upper) & (upper <= most)).all()


@pytest.mark.parametrize("detector", ["cs-lstm", "curriculum", "tfcid"])
@pytest.mark.parametrize("row", [40, 90])
def test_a_young_series_alerts_on_a_jump_of_40_deviations(detector, row):
    values = 50 + noise(200)
    values[row : row + 10] += 40
    assert score(values, detector=detector).fired_rows == [row]


@pytest.mark.parametrize("second", [0, 3000])
@pytest.mark.parametrize("step_s", [60, 300])
def test_a_far_larger_fault_in_the_same_channel_is_a_second_alert(second, step_s):
    hour = 3600 // step_s
    values, start = 100 + 2 * noise(240 * hour), 200 * hour
    values[start : start + 14 * hour] += 40
    values[start + 6 * hour : start + 7 * hour] = second
    result = score(series(values, step_ms=1000 * step_s))
    assert [row * 60 // step_s for row in result.fired_rows] == [start, start + 6 * hour]
    assert not result.column("alerting")[start + 18 * hour :].any()


@pytest.mark.parametrize("huge", [2.0**32, 1e300])
def test_hours_of_huge_values_leave_the_usual_day_as_it_was(huge):
    values, start = daily(13 * DAY, 20)[::5] + 2 * noise(13 * DAY // 5), 9 * 288 + 120
    values[start : start + 36] = huge
    [alert] = ends(score(series(values, step_ms=5 * MINUTE_MS)), 3 * DAY)
    assert (row_of(alert.ended_at), alert.end_reason) == (5 * (start + 36), "recovered")


@pytest.mark.parametrize("day", [3, 5])
def test_an_outage_in_the_first_week_gets_three_days_too(day):
    values = np.ones(10 * 288)
    values[day * 288 + 100 :] = 0
    [alert] = ends(score(series(values, step_ms=5 * MINUTE_MS)), 0)
    assert row_of(alert.ended_at) - row_of(alert.started_at) == pytest.approx(3 * DAY, abs=30)
