"""What users of other detectors complain of, under default settings."""

import numpy as np
import pytest

from tests.support.scoring import DAY, MINUTE_MS, START_MS, WEEK, daily, noise, score, series

SEEDS = [0, 1, 2]
pytestmark = pytest.mark.parametrize("seed", SEEDS)
# A rare false alert is within the default budget, so scenarios of many days count alerts by where they start.


def near(rows, row, reach=10):
    return [fired for fired in rows if row <= fired <= row + reach]


def test_jitter_is_harmless(seed):
    values = daily(3 * DAY) + noise(3 * DAY, seed)
    values[4000] += 15
    jitter_ms = np.random.default_rng(seed).integers(-5000, 5000, len(values))
    clean, jittered = score(values), score(series(values, time_ms=series(values).time_ms + jitter_ms))
    assert [round((alert.started_at - START_MS) / MINUTE_MS) for alert in jittered.fired] == clean.fired_rows == [4000]
    assert np.abs(clean.score - jittered.score).mean() < 0.02


@pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf])
def test_missing_values_raise_no_alert_and_harm_no_later_score(seed, missing):
    values = daily(2000) + noise(2000, seed)
    values[1800] += 15
    holed = values.copy()
    holed[[300, 301, 777]] = holed[1000:1040] = missing
    clean, result = score(values), score(holed)
    assert result.fired_rows == [1800]
    assert (result.score[1000:1040] == 0).all()
    assert result.score[1800] == pytest.approx(clean.score[1800], rel=0.2)


def test_channels_may_appear_vanish_and_change_order(seed):
    a, b, c = (level + noise(1500, 3 * seed + index) for index, level in enumerate([10, 500, -40]))
    c[1400] += 20
    time_ms = series(a).time_ms
    result = score(
        series({"a": a[:500], "b": b[:500]}, time_ms=time_ms[:500]),
        series({"c": c[500:1000], "b": b[500:1000], "a": a[500:1000]}, time_ms=time_ms[500:1000]),
        series({"b": b[1000:], "c": c[1000:]}, time_ms=time_ms[1000:]),
    )
    assert len(result.score) == 1500
    assert result.fired_rows == [1400]
    assert result.fired[0].channels[0].channel == "c"


@pytest.mark.parametrize("gap", [7, 95, 700, DAY + 333])
@pytest.mark.parametrize("period", [DAY, 50])
def test_a_gap_keeps_the_phase_and_ends_quietly(seed, gap, period):
    rows = np.arange(6 * DAY)
    values = 100 + 30 * np.sin(2 * np.pi * rows / period) + noise(len(rows), seed)
    start = 3 * DAY + 100
    values[start + gap + 200] += 15
    kept = (rows < start) | ((rows >= start + gap) & (rows < start + gap + 400))
    result = score(series(values[kept], time_ms=series(values).time_ms[kept]))
    assert near(result.fired_rows, start, gap + 400) == [start + gap + 200]


@pytest.mark.parametrize(
    "steps_ms",
    [
        lambda rng: rng.exponential(MINUTE_MS, 1500) + 1,
        lambda rng: rng.uniform(1, 48, 1500) * 60 * MINUTE_MS,
        lambda rng: np.repeat([MINUTE_MS, 10_000, 5 * MINUTE_MS], 500),
    ],
    ids=["irregular", "sparse", "interval changes"],
)
def test_uneven_series_are_scored(seed, steps_ms):
    time_ms = START_MS + np.cumsum(steps_ms(np.random.default_rng(seed))).astype(int)
    values = 50 + noise(1500, seed)
    values[[700, 1300]] += 20
    result = score(series(values, time_ms=time_ms))
    assert {alert.started_at for alert in result.fired} >= set(time_ms[[700, 1300]])
    assert len(result.fired) <= 2 + 0.5 * np.ptp(time_ms) / MINUTE_MS / WEEK


@pytest.mark.parametrize("level", [0.5, 1.0, 42.0, 1000.0, 1234.5, 7e9])
def test_after_a_flat_stretch_the_fourth_digit_is_quiet_and_tenfold_alerts(seed, level):
    values = np.full(3000, level)
    values[1000 + 100 * seed :] += 10 ** (np.floor(np.log10(level)) - 3) * (1 + 2 * seed)
    values[2500] *= 10
    assert score(values).fired_rows == [2500]


@pytest.mark.parametrize("share", [0.0005, 0.01, 0.1])
def test_an_error_count_that_is_sometimes_one_is_quiet(seed, share):
    values = (np.random.default_rng(seed).random(WEEK) < share).astype(float)
    values[9000] = 25
    assert score(values).fired_rows == [9000]


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-9), (1e-9, 1e-11), (-5e6, 100), (1e25, 1e22)])
def test_a_spike_is_caught_on_any_offset_and_scale(seed, offset, scale):
    values = noise(1000, seed)
    values[800] += 12
    result = score(offset + scale * values)
    assert result.fired_rows == [800]
    # Rounding can tip the choice between two equally good matches.
    unmoved = score(values).score
    assert np.quantile(np.abs(result.score - unmoved), 0.98) < 0.02
    assert result.score[800] == pytest.approx(unmoved[800], rel=0.1)


