"""From the topics through `tocsin export` into a real Prometheus, and out by the dashboard's queries."""

import json
import re
import signal
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml

from stream.encode import Encoder
from stream.kafka import clients
from stream.kafka.wire import now_ms
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import service
from tests.support.prometheus import Prometheus
from tests.support.scoring import noise, score, series

GRAFANA = Path(__file__).parents[3] / "infra/grafana"
DASHBOARD = json.loads((GRAFANA / "dashboards/tocsin.json").read_text())
ROWS, STEP_MS = 180, 10_000
LABELS = {"k8s.pod": 'a"\\b', "metric": "mine", "__name__": "x", "empty": ""}
RECEIVING = "--web.enable-remote-write-receiver"


def publish(deployment, result):
    for scores in (scores for output in result.outputs for scores in output.scores):
        deployment.send(Encoder("json").scores(scores), scores.key.tolist(), deployment.topics.scores)


def announce(deployment, incident):
    deployment.send([Encoder("msgpack").event(incident)], topic=deployment.topics.incidents)


def stored(prometheus, selector):
    return [float(value) for one in prometheus.query(f"{selector}[2h]") for _, value in one["values"]]


def ask_as_grafana(prometheus, text, variables):
    """A variable of several values is escaped as a regular expression, and then as a string."""
    for name, value in variables.items():
        text = text.replace(f'=~"${name}"', "=~" + json.dumps(re.sub(r"[\\^$*+?.()|{}\[\]]", r"\\\g<0>", value)))
        text = text.replace(f"${name}", value)
    if listing := re.fullmatch(r"label_values\((.+), (\w+)\)", text):
        return prometheus.ask(f"label/{listing[2]}/values", **{"match[]": listing[1]})
    return prometheus.ask("query_range", query=text, start=time.time() - 3600, end=time.time() + 30, step=30)["result"]


def test_scores_bands_and_incidents_reach_the_dashboard(bootstrap, tmp_path):
    time_ms, flow = now_ms() - STEP_MS * np.arange(ROWS)[::-1], 50 + noise(ROWS)
    flow[140:] = 0
    pump = series({"flow": flow, "rpm": 900 + noise(ROWS, 1)}, "pump", time_ms=time_ms, labels=LABELS)
    others = [series(flow, "fan", time_ms=time_ms), series({"tocsin:score": flow}, "pump_echo", time_ms=time_ms)]
    others += [
        series([1], f"pump_{name}", time_ms=[time_ms[-1] + ms]) for name, ms in (("old", -(10**7)), ("next", 10**7))
    ]
    result, prometheus = score(pump, *others), Prometheus(tmp_path / "prometheus", RECEIVING)
    page = result.pages[0]
    with Deployment(bootstrap, tmp_path, "partitions = 2") as deployment:
        deployment.send([b"someone else's"], [pump.key], deployment.topics.scores)
        for _ in range(2):
            publish(deployment, result)
        announce(deployment, page)
        with service(deployment, "export", "--url", f"{prometheus.url}/api/v1/write", "--name", "pump*") as export:
            wait_for(lambda: "Connection refused" in export.said(), "the outage to be told")
            with prometheus.running():
                wait_for(lambda: len(stored(prometheus, 'tocsin:value{channel="flow"}')) == ROWS, "all values")
                assert stored(prometheus, 'tocsin:value{channel="flow"}') == flow.tolist()
                warm = ~result.column("warming_up", "pump")
                assert stored(prometheus, "tocsin:score") == pytest.approx(
                    result.column("score", "pump")[warm], abs=1e-3
                )
                [labels] = [one["metric"] for one in prometheus.query("tocsin:score")]
                assert {"k8s_pod": 'a"\\b', "exported_metric": "mine", "metric": "pump"}.items() <= labels.items()
                [incident] = wait_for(lambda: prometheus.query("tocsin:incident"), "the incident")
                assert (incident["metric"]["summary"], incident["value"][1]) == (page.summary, str(page.series_count))

                variables = {"__range": "1h", "__interval": "30s"}
                for variable in DASHBOARD["templating"]["list"][1:]:
                    variables[variable["name"]], *more = ask_as_grafana(prometheus, variable["query"], variables)
                    assert more == (["rpm"] if variable["name"] == "channel" else [])
                targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
                last = {}
                for target in targets + DASHBOARD["annotations"]["list"]:
                    [line] = ask_as_grafana(prometheus, target["expr"], variables)
                    last[target.get("legendFormat")] = float(line["values"][-1][1])
                    assert last[target.get("legendFormat")] or target["legendFormat"] == "value"
                assert last["value"] < last["lower"] < last["expected"] < last["upper"]

                announce(deployment, msgspec.structs.replace(page, state="resolved", ended_at=page.fired_at))
                wait_for(lambda: not prometheus.query("tocsin:incident"), "the incident's end")
            export.send_signal(signal.SIGTERM)
            assert export.wait(LIMIT_S) == 0


def test_a_restart_goes_on_and_what_prometheus_refuses_costs_nothing_else(bootstrap, tmp_path):
    start_ms = now_ms() - 600_000
    with (
        Deployment(bootstrap, tmp_path, "partitions = 1\nexport_max_channels = 3") as deployment,
        Prometheus(tmp_path / "prometheus", RECEIVING).running() as prometheus,
    ):

        def export(hosts, second, expected):
            at = {"name": "load", "time_ms": [start_ms + 1000 * second]}
            publish(deployment, score(*(series([second], labels={"host": host}, **at) for host in hosts)))
            with service(
                deployment, "export", "--url", f"{prometheus.url}/api/v1/write", "--label", "host=?"
            ) as process:
                wait_for(lambda: stored(prometheus, "tocsin:value") == expected, "the values")
                wait_for(lambda: position() == deployment.end_offsets(deployment.topics.scores)[0], "a commit")
                return process.said()

        def position():
            with clients.admin(deployment.settings) as admin:
                commits = clients.about_group(admin.list_group_offsets, f"{deployment.prefix}.export")
            return sum(commit.offset for tp, commit in commits.items() if tp.topic == deployment.topics.scores)

        assert "left out" not in export(["b", "unchosen"], 9, [9])
        said = export("abcd", 5, [5, 9, 5])
        assert "out of order sample" in said
        assert "export_max_channels has been reached" in said


def test_exported_series_that_come_back_are_ignored():
    result = score(series(noise(5), "tocsin:score"), series(noise(5), "tocsin_lag_seconds"))
    assert set(result.column("name")) == {"tocsin_lag_seconds"}


def test_the_provisioning_and_the_guide_name_the_same_folder():
    [provider] = yaml.safe_load((GRAFANA / "provisioning/dashboards/tocsin.yml").read_text())["providers"]
    assert (
        f"`infra/grafana/dashboards` at `{provider['options']['path']}`"
        in (GRAFANA.parents[1] / "docs/grafana.md").read_text()
    )
