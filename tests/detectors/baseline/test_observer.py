import numpy as np
import pytest

from detectors.baseline.observer import observed
from tests.support.scoring import DAY, daily, noise, series


def usual_of(*channels):
    history = series({f"c{index}": values for index, values in enumerate(channels)})
    return np.concatenate([usual for _, usual in observed(history)]).reshape(history.values.shape)


def test_the_fit_is_as_good_as_a_regression_on_the_other_channels():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 8)) + 0.2 * rng.normal(size=(3000, 8))
    least_miss = values[:, 0] - values[:, 1:] @ np.linalg.lstsq(values[:, 1:], values[:, 0])[0]
    usual = usual_of(*values.T)[2000:, 0]
    assert np.std(values[2000:, 0] - usual["fit"]) == pytest.approx(least_miss.std(), rel=0.15)
    assert usual["fit_error"][-1] == pytest.approx(least_miss.std(), rel=0.2)


def test_no_guess_has_seen_its_own_value():
    load = daily(4 * DAY) + noise(4 * DAY)
    plain, other = (usual_of(values, load + noise(4 * DAY, 1))[-1, 0] for values in (load, np.append(load[:-1], 500)))
    for name in ("level", "today", "course", "fit"):
        assert plain[name] == other[name]


def test_the_usual_day_is_learned_and_a_fault_does_not_move_it():
    clean = daily(9 * DAY)
    values = clean + noise(9 * DAY)
    values[7 * DAY + 300 : 8 * DAY] = 0
    assert np.abs(usual_of(values)["course"][6 * DAY :, 0] - clean[6 * DAY :]).max() < 1


@pytest.mark.parametrize("row", [0, 20, 3000])
def test_a_glitch_leaves_the_scale_usable(row):
    values = 1e9 + noise(4000)
    values[row] = -1e300
    assert usual_of(values)["noise"][-1, 0] == pytest.approx(2 / np.sqrt(np.pi), rel=0.2)


def test_a_long_incident_does_not_become_the_scale():
    values = noise(6000)
    values[5000:5500] *= 1000
    assert usual_of(values)["noise"][-1, 0] < 2


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e6), (1e-9, 0)])
def test_a_channel_starts_afresh_when_its_scale_is_hopeless(factor, offset):
    usual = usual_of(np.append(noise(500), offset + factor * noise(2000, 1)))[-1, 0]
    assert usual["level_error"] == pytest.approx(0.8 * factor, rel=0.3)


def test_noise_follows_the_time_of_day():
    found = usual_of(500 + noise(8 * DAY) * (daily(8 * DAY, 180) / 20))["noise"][7 * DAY :, 0]
    assert found[720] > 4 * found[0]