@pytest.mark.parametrize("row", [0, 10, 30, 500])
def test_a_huge_value_stays_finite_and_does_not_blind(seed, row):
    values = 50 + noise(3 * DAY, seed)
    values[row] = 1e300
    values[[700, DAY + 500, 2 * DAY + 900]] += 15
    result = score(values)
    assert result.fired_rows == [row] * (row >= 30) + [700, DAY + 500, 2 * DAY + 900]
    assert np.isfinite(result.score).all()
    assert np.isfinite(result.column("upper")[100:]).all()


@pytest.mark.parametrize("shift", [12, -30, 1e4, 1e12])
@pytest.mark.parametrize("height", [0, 40])
def test_a_lasting_shift_is_one_alert_that_ends_as_the_new_normal(seed, shift, height):
    values = daily(7 * DAY, height) + noise(7 * DAY, seed)
    start = 3 * DAY + 500
    values[start:] += shift
    values[[start + 400, start + 2 * DAY]] += 20 * np.sign(shift), 20
    result = score(values)
    assert near(result.fired_rows, start, 3 * DAY) == [start, start + 400, start + 2 * DAY]
    ended = next(
        alert for alert in result.alerts if alert.ended_at and alert.started_at == START_MS + start * MINUTE_MS
    )
    assert ended.end_reason == "new_normal"
    assert DAY <= (ended.ended_at - ended.started_at) / MINUTE_MS <= DAY + 30


@pytest.mark.parametrize("apart", [1, 2, 10, 40])
def test_two_spikes_in_a_row_both_score_high(seed, apart):
    values = 50 + noise(1000, seed)
    values[[800, 800 + apart]] += 15
    result = score(values)
    assert result.score[800 + apart] > max(1.2, 0.8 * result.score[800])
    assert result.column("upper")[800 + apart] < 60


