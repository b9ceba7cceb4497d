"""Both detectors in `tocsin run` on real Kafka."""

import json

from detectors.registry import settings_of
from stream.encode import Encoder
from stream.replay import replay, samples_of
from stream.store import ModelStore
from tests.support.deployment import Deployment
from tests.support.oracle import alert_of, assert_same, sample_of
from tests.support.scoring import noise, runner, series
from trainer.fit import fit

ROWS = 301
CONFIG = """
partitions = 2
reorder_wait = "0.5s"
detector = "curriculum"

[[rule]]
name = "own"
detector = "tfcid"
"""


def pump(name):
    return series({"flow": noise(ROWS) + 0.2 * noise(ROWS, 1), "rpm": noise(ROWS)}, name)


def test_live_scores_are_those_of_replay_down_to_the_last_sample_before_silence(bootstrap, tmp_path):
    sampled = {"sampler": "ddpm", "steps": 2, "start": "noise"}
    settings = settings_of("tfcid", settings_of("tfcid", {}).TINY | sampled)
    with Deployment(bootstrap, tmp_path, CONFIG) as deployment:
        store = ModelStore(deployment.settings.model_store)
        version = store.add("tfcid", fit([pump("own")], "tfcid", settings, start=None))
        store.promote("tfcid", version)
        deployment.start().wait_until_ready()

        scores, alerts, encoder = [], [], Encoder()
        for name, model in (("plain", None), ("own", store.load(version))):
            history = pump(name)
            history.values[200:205, 0] += 30
            rows = zip(history.time_ms.tolist(), history.values.tolist(), strict=True)
            # One message, because a pause between two would count as silence.
            deployment.send([[{"name": name, "timestamp": t, "values": {"flow": f, "rpm": r}} for t, (f, r) in rows]])
            for output in replay([samples_of([history])], deployment.settings, model, runner()):
                scores += [json.loads(event) for part in output.scores for event in encoder.scores(part)]
                alerts += [json.loads(encoder.event(alert)) for alert in output.alerts]

        assert {score["model"] for score in scores} == {"curriculum@shipped", "tfcid@v1"}
        assert {alert["name"] for alert in alerts} == {"plain", "own"}
        assert assert_same(deployment.events("scores", 2 * ROWS), scores, sample_of) == 0
        assert assert_same(deployment.events("alerts", len(alerts), kind="anomaly"), alerts, alert_of) == 0
