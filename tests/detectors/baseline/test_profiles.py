import numpy as np
import pytest
from numba import njit

from detectors.baseline import channel, profiles
from detectors.baseline.profiles import DAY, DAY_MINUTES, HISTORY

clear, is_marked, read, write = map(njit, (profiles.clear, profiles.is_marked, profiles.read, profiles.write))


def filled(values):
    state = np.zeros(1, channel.STATE)[0]
    clear(state, 0.0)
    for minute, value in enumerate(values):
        write(state, DAY, minute, value, False)
    return state


def day(state):
    return np.array([read(state, DAY, minute) for minute in range(DAY_MINUTES)])


@pytest.mark.parametrize("size", [1e-30, 1e-9, 1, 7e11, 1e30])
def test_values_of_any_size_come_back_close_and_unseen_ones_stay_unseen(size):
    values = size * np.sort(np.random.default_rng(0).normal(size=1000))[::-1]
    found = day(filled(values))
    np.testing.assert_allclose(found[:1000], values, atol=3e-4 * np.abs(values).max(), rtol=0)
    assert np.isnan(found[1000:]).all()


def test_a_huge_job_leaves_the_quiet_hours_fine():
    values = np.random.default_rng(0).normal(size=DAY_MINUTES)
    values[100] = 1e5
    assert np.abs(day(filled(values)) - values)[101:].max() < 0.05


def test_a_huge_value_in_the_history_leaves_the_day_and_the_marks_as_they_were():
    state = filled(np.linspace(-1, 1, DAY_MINUTES))
    before = day(state)
    write(state, HISTORY, 3, 5.0, True)
    write(state, HISTORY, 4, -1e12, False)
    np.testing.assert_array_equal(day(state), before)
    assert [is_marked(state, HISTORY, slot) for slot in (3, 4)] == [True, False]
    assert read(state, HISTORY, 4) == pytest.approx(-1e12, rel=3e-4)