@pytest.mark.parametrize("minutes", [120, 360])
def test_a_slow_climb_away_from_the_day_is_caught(seed, minutes):
    values = daily(6 * DAY) + noise(6 * DAY, seed)
    start = 5 * DAY + 100
    values[start:] += 20 * np.minimum(np.arange(len(values) - start) / minutes, 1)
    assert near(score(values).fired_rows, start, minutes // 2)


@pytest.mark.parametrize("per_day", [2, 30, 2000])
@pytest.mark.parametrize("height", [0, 40])
def test_steady_growth_is_quiet(seed, per_day, height):
    values = daily(WEEK, height) + noise(WEEK, seed) + per_day * np.arange(WEEK) / DAY
    values[9000] += 40
    assert score(values).fired_rows == [9000]


def test_a_noisy_sensor_that_freezes_alerts(seed):
    values = np.round(20 + noise(2000, seed), 2)
    values[1500:] = 20.07
    result = score(values)
    assert len(result.fired) == 1
    assert near(result.fired_rows, 1500, 20)
    assert result.fired[0].summary == "metric is stuck at 20.07"


@pytest.mark.parametrize("width", [10, 60])
def test_a_daily_peak_that_fails_to_come_alerts(seed, width):
    rows = np.arange(8 * DAY)
    peak = 30 * np.exp(-0.5 * ((rows % DAY - 720) / width) ** 2)
    result = score(100 + noise(len(rows), seed) + peak * (rows < 7 * DAY))
    assert len(near(result.fired_rows, 7 * DAY + 720 - 3 * width, 4 * width)) == 1


def nightly_job(rows, size, seed):
    rng, values = np.random.default_rng(seed), np.zeros(rows)
    for night in range(0, rows, DAY):
        start = night + 120 + rng.integers(3)
        values[start : start + 15 + rng.integers(3)] = size * rng.uniform(0.9, 1.1)
    return values


@pytest.mark.parametrize("size", [15, 500])
def test_a_nightly_job_stops_alerting(seed, size):
    values = daily(14 * DAY) + noise(14 * DAY, seed) + nightly_job(14 * DAY, size, seed)
    values[13 * DAY + 700 :][:15] += size
    rows = score(values).fired_rows
    assert not [row for row in rows if row > 4 * DAY and 100 < row % DAY < 200]
    assert 13 * DAY + 700 in rows


def test_quiet_weekends_stop_alerting(seed):
    rows = np.arange(5 * WEEK)
    values = 20 + (daily(len(rows), 100) - 50) * np.where(rows % WEEK >= 5 * DAY, 0.2, 1) + noise(len(rows), seed)
    outage = 4 * WEEK + 2 * DAY + 700
    values[outage : outage + 30] -= 30
    late = [row for row in score(values).fired_rows if row > 3 * WEEK]
    assert outage in late
    assert len(late) <= 2


@pytest.mark.parametrize("minutes", [60, -60])
@pytest.mark.parametrize("shape", ["wave", "office hours", "job"])
def test_a_clock_change_is_at_most_one_alert(seed, minutes, shape):
    rows = np.arange(14 * DAY)
    change = 10 * DAY + 30
    local = (rows + minutes * (rows >= change)) % DAY
    pattern = {
        "wave": daily(DAY, 100)[local],
        "office hours": 50 + 40 * ((local > 480) & (local < 1020)),
        "job": 50 + 40 * ((local > 200) & (local < 215)),
    }[shape]
    assert len(near(score(pattern + noise(len(rows), seed)).fired_rows, change, 3 * DAY)) <= 1


@pytest.mark.parametrize("step_s", [10, 300])
@pytest.mark.parametrize("change", ["clock", "climb", "shift"])
def test_changes_are_judged_alike_at_other_intervals(seed, step_s, change):
    days = np.arange(9 * 86_400 // step_s) * step_s / 86_400
    local = days - (change == "clock") * (days > 7.1) / 24
    values = 100 - 30 * np.cos(2 * np.pi * local) + noise(len(days), seed)
    values += {"clock": 0, "climb": 20 * np.clip((days - 7.1) * 4, 0, 1), "shift": 15 * (days > 7.1)}[change]
    rows = near(score(series(values, step_ms=step_s * 1000)).fired_rows, int(7.1 * DAY), DAY)
    # Until the wave turns, a climb on its rising side is the very values that a clock change gives. The alert may then
    # end, and a second says that the series has left the shifted day too.
    assert len(rows) in {"clock": (0, 1), "climb": (1, 2), "shift": (1,)}[change]


def test_an_error_rate_that_is_mostly_zero_is_quiet(seed):
    rng = np.random.default_rng(seed)
    values = (rng.random(2 * WEEK) < 0.001) * rng.uniform(0.2, 1, 2 * WEEK)
    values[19_000] = 30
    assert [row for row in score(values).fired_rows if row > WEEK] == [19_000]


def test_a_bursty_channel_does_not_hide_a_quiet_one(seed):
    rng = np.random.default_rng(seed)
    writes, load = noise(WEEK, seed + 10) + (rng.random(WEEK) < 0.01) * rng.uniform(1e3, 3e3, WEEK), noise(WEEK, seed)
    load[9500] += 40
    result = score(series({"writes": writes, "load": load}))
    assert result.fired[result.fired_rows.index(9500)].channels[0].channel == "load"


def test_channels_that_move_together_are_quiet_until_all_of_them_jump(seed):
    common = daily(WEEK) + noise(WEEK, seed)
    common[9000] += 12
    channels = {str(index): common + 0.3 * noise(WEEK, 100 + index) for index in range(16)}
    result = score(series(channels))
    assert result.fired_rows == [9000]
    assert result.fired[0].summary.endswith("; 15 other channels are far off too")


def test_a_record_outscores_a_burst_of_the_same_size_that_has_come_before(seed):
    first = 50 + noise(3000, seed)
    first[2900] += 14
    again = first.copy()
    again[[2000, 2400]] += 14
    assert score(first).score[2900] > 1.1 * score(again).score[2900] > 1.1


def test_the_score_returns_to_rest_after_an_incident(seed):
    values = 50 + noise(3000, seed)
    values[2000] += 1e6
    found = score(values).score
    assert found[2000] > 1 > found[2001:].max()
    assert np.median(found[2010:2100]) < 2 * np.median(found[1000:2000])


def test_a_nightly_job_stays_quiet_through_a_weekend_whose_mornings_look_late(seed):
    rows = np.arange(2 * WEEK)
    hours = rows % DAY / 60
    day = 800 * np.exp(-(((hours - 14) / 4.5) ** 2)) * np.where(rows % WEEK >= 5 * DAY, 0.5, 1)
    values = np.random.default_rng(seed).poisson(200 + day + 400 * ((hours >= 2) & (hours < 2.33)))
    assert not [row for row in score(values).fired_rows if row > 2 * DAY and 50 < row % DAY < 210]


def test_a_series_of_many_bursts_alerts_on_one_of_thrice_the_largest(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(1.5, 0.4, WEEK)
    for start in rng.integers(WEEK, size=140):
        values[start : start + rng.integers(1, 6)] += rng.lognormal(4, 0.4)
    values[9000:9003] = 3 * values.max()
    assert near(score(values).fired_rows, 9000)
