import numpy as np
import pytest

from detectors.model import Calibration
from detectors.registry import settings_of, shipped_model
from detectors.runner import Runner
from stream.settings import Settings
from tests.trainer.drift import drifting, scrambled
from trainer.fit import fit
from trainer.judge import TooLittleHistory, Trial

LIVE = shipped_model("cs-lstm")


def trial_on(histories):
    return Trial(Settings(), histories, LIVE, Runner(), np.random.default_rng(0))


@pytest.fixture(scope="module")
def histories():
    return [drifting(f"loop{number}", 2000, 200, number) for number in range(6)]


@pytest.fixture(scope="module")
def trial(histories):
    return trial_on(histories)


@pytest.fixture(scope="module")
def better(trial):
    return fit(trial.lessons, "cs-lstm", settings_of("cs-lstm", LIVE.manifest.settings), start=LIVE, steps=100)


def test_a_model_that_learned_the_drift_wins_on_history_it_never_saw(trial, better):
    verdict = trial.judge(better)
    assert verdict.won, verdict
    assert verdict.candidate.misfit < 0.95 * verdict.live.misfit
    assert better.manifest.trained_on.last_ms < verdict.judged_on.first_ms
    assert (verdict.against, verdict.judged_on.samples) == ("cs-lstm@shipped", 3000)
    assert verdict.planted >= 100
    assert verdict.allowed_alerts == pytest.approx(0.25 * 3000 / 10_080)


def test_an_equal_model_does_not_win(trial):
    verdict = trial.judge(LIVE.with_manifest())
    assert (verdict.won, verdict.reason) == (False, "it does not fit clearly better")
    assert verdict.candidate == verdict.live


def test_scrambled_weights_are_turned_down(trial):
    verdict = trial.judge(scrambled(LIVE))
    assert not verdict.won
    assert "it fits worse" in verdict.reason


@pytest.mark.parametrize(
    ("calibration", "fault"),
    [(Calibration(30, 5), "it catches fewer planted incidents"), (Calibration(0.01, 0.01), "alerts on new series")],
)
def test_a_better_fit_does_not_excuse_a_wrong_calibration(trial, better, calibration, fault):
    verdict = trial.judge(better.with_manifest(calibration=calibration))
    assert not verdict.won
    assert fault in verdict.reason
    assert "fit" not in verdict.reason


def test_what_was_under_an_alert_is_neither_learned_nor_judged(histories):
    values = histories[0].values.copy()
    values[1000:1005] += 100
    values[1800:1805] = 1e300
    trial = trial_on([histories[0]._replace(values=values)])
    left_out = np.flatnonzero(np.isnan(trial.lessons[0].values))
    assert set(range(1000, 1005)) <= set(left_out)
    assert len(left_out) < 150
    verdict = trial.judge(LIVE)
    assert verdict.live.alerts >= 1
    assert verdict.live.misfit < 1


@pytest.mark.parametrize(
    ("rows", "factor", "cause"), [(199, 1, "no series has 200"), (400, 1, "judging needs 200"), (2000, 0, "are 0")]
)
def test_too_little_history_is_named(rows, factor, cause):
    history = drifting("loop", rows, 200, 0)
    with pytest.raises(TooLittleHistory, match=cause):
        trial_on([history._replace(values=history.values * factor)])
