"""`tocsin notify` as a process, with a real broker and a real Alertmanager."""

import signal
import threading

import pytest

from detectors.errors import TocsinError
from stream.encode import Encoder
from stream.kafka.wire import now_ms
from stream.settings import Settings
from tests.support.alerting import MINUTE_MS, ended, fired, publish, webhook
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import alertmanager, program, service
from tocsin.broker import free_port
from tocsin.delivery.feed import load_marks
from tocsin.delivery.notifier import Notifier

ALERTS = 'deliver = "alerts"\n'
ODD_LABELS = {"host.name": 'a"\n{{ .x }}', "alertname": "mine", "0": "é", "empty": ""}


def test_alertmanager_shows_an_alert_firing_then_resolved_though_it_was_down_at_first(bootstrap, tmp_path):
    program("prometheus-alertmanager")
    port, alert, config = free_port(), fired("<b>pump</b>", labels=ODD_LABELS), tmp_path / "alertmanager.yml"
    with Deployment(bootstrap, tmp_path, ALERTS + 'ui_url = "http://localhost:8090"') as deployment, webhook() as pager:
        config.write_text(
            "route: {receiver: pager, group_wait: 0s, group_interval: 1s}\n"
            f"receivers: [{{name: pager, webhook_configs: [{{url: '{pager.url}'}}]}}]"
        )
        publish(deployment, ended(fired("history", 600)), alert)
        with service(deployment, "notify", "--alertmanager", f"http://127.0.0.1:{port}") as notify:
            wait_for(lambda: "Connection refused" in notify.said(), "a first failure")
            with alertmanager(port, tmp_path / "data", config) as firing:
                [shown] = wait_for(firing, "the alert")
                wait_for(lambda: pager.accepted, "a page")
                publish(deployment, ended(alert))
                wait_for(lambda: firing() == [] and len(pager.accepted) > 1, "its end")
            notify.send_signal(signal.SIGTERM)
            assert notify.wait(LIMIT_S) == 0
    assert [body["status"] for body in pager.accepted] == ["firing", "resolved"]
    series = shown["labels"].pop("series_id")
    assert shown["labels"] == {
        **{"alertname": "MetricAnomaly", "metric": "<b>pump</b>", "severity": "warning"},
        **{"deployment": deployment.prefix, "host_name": 'a"\n{{ .x }}', "exported_alertname": "mine", "_0": "é"},
    }
    assert shown["annotations"]["summary"] == alert.summary
    assert shown["generatorURL"] == f"http://localhost:8090/#series={series}&alert={alert.id}"


def test_a_storm_is_a_few_messages_and_a_kill_forgets_and_repeats_nothing(bootstrap, tmp_path):
    storm, release = [fired("disk", labels={"host": str(number)}) for number in range(1000)], threading.Event()
    with (
        Deployment(bootstrap, tmp_path, ALERTS + 'webhook_wait = "1s"') as deployment,
        webhook() as hook,
        webhook() as stuck,
    ):
        stuck.answer = lambda body: release.wait(LIMIT_S) and 500
        secrets = {"TOCSIN_WEBHOOK_URL": hook.url.replace("//", "//me:hunter2@"), "TOCSIN_ALERTMANAGER_URL": stuck.url}
        hook.answer = lambda body: 200 if len(hook.requests) > 1 else 500
        with service(deployment, "notify", **secrets) as notify:
            deployment.send([b"not an alert", b"{}"], topic=deployment.topics.alerts, partition=0)
            publish(deployment, *storm)
            wait_for(lambda: load_marks(deployment.settings, "webhook").get(0) == (1002, 1002), "its position")
        assert stuck.requests
        release.set()
        assert (len(hook.heard()), len(hook.accepted)) == (1000, 2)
        assert hook.requests[0]["Authorization"] == "Basic bWU6aHVudGVyMg=="
        assert "answered 500" in notify.said()
        assert "hunter2" not in notify.said()

        publish(deployment, ended(storm[0]))
        # It began in a backlog that has been worked off since, and still lasts.
        producer, late = deployment.producer(), Encoder().event(fired("lasting", 600))
        producer.send(deployment.topics.alerts, late, timestamp_ms=now_ms() - 2 * MINUTE_MS).get(LIMIT_S)
        producer.close()
        with service(deployment, "notify", **secrets):
            wait_for(lambda: ("lasting", "firing") in hook.heard(), "what was missed")
        assert hook.heard()[1000:] == [("disk", "resolved"), ("lasting", "firing")]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "nowhere to deliver to"),
        ({"webhook_url": "hooks/hunter2"}, "webhook_url must be an http"),
        ({"alertmanager_url": "http://localhost:1,http://localhost:hunter2"}, "alertmanager_url must be an http"),
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(given, cause):
    with pytest.raises(TocsinError, match=cause) as error:
        Notifier(Settings(**given))
    assert "hunter2" not in str(error.value)
