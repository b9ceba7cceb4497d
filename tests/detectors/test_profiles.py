import numpy as np
import pytest

from detectors.cs_lstm import plain, profiles
from detectors.cs_lstm.profiles import DAILY, DAY, WEEKLY


def filled(values):
    state = np.zeros(1, plain.STATE)[0]
    profiles.clear(state)
    for minute, value in enumerate(values):
        profiles.write(state, DAILY, minute, value)
    return state


def day(state):
    return np.array([profiles.read(state, DAILY, minute) for minute in range(DAY)])


@pytest.mark.parametrize("size", [1e-30, 1e-9, 1, 7e11, 1e30])
def test_values_of_any_size_come_back_close_and_unseen_ones_stay_unseen(size):
    values = size * np.sort(np.random.default_rng(0).normal(size=1000))[::-1]
    found = day(filled(values))
    np.testing.assert_allclose(found[:1000], values, atol=3e-4 * np.abs(values).max(), rtol=0)
    assert np.isnan(found[1000:]).all()


def test_a_huge_job_leaves_the_quiet_hours_fine():
    values = np.random.default_rng(0).normal(size=DAY)
    values[100] = 1e5
    assert np.abs(day(filled(values)) - values)[101:].max() < 0.05


def test_shifting_the_week_far_leaves_the_day_as_it_was():
    state = filled(np.linspace(-1, 1, DAY))
    before = day(state)
    profiles.write(state, WEEKLY, 3, 5.0)
    profiles.shift(state, WEEKLY, -1e12, 0.0)
    np.testing.assert_array_equal(day(state), before)
    assert profiles.read(state, WEEKLY, 3) == pytest.approx(-1e12, rel=2e-4)
