import numpy as np
import pytest

from tests.support.false_alerts import KINDS, measure
from tests.support.scoring import DAY, WEEK, noise, score


@pytest.mark.parametrize("kind", KINDS)
def test_false_alerts_keep_to_their_budget_and_incidents_are_caught(kind):
    budgets = (0.25, 1.0, 4.0)
    for budget, found in zip(budgets, measure(kind, series=10, weeks=2, budgets=budgets), strict=True):
        assert found.false_per_week <= 2 * budget
        assert found.caught_share >= 0.85


def test_a_larger_budget_is_more_sensitive():
    values = np.random.default_rng(0).standard_t(4, 3 * WEEK)
    counts = [len(score(values, false_alerts_per_week=budget).fired) for budget in (0.25, 4, 30)]
    assert counts[0] < counts[1] < counts[2]


def test_incidents_do_not_raise_the_threshold():
    clean = 50 + noise(2 * WEEK)
    # Downwards, where the incidents set no records to be measured against.
    clean[-100] -= 12
    troubled, starts = clean.copy(), np.arange(DAY, 12 * DAY, 2 * DAY - 310)
    for start, length, size in zip(starts, [1, 30, 5, 90, 2, 60, 10], [20, 15, 1e4, 40, 12, 300, 25], strict=True):
        troubled[start : start + length] += size
    result = score(troubled)
    assert result.fired_rows == [*starts, 2 * WEEK - 100]
    assert result.score[-100] == pytest.approx(score(clean).score[-100], rel=0.15)


def test_bursts_that_come_all_day_long_stop_alerting():
    rng = np.random.default_rng(0)
    values = 5 + noise(WEEK) + (rng.random(WEEK) < 0.005) * rng.uniform(100, 300, WEEK)
    values[9000] = 1e5
    assert [row for row in score(values).fired_rows if row > 2 * DAY] == [9000]
