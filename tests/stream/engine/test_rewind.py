import numpy as np
import pytest

from tests.support.log import Log
from tests.support.scoring import START_MS, noise

DAY_MS = 86_400_000


def device(wrong, *, irregular=False, offset_ms=0, samples=400):
    """Sends every 10 s or so, with a fault near the end. The samples in `wrong` are dated three days ahead."""
    log, values, rng = Log(), 50 + noise(samples), np.random.default_rng(1)
    values[-20:] += 40
    for index, value in enumerate(values):
        log.send([("device", log.now_ms + offset_ms + 3 * DAY_MS * (index in wrong), "value", value)])
        log.wait(3)
        log.wait(rng.exponential(7) if irregular else 7)
    return log


@pytest.mark.parametrize("offset_ms", [0, -2 * DAY_MS], ids=["on time", "always behind"])
@pytest.mark.parametrize("irregular", [False, True], ids=["regular", "irregular"])
@pytest.mark.parametrize("wrong", [range(1), range(1, 3), range(100, 102), range(100, 103), range(100, 160)], ids=str)
def test_a_series_recovers_from_a_clock_that_ran_ahead(wrong, irregular, offset_ms):
    result = device(wrong, irregular=irregular, offset_ms=offset_ms).read()
    assert len(result.rejections) <= 12
    assert len(result.rejections) + len(result.score) == 400
    assert (np.diff(result.column("time_ms")) <= 0).sum() <= 1
    [alert] = result.fired
    assert alert.started_at == result.column("time_ms")[-20]


def test_a_few_samples_from_the_future_cost_no_others():
    result = device(range(100, 103)).read()
    assert [rejection.cause for rejection in result.rejections] == ["future"] * 3


@pytest.mark.parametrize("pace", [1, 100], ids=["as slowly as it happened", "in a hurry"])
def test_history_and_repeats_never_rewind_a_series_that_has_stopped(pace):
    log = device(())
    for index in range(300):
        log.send([("device", START_MS + 10_000 * index, "value", 1.0)])
        log.wait(10 / pace)
    assert len(log.read().score) == 400


def test_a_second_sender_whose_clock_is_behind_does_not_rewind_a_series_that_goes_on():
    log = Log()
    for _ in range(50):
        for ahead_ms in (DAY_MS, 0):
            log.send([("device", log.now_ms + ahead_ms, "value", 1.0)])
            log.wait(5)
    assert (np.diff(log.read().column("time_ms")) > 0).all()


def test_a_series_whose_samples_are_all_late_raises_no_data():
    log = Log()
    for index in range(130):
        log.send([("device", log.now_ms - DAY_MS * (index >= 100), "value", 1.0), ("other", log.now_ms, "value", 1.0)])
        log.wait(10)
    assert [(alert.name, alert.kind) for alert in log.read().alerts] == [("device", "no_data")]


def test_a_wrong_clock_gives_a_counter_no_wrong_rate():
    log = Log()
    for index in range(100):
        log.send([("sent", log.now_ms + DAY_MS * (30 <= index < 60), "value", 50.0 * index)], counter=True)
        log.wait(10)
    rates = log.read().column("value")
    assert set(rates[~np.isnan(rates)]) == {5}
