import numpy as np
import pytest

from detectors.diffusion.norms import MISFITS_BORNE, NORM, RIDGE, fit_norms, follow
from tests.support.scoring import DAY, MINUTE_MS, daily, noise


def watch(*channels, norms=None):
    values = np.column_stack(channels).astype(float)
    norms = np.zeros(len(channels), NORM) if norms is None else norms
    return norms, follow(norms, values, MINUTE_MS * np.arange(len(values)))[0]


def test_related_channels_end_on_opposite_sides():
    one, other = noise(500, 1), noise(500, 2)
    norms, _ = watch(one, other, one + 0.1 * noise(500, 3), 0.1 * noise(500, 4) - other)
    assert list(norms["side"][:2]) == list(1 - norms["side"][2:])


@pytest.mark.parametrize("missing", [[], [1, 4]])
def test_the_peer_guess_is_ridge_regression_on_the_other_side(missing):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 8)) + 0.2 * rng.normal(size=(600, 8))
    norms = fit_norms(values, MINUTE_MS * np.arange(600))
    values[0, missing] = np.nan
    [view] = watch(*values[:1].T, norms=norms)[1]
    related, deviation = norms["related"][:, :8], view["value"] - view["season"]
    for side in (0, 1):
        given, hidden = (~np.isnan(deviation) & ((norms["side"] == side) == same) for same in (False, True))
        weights = np.linalg.solve(related[given][:, given] + RIDGE * np.eye(given.sum()), deviation[given])
        np.testing.assert_allclose((view["peer"] - view["season"])[hidden], related[hidden][:, given] @ weights, 1e-4)


def test_no_guess_has_seen_its_own_value():
    load = daily(4 * DAY) + noise(4 * DAY)
    spiked = np.append(load[:-1], 500)
    plain, other = (watch(values, load + noise(4 * DAY, 1))[1][-1, 0] for values in (load, spiked))
    assert (plain["season"], plain["peer"]) == (other["season"], other["peer"])


def test_the_daily_profile_is_used_only_where_it_foretells():
    _, views = watch(daily(5 * DAY) + noise(5 * DAY), noise(5 * DAY, 1))
    assert np.std((views["value"] - views["season"])[-DAY:, 0]) < 0.15
    assert np.std(views["season"][-DAY:, 1]) < 0.05


@pytest.mark.parametrize("row", [0, 20, 3000])
def test_a_glitch_leaves_the_scale_usable(row):
    values = 1e9 + noise(4000)
    values[row] = -1e300
    assert watch(values)[0]["scale"][0] == pytest.approx(1, abs=0.15)


def test_a_long_incident_does_not_become_the_scale():
    values = noise(6000)
    values[5000:5500] += 1000
    assert watch(values)[0]["scale"][0] < 2


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e6), (1e-9, 0)])
def test_a_channel_starts_afresh_when_its_scale_is_hopeless(factor, offset):
    norms, _ = watch(np.append(noise(500), offset + factor * noise(MISFITS_BORNE + 300, 1)))
    assert norms["scale"][0] == pytest.approx(factor, rel=0.2)


def test_a_lasting_shift_is_absorbed_and_let_go_when_it_ends():
    norms = fit_norms(noise(2000)[:, None], MINUTE_MS * np.arange(2000))
    _, views = watch(np.append(4 + noise(9000, 1), noise(300, 2)), norms=norms)
    error = (views["value"] - views["season"])[:, 0]
    assert error[:100].mean() > 2
    assert abs(error[8800:9000].mean()) < 0.3
    assert abs(error[-150:].mean()) < 0.3
