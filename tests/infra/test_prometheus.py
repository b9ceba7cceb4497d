import json
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from stream.agents.metrics import Metrics
from tests.support.programs import program

INFRA = Path(__file__).parents[2] / "infra"
RULES = INFRA / "prometheus-rules.yml"
HEALTHY = {
    **{"ready": "1x30", "lag_seconds": "1x30", "series": "80x30", "series_limit": "100x30"},
    **{"samples_scored_total": "0+1000x30", "rejected_total": "0+1x30", "workers_replaced_total": "0x20 1x9"},
    **{
        "series_set_aside": "0x30",
        "models_refused": "0x30",
        "stalled_partitions": "0x5 1 0x23",
        "unreadable_topics": "0x30",
    },
}
FAULTS = [
    ({}, []),
    ({"ready": "0x30"}, ["TocsinDown", "TocsinInstanceNotReady"]),
    ({"ready": "1x5 stale"}, ["TocsinDown"]),
    ({"stalled_partitions": "2x30", "ready": "0x30"}, ["TocsinStalled"]),
    ({"unreadable_topics": "1x30"}, ["TocsinTopicUnreadable"]),
    ({"lag_seconds": "0+30x30"}, ["TocsinLagging"]),
    ({"samples_scored_total": "0x30"}, ["TocsinRejectingInput"]),
    ({"series": "95x30"}, ["TocsinNearSeriesLimit"]),
    ({"expired_records_total": "_x20 7x9"}, ["TocsinInputExpired"]),
    ({"workers_replaced_total": "0+1x30"}, ["TocsinWorkersDying"]),
    ({"series_set_aside": "1x30"}, ["TocsinSeriesSetAside"]),
    ({"models_refused": "1x30"}, ["TocsinModelRefused"]),
]


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_its_rules():
    promtool("check", "config", INFRA / "prometheus.yml")


def test_the_rules_use_only_metrics_that_exist_and_are_all_documented_and_tried():
    exposed = re.findall(r"# TYPE (\w+)", generate_latest(Metrics().registry).decode())
    assert set(re.findall(r"tocsin_\w+", RULES.read_text())) <= set(exposed)
    names = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert names == set(re.findall(r"`(Tocsin\w+)`", (INFRA.parent / "docs/deploy.md").read_text()))
    assert names == {name for _, alerts in FAULTS for name in alerts}


@pytest.mark.parametrize(("fault", "alerts"), FAULTS)
def test_each_fault_fires_its_own_rule_and_no_other(fault, alerts, tmp_path):
    series = [{"series": f'tocsin_{name}{{job="t"}}', "values": values} for name, values in (HEALTHY | fault).items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "30m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "test.yml")
