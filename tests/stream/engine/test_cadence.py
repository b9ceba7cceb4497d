import numpy as np
import pytest

from tests.support.log import Log
from tests.support.scoring import START_MS

STEP_MS = 15_000


def scraped(apart_ms, rates, counter=True):
    """Two replicas, whose stamps are a little off the moments at which they read the value."""
    log, rng, total = Log(), np.random.default_rng(0), 0.0
    for rate in rates:
        for wait_ms in (apart_ms, STEP_MS - apart_ms):
            value = total + rate * rng.normal(0, 0.02) if counter else rate + rng.normal()
            log.send([("requests", log.now_ms, "value", round(value))], counter=counter)
            log.wait(wait_ms / 1000)
            total += rng.poisson(rate * wait_ms / 1000)
    return log


@pytest.mark.parametrize("counter", [True, False], ids=["counter", "gauge"])
@pytest.mark.parametrize("apart_ms", [30, 300, 2000, 5000])
def test_a_series_that_two_replicas_scrape_shows_a_doubling_and_a_silence(apart_ms, counter):
    log = scraped(apart_ms, [100] * 300 + [200] * 10, counter)
    for _ in range(10):
        log.send([("other", log.now_ms, "value", 1.0)])
        log.wait(15)
    result = log.read()
    assert [alert.kind for alert in result.fired] == ["anomaly", "no_data"]
    assert 0 <= result.fired[0].started_at - (START_MS + 300 * STEP_MS) <= STEP_MS
    assert result.rejections == []


def test_replicas_may_arrive_in_either_order():
    log, rng = Log(), np.random.default_rng(0)
    for _ in range(100):
        for stamp_ms in rng.permutation([0, 30]):
            log.send([("requests", log.now_ms + stamp_ms, "value", 1.0)])
        log.wait(15)
    assert len(log.read().score) == 200


def test_every_reading_of_an_irregular_meter_has_its_rate():
    log, rng = Log(), np.random.default_rng(0)
    for _ in range(200):
        log.send([("meter", log.now_ms, "value", (log.now_ms - START_MS) / 1000)], counter=True)
        log.wait(3 + rng.exponential(60))
    np.testing.assert_allclose(log.read().column("value")[10:], 1)
