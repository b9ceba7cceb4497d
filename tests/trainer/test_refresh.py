import signal
import subprocess
from collections import defaultdict
from itertools import groupby

import numpy as np
import pytest

from detectors.base import History
from detectors.errors import TocsinError
from detectors.registry import DETECTORS, settings_of
from stream.samples import parse_key, series_key
from stream.settings import Settings
from stream.store import ModelStore, shipped_name
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.trainer.drift import MINUTE_MS, START_MS, drifting, scrambled
from trainer import refresh as trainer

SHIPPED = "cs-lstm@shipped"


def test_two_instances_follow_a_promotion_and_a_rollback(bootstrap, tmp_path, monkeypatch):
    histories = [drifting(f"loop{number}", 4000, 200, number) for number in range(8)]
    sent = 0

    def send(rows):
        nonlocal sent
        samples = [
            (h.key, {"name": parse_key(h.key).name, "timestamp": int(h.time_ms[row]), "value": h.values[row, 0]})
            for row in range(sent, sent + rows)
            for h in histories
        ]
        deployment.send([sample for _, sample in samples], [key for key, _ in samples])
        sent += rows
        return deployment.events("scores", at_least=sent * len(histories))

    def all_use(model):
        return {score["model"] for score in send(5)[-5 * len(histories) :]} == {model}

    def owns_a_partition(instance):
        lags = [line for line in instance.get("/metrics")[1].splitlines() if line.startswith("tocsin_lag_records")]
        return any(deployment.topics.samples in line for line in lags)

    with Deployment(bootstrap, tmp_path, 'model_poll = "200ms"') as deployment:
        instances = [deployment.start(), deployment.start()]
        for instance in instances:
            instance.wait_until_ready()
        wait_for(lambda: all(map(owns_a_partition, instances)), "the work to be shared")
        send(2000)

        with monkeypatch.context() as patch:
            patch.setattr(trainer, "fit", lambda *_, start, **__: scrambled(start))
            name, verdict = trainer.refresh(deployment.settings, "cs-lstm", seed=0)
        assert (name, verdict.won) == ("cs-lstm@v1", False)
        assert ModelStore(deployment.settings.model_store).live() == {}

        report = deployment.tocsin("refresh", "--seed", 0, "--steps", 100)
        assert report.startswith("cs-lstm@v2 is live"), report
        assert report.partition("\n")[2] in deployment.tocsin("models", "show")
        wait_for(lambda: all_use("cs-lstm@v2"), "the promoted model")
        send(200)
        deployment.tocsin("models", "rollback")
        wait_for(lambda: all_use(SHIPPED), "the shipped model")
        send(200)
        assert all(instance.metric("tocsin_samples_scored_total") > 0 for instance in instances)
        assert [instance.stop() for instance in instances] == [0, 0]
        scores, alerts = deployment.events("scores"), deployment.events("alerts", kind="anomaly")

    by_series, errors = defaultdict(list), defaultdict(list)
    for score in scores:
        by_series[series_key(score["name"], {})].append(score)
    for history in histories:
        own = by_series[history.key]
        assert [score["timestamp"] for score in own] == history.time_ms[:sent].tolist()
        assert [model for model, _ in groupby(score["model"] for score in own)] == [SHIPPED, "cs-lstm@v2", SHIPPED]
        for score in own[2000:]:
            assert not score["warming_up"]
            errors[score["model"]].append(
                abs(score["channels"]["value"]["value"] - score["channels"]["value"]["expected"])
            )
    assert np.mean(errors["cs-lstm@v2"]) < 0.95 * np.mean(errors[SHIPPED])
    # Where the switches fall depends on the clock, so one false alert is possible; a burst would have one per series.
    assert len({alert["id"] for alert in alerts if alert["started_at"] >= histories[0].time_ms[2000]}) <= 1


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Without Kafka: the history is that of one machine, whose channels move together."""
    rng = np.random.default_rng(0)
    values = drifting("", 900, 100, 0).values * [1, -2, 3] + 0.1 * rng.normal(size=(900, 3))
    history = History(series_key("machine", {}), ["c", "a", "b"], START_MS + np.arange(900) * MINUTE_MS, values)
    monkeypatch.setattr(trainer, "recent_history", lambda *_, **__: [history])
    monkeypatch.setattr(trainer, "as_told", lambda settings: (settings, {}))
    return Settings(model_store=str(tmp_path), keep_models=2)


@pytest.mark.parametrize("detector", DETECTORS)
def test_every_detector_is_refreshed_from_the_shipped_model_and_then_from_its_own(settings, detector):
    settings, store = settings.model_copy(update={"detector": detector}), ModelStore(settings.model_store)
    name, first = trainer.refresh(settings, detector, seed=0, steps=10)
    assert first.against == shipped_name(detector)
    assert store.load(name).manifest.detector == detector
    assert (store.live().get(detector) == name) == first.won
    assert 0 < first.live.misfit < 2
    assert first.live.recall > 0.5

    store.promote(detector, name)
    _, second = trainer.refresh(settings, detector, seed=0, steps=10)
    assert second.against == name
    assert second.live.misfit == pytest.approx(first.candidate.misfit, rel=0.2)


def test_a_group_rolled_back_to_another_detectors_shipped_model_is_trained_from_its_own(tmp_path, monkeypatch):
    store = ModelStore(str(tmp_path))
    store.promote("tfcid", shipped_name("curriculum"))
    monkeypatch.setattr(trainer, "fit", lambda _, detector, settings, *, start, **__: (detector, settings, start))
    live = trainer._serving(store, "tfcid", "tfcid")
    assert live.name == "curriculum@shipped"
    assert trainer._fine_tune(live, "tfcid", [], 0, 1, "cpu") == (
        "tfcid",
        settings_of("tfcid", {}),
        store.load("tfcid@shipped"),
    )


def test_a_winner_is_not_promoted_over_a_change_made_while_it_trained(settings, monkeypatch):
    store = ModelStore(settings.model_store)
    good = store.load(SHIPPED)
    store.promote("cs-lstm", store.add("cs-lstm", good))

    def fit_during_a_rollback(*_, **__):
        store.rollback("cs-lstm")
        return good

    monkeypatch.setattr(trainer, "fit", fit_during_a_rollback)
    monkeypatch.setattr("trainer.judge._merits", lambda *_: ["it is better"])
    name, verdict = trainer.refresh(settings, "cs-lstm", seed=0)
    assert "changed meanwhile" in store.verdict(name).reason
    assert (verdict.won, store.live()) == (False, {"cs-lstm": SHIPPED})


def test_a_corrupt_live_model_is_passed_over_and_old_candidates_are_pruned(settings, tmp_path):
    store = ModelStore(settings.model_store)
    for _ in range(3):
        store.add("cs-lstm", store.load(SHIPPED))
    store.promote("cs-lstm", "cs-lstm@v1")
    (tmp_path / "versions" / "cs-lstm@v1" / "weights.safetensors").write_bytes(b"")
    assert trainer.refresh(settings, "cs-lstm", seed=0, steps=1)[1].against == SHIPPED
    assert store.versions() == {"cs-lstm": ["cs-lstm@v4", "cs-lstm@v3", "cs-lstm@v1"]}


def test_the_schedule_outlives_failed_rounds_and_retries_them_sooner(monkeypatch):
    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

        def sleep(self, seconds):
            self.now_s += seconds
            if self.now_s > 5000:
                raise KeyboardInterrupt

    clock, rounds, failures = Clock(), defaultdict(list), [MemoryError(), TocsinError("the broker is down")]

    def round_of(group):
        rounds[group].append(clock.now_s)
        if group == "a" and failures:
            raise failures.pop()

    monkeypatch.setattr(trainer, "time", clock)
    with pytest.raises(KeyboardInterrupt):
        trainer.on_schedule(round_of, lambda: ["a", "b"], 3600)
    assert rounds == {"a": [0, 600, 1200, 4800], "b": [0, 3600]}


def test_a_scheduled_trainer_waits_for_history_and_stops_cleanly(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path) as deployment, (tmp_path / "log").open("w") as log:
        process = deployment.spawn("refresh", "--every", "1s", stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_for(lambda: (tmp_path / "log").read_text().count("too little history") >= 2, "two rounds")
            process.send_signal(signal.SIGTERM)
            assert process.wait(LIMIT_S) == 0
        finally:
            process.kill()
