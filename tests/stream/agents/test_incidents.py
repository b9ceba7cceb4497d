"""From samples to a real Alertmanager, through the death of the instance that tracks incidents."""

import json
import signal

from stream.kafka.wire import now_ms
from tests.support.deployment import Deployment, wait_for
from tests.support.programs import alertmanager, service
from tocsin.broker import free_port

CONFIG = """
partitions = 2
session_timeout = "4s"
[[rule]]
limit = { above = 90 }
resolve_after = "1s"
"""


def test_one_fault_is_one_page_which_resolves_though_its_instance_is_killed(bootstrap, tmp_path):
    port, config, start_ms = free_port(), tmp_path / "alertmanager.yml", now_ms() - 14 * 60_000
    config.write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]")

    def send(minutes, value):
        labels = [{"host": "db", "mount": str(mount)} for mount in range(6)]
        samples = ({"labels": one, "timestamp": start_ms + 60_000 * at} for at in minutes for one in labels)
        deployment.send([sample | {"name": "disk", "value": value} for sample in samples])

    with (
        Deployment(bootstrap, tmp_path, CONFIG) as deployment,
        alertmanager(port, tmp_path / "data", config) as firing,
    ):
        instances = [deployment.start(), deployment.start()]
        with service(deployment, "notify", "--alertmanager", f"http://127.0.0.1:{port}"):
            for instance in instances:
                instance.wait_until_ready()
            send(range(2), 95)
            [page] = wait_for(firing, "a page")
            wait_for(lambda: [one for one in instances if one.metric("tocsin_open_incidents")], "its owner")[0].stop(
                signal.SIGKILL
            )
            send(range(2, 4), 95)
            send(range(4, 14), 50)
            deployment.events("incidents", 1, state="resolved")
            wait_for(lambda: firing() == [], "its end")
        events = list(map(json.loads, deployment.tocsin("incidents", "--no-follow", "--json").splitlines()))
    assert [(event["id"], event["state"], event["end_reason"]) for event in events] == [
        (page["labels"]["incident_id"], "firing", None),
        (page["labels"]["incident_id"], "resolved", "recovered"),
    ]
    assert (page["labels"]["host"], page["annotations"]["series_count"]) == ("db", "6")
