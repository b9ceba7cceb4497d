import os
import subprocess
import sys

import pytest

from stream.replay import replay
from stream.settings import Settings
from tests.support.deployment import LIMIT_S
from tocsin.demo import HISTORY_S
from tocsin.demo_plant import MISHAP_EVERY_S, SENSORS, plant_samples


@pytest.mark.kafka
def test_it_prints_alerts_and_cleans_up_whatever_the_users_own_settings_are(tmp_path):
    (tmp_path / "tocsin.toml").write_text("not even = toml")
    environment = os.environ | {"TMPDIR": str(tmp_path), "TOCSIN_PREFIX": "not a prefix"}
    command = [sys.executable, "-m", "tocsin", "demo", "--duration", "1"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=2 * LIMIT_S)
    assert done.returncode == 0, done.stderr
    assert "firing   pump{line=1} flow is" in done.stdout
    assert "The web page is at http://127.0.0.1:" in done.stdout
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.glob("tocsin-demo-*"))


def test_each_mishap_of_the_plant_is_one_alert_and_nothing_else_is():
    prone = [sensor for sensor in SENSORS if sensor.mishap != 0]
    first_s = 1_800_000_000
    samples = plant_samples(range(first_s - HISTORY_S, first_s + len(prone) * MISHAP_EVERY_S), first_s)
    fired = [a for output in replay([samples], Settings()) for a in output.alerts if a.state == "firing"]
    assert [(alert.name, alert.labels) for alert in sorted(fired, key=lambda alert: alert.fired_at)] == [
        (sensor.name, sensor.labels) for sensor in prone
    ]
