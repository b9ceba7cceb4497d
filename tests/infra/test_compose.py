"""The compose files, as far as that goes without a Docker engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from stream.settings import Settings
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import alertmanager, get, get_json, missing, program, running
from tests.support.prometheus import Prometheus
from tests.tocsin.receiving.scraping import exporter
from tocsin.broker import free_port

ROOT = Path(__file__).parents[2]
BASE = {"kafka", "receive", "pipeline", "trainer", "ui"}
MONITORING = {"prometheus", "node-exporter", "notify", "alertmanager", "export", "grafana"}
PROFILES = {"demo": {"traffic"}, "telegraf": {"telegraf"}, "monitoring": MONITORING}


def config(*flags, **variables):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        missing("docker-compose")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("TOCSIN_", "COMPOSE_"))}
    command += ["--env-file", os.devnull, *flags, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment | variables))["services"]


@pytest.mark.parametrize("profile", [None, *PROFILES])
def test_every_profile_is_accepted_and_publishes_on_loopback_only(profile):
    services = config(*(["--profile", profile] if profile else []))
    assert services.keys() == BASE | PROFILES.get(profile, set())
    for service in services.values():
        assert service["restart"] == "unless-stopped"
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if str(ROOT) in mount["source"])
        assert all("healthcheck" in services[needed] for needed in service.get("depends_on", []))
    assert not {"ports", "container_name"} & services["pipeline"].keys()


def test_the_page_may_act_only_while_it_is_not_shared():
    assert config()["ui"]["command"] == ["ui", "--actions"]
    assert config(TOCSIN_UI_URL="https://ops.example.com/")["ui"]["command"] == ["ui", "--no-actions"]


def test_the_override_gives_the_gpu_to_those_that_run_models():
    services = config("-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml")
    assert {name for name, service in services.items() if "deploy" in service} == {"pipeline", "trainer"}
    assert services["pipeline"]["build"]["args"] == {"TORCH": "cuda"}


def test_the_image_is_given_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]}
    needed.update(re.findall(r"[\w.]+\.(?:toml|txt)", (ROOT / "infra/Dockerfile").read_text()))
    assert needed <= set(re.findall(r"^!([\w.]+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_the_services_own_commands_raise_an_alert_and_deliver_it(bootstrap, tmp_path):
    services = {name: service for name, service in config("--profile", "*").items() if "build" in service}
    defaults = Settings.model_construct()
    ports = {name: free_port() for name in ("receive", "pipeline", "ui", "alertmanager")}
    promtool = program("promtool")
    with Deployment(bootstrap, tmp_path) as deployment, ExitStack() as stack:
        firing = stack.enter_context(alertmanager(ports["alertmanager"], tmp_path, ROOT / "infra/alertmanager.yml"))
        flags = [flag for flag in config("--profile", "*")["prometheus"]["command"] if flag.startswith("--web.")]
        prometheus, node = Prometheus(tmp_path / "prometheus", *flags), stack.enter_context(exporter())
        # What Docker would provide: names, ports and mounts. Topics get a prefix, since the broker is shared.
        places = {
            re.search(r"INSIDE://([^,]+)", config()["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"])[
                1
            ]: bootstrap,
            "alertmanager:9093": f"127.0.0.1:{ports['alertmanager']}",
            "prometheus:9090": prometheus.address,
            "node-exporter:9100": node.address,
            f"receive:{defaults.receive_port}": f"127.0.0.1:{ports['receive']}",
            f"127.0.0.1:{defaults.receive_port}": f"127.0.0.1:{ports['receive']}",
            "0.0.0.0": "127.0.0.1",
            f"127.0.0.1:{defaults.http_port}": f"127.0.0.1:{ports['pipeline']}",
            f"127.0.0.1:{defaults.ui_port}": f"127.0.0.1:{ports['ui']}",
        }
        for mount in services["pipeline"]["volumes"]:
            places[mount["target"]] = str(copy := tmp_path / f"mounted-{Path(mount['target']).name}")
            if mount["type"] == "bind":
                copy.write_text(
                    Path(mount["source"]).read_text().replace('topics = ["', f'topics = ["{deployment.prefix}-')
                )
        own = {"PREFIX": deployment.prefix, "HTTP_PORT": ports["pipeline"], "UI_PORT": ports["ui"]}
        own["RECEIVE_PORT"] = ports["receive"]

        def local(text):
            return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)

        wiring = yaml.safe_load(local((ROOT / "infra/prometheus.yml").read_text()))
        jobs = [job for job in wiring["scrape_configs"] if "dns_sd_configs" not in job]  # Docker's names
        scraping = {"scrape_configs": [job | {"scrape_interval": "1s"} for job in jobs]}
        (prometheus.folder / "prometheus.yml").write_text(
            json.dumps(scraping | {"remote_write": wiring["remote_write"]})
        )
        stack.enter_context(prometheus.running())
        processes = {}

        def start(name):
            variables = {key: local(value) for key, value in services[name]["environment"].items() if value}
            variables |= {f"TOCSIN_{key}": str(value) for key, value in own.items()}
            with (tmp_path / f"{name}.log").open("w") as log:
                process = deployment.spawn(*services[name]["command"], variables=variables, stdout=log, stderr=log)
            processes[name] = stack.enter_context(running(process))

        def until(condition, what):
            def checked():
                for name, process in processes.items():
                    assert process.poll() is None, (tmp_path / f"{name}.log").read_text()
                return condition()

            return wait_for(checked, what)

        def is_healthy(name):
            _, _, *arguments = services[name]["healthcheck"]["test"]
            return subprocess.run([sys.executable, *map(local, arguments)], capture_output=True).returncode == 0

        assert not is_healthy("pipeline")
        for name in services.keys() - {"traffic"}:
            start(name)
        until(lambda: "too little history" in (tmp_path / "trainer.log").read_text(), "the trainer's first round")
        start("traffic")
        assert until(firing, "an alert in Alertmanager")[0]["labels"]["alertname"] == "MetricIncident"
        until(lambda: all(map(is_healthy, ("receive", "pipeline", "ui"))), "the health checks")
        until(lambda: prometheus.query('tocsin:value{metric="node_load1"}'), "a scraped series to come back, scored")
        until(lambda: get_json(f"http://127.0.0.1:{ports['ui']}/api/status")["firing"], "an alert on the page")
        metrics = get(f"http://127.0.0.1:{ports['pipeline']}/metrics")[1]
        assert "tocsin_alerts_total{" in metrics
        subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)

        for process in processes.values():
            process.send_signal(signal.SIGTERM)
        assert {name: process.wait(LIMIT_S) for name, process in processes.items()} == dict.fromkeys(services, 0)
