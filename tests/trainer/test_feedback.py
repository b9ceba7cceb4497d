"""What people have said of alerts reaches `refresh`."""

import numpy as np
import pytest
from msgspec.structs import replace

from detectors.registry import shipped_model
from stream.control.actions import Action, Feedback, SetRules, Undo, encode_action
from stream.events import Alert
from stream.settings import Settings
from stream.store import ModelStore
from tests.support.deployment import Deployment
from tests.support.scoring import MINUTE_MS, START_MS, noise, runner, series
from trainer import refresh as trainer
from trainer.feedback import Stretch, as_told, mistakes


def stretch(row, is_real):
    return Stretch(START_MS + row * MINUTE_MS, START_MS + (row + 9) * MINUTE_MS, is_real)


def bumpy():
    rows = np.arange(1200)
    return series(100 + noise(1200) + 50 * ((rows >= 500) & (rows < 510)))


def test_the_rules_in_force_and_the_verdicts_that_stand_are_read(bootstrap, tmp_path):
    def feedback(verdict, row):
        start_ms, end_ms, _ = stretch(row, False)
        times = {"started_at": start_ms, "fired_at": start_ms, "ended_at": end_ms}
        alert = Alert(id=str(row), name="metric", labels={}, state="resolved", kind="anomaly", summary="", **times)
        return Feedback(alert.id, verdict, [alert])

    rules = Settings(rule=[{"group": "pumps"}]).rule_document()
    deeds = SetRules(rules), feedback("real", 1), feedback("fine", 2), feedback("real", 3), Undo("3")
    with Deployment(bootstrap, tmp_path) as deployment:
        actions = (Action(str(number), 0, "ana", "", deed) for number, deed in enumerate(deeds))
        deployment.send([b"junk", b"\x01", *map(encode_action, actions)], topic=deployment.topics.control, partition=0)
        settings, stretches = as_told(deployment.settings)
    assert "pumps" in settings.rules().groups()
    assert stretches == {bumpy().key: [stretch(1, True), stretch(2, False)]}


@pytest.mark.parametrize(
    ("row", "is_real", "count"), [(500, True, 0), (500, False, 1), (800, True, 1), (800, False, 0)]
)
def test_a_model_errs_by_missing_what_was_real_and_by_alerting_on_what_was_fine(row, is_real, count):
    stretches = {bumpy().key: [stretch(row, is_real)]}
    assert mistakes(Settings(), [bumpy()], stretches, shipped_model("cs-lstm"), runner()) == count


@pytest.mark.parametrize(("candidate_errs", "is_promoted"), [(1, False), (0, True)])
def test_a_real_fault_is_not_trained_on_and_a_model_that_errs_more_is_not_promoted(
    candidate_errs, is_promoted, tmp_path, monkeypatch
):
    trained, judge, errors = [], trainer.Trial.judge, iter([0, candidate_errs])

    def winning(trial, candidate):
        trained.extend(trial.training)
        return replace(judge(trial, candidate), won=True)

    monkeypatch.setattr(trainer, "as_told", lambda settings: (settings, {bumpy().key: [stretch(200, True)]}))
    monkeypatch.setattr(trainer, "recent_history", lambda *_, **__: [bumpy()])
    monkeypatch.setattr(trainer, "mistakes", lambda *_: next(errors))
    monkeypatch.setattr(trainer.Trial, "judge", winning)
    _, verdict = trainer.refresh(Settings(model_store=str(tmp_path)), "cs-lstm", seed=0, steps=2)
    assert np.isnan(trained[0].values[199:211, 0]).tolist() == [False, *[True] * 10, False]
    assert (verdict.won, bool(ModelStore(str(tmp_path)).live())) == (is_promoted, is_promoted)
