import numpy as np
import pytest

from detectors.registry import settings_of, shipped_model
from detectors.runner import Runner
from stream.settings import Settings
from tests.trainer.drift import drifting, scrambled
from trainer.fit import fit
from trainer.judge import TooLittleHistory, Trial, alerts_worse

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
    return fit(trial.training, "cs-lstm", settings_of("cs-lstm", LIVE.manifest.settings), start=LIVE, steps=100)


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
    assert (verdict.won, verdict.reason) == (False, "it alerts no better, and does not fit clearly better")
    assert verdict.candidate == verdict.live


def test_scrambled_weights_are_turned_down(trial):
    verdict = trial.judge(scrambled(LIVE))
    assert not verdict.won
    assert verdict.candidate.misfit > verdict.live.misfit


def test_a_better_fit_does_not_excuse_worse_alerts(histories, better):
    def unsure(model, inputs):
        """The better model, which now and then has no idea how far off it is."""
        outputs = Runner()(model, inputs)
        if model is better:
            outputs["forecast"][::2, :, 1] *= 1e3
        return outputs

    verdict = Trial(Settings(), histories, LIVE, unsure, np.random.default_rng(0)).judge(better)
    assert verdict.candidate.misfit < verdict.live.misfit
    assert not verdict.won
    assert verdict.reason.startswith(("it catches fewer planted incidents", "it raises more alerts"))


def test_training_is_undone_only_if_it_made_alerts_worse(histories, better):
    assert alerts_worse(Settings(), histories, better, LIVE, 0) == ""
    assert "catches fewer" in alerts_worse(Settings(), histories, scrambled(LIVE), LIVE, 0)
    assert alerts_worse(Settings(), [drifting("short", 199, 200, 0)], scrambled(LIVE), LIVE, 0) == ""


def test_what_was_under_an_alert_is_neither_learned_nor_judged(histories):
    values = histories[0].values.copy()
    values[1000:1005] += 100
    values[1800:1805] = 1e300
    trial = trial_on([histories[0]._replace(values=values)])
    left_out = np.flatnonzero(np.isnan(trial.training[0].values))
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
