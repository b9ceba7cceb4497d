"""Each action through its command, on two instances, one of which is killed just after it."""

import re
import signal
import subprocess

import numpy as np

from stream.kafka.wire import now_ms
from tests.support.deployment import Deployment, wait_for
from tests.support.scoring import DAY, MINUTE_MS, noise

CONFIG = 'partitions = 2\nsession_timeout = "3s"\n'
HOSTS = [f"h{number}" for number in range(6)]


class Plant(Deployment):
    """Six series with a sample a minute, which end before now however many are sent."""

    def __init__(self, bootstrap, folder, config=""):
        super().__init__(bootstrap, folder, CONFIG + config)
        self.start_ms, self.row, self.running = (now_ms() // MINUTE_MS - 8 * DAY) * MINUTE_MS, 0, []

    def play(self, rows, **levels):
        """Returns once they are scored."""
        times_ms = self.start_ms + MINUTE_MS * (self.row + np.arange(rows))
        for seed, host in enumerate(HOSTS):
            values = (levels.get(host, 100) + noise(rows, self.row + seed)).tolist()
            samples = [
                {"name": "load", "labels": {"host": host}, "timestamp": time_ms, "value": value}
                for time_ms, value in zip(times_ms.tolist(), values, strict=True)
            ]
            self.send(samples, [host.encode()] * rows)
        self.row += rows
        wait_for(lambda: len(self.hosts("scores", timestamp=times_ms[-1])) == len(HOSTS), "their scores")

    def hosts(self, topic, **fields):
        return sorted({event["labels"].get("host") for event in self.events(topic, **fields)})

    def with_two(self):
        self.running += [self.start() for _ in range(2 - len(self.running))]
        for instance in self.running:
            instance.wait_until_ready()
        wait_for(lambda: all(instance.metric("tocsin_series_limit") for instance in self.running), "a partition each")

    def act(self, *arguments):
        self.with_two()
        output = self.tocsin(*arguments)
        self.running.pop(0).stop(signal.SIGKILL)
        return output

    def refused(self, *arguments):
        process = self.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        errors = process.communicate()[1]
        assert process.returncode, errors
        return errors


def test_rules_silences_and_forgetting(bootstrap, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nlabels = { host = "h[01]" }\nlimit = { above = 50 }\n')
    (tmp_path / "typo.toml").write_text('[[rule]]\nname = "laod"\nignore = true\n')
    (tmp_path / "bad.toml").write_text('[[rule]]\nignore = true\n[[rule]]\ndirection = "sideways"\n')
    with Plant(bootstrap, tmp_path) as plant:
        plant.with_two()
        plant.play(100)
        assert "rule #2 direction" in plant.refused("rules", "apply", "bad.toml")
        assert "no series matches Load; the nearest is load" in plant.refused("silence", "Load")

        mistyped = plant.tocsin("rules", "apply", "typo.toml", "--dry-run")
        assert 'matches the rule name = "laod", ignore = true; the nearest is load' in mistyped
        applied = plant.act("rules", "apply", "rules.toml", "--by", "ana", "--why", "too hot")
        assert "+ limit = { above = 50 }" in applied
        assert "`limit` changes for 2 series" in applied
        plant.play(5)
        assert plant.hosts("alerts", kind="limit") == ["h0", "h1"]

        # The instance that starts now has the old file, which does not undo the new rules.
        silence = plant.act("silence", "load{host=h0}", "--for", "1h").split()[-1]
        plant.play(5)
        assert [alert["labels"]["host"] for alert in plant.firing().values()] == ["h1"]
        assert silence in plant.tocsin("silence", "--list")
        explained = plant.tocsin("rules", "explain", "load{host=h0}")
        assert 'Rule: labels = { host = "h[01]" }, limit = { above = 50 }' in explained
        assert "It is silenced until" in explained

        assert "1 series" in plant.act("silence", "--remove", silence)
        assert "Forgot 1 series" in plant.act("forget", "load", "--label", "host=h5")
        plant.play(5, h5=900)
        assert sorted(alert["labels"]["host"] for alert in plant.firing().values()) == ["h0", "h1"]
        last_ms = plant.start_ms + MINUTE_MS * (plant.row - 1)
        assert plant.hosts("scores", timestamp=last_ms, warming_up=True) == ["h5"]
        assert len({(alert["id"], alert["state"]) for alert in plant.events("alerts")}) == 4

        listed = plant.tocsin("actions").splitlines()
        assert len(listed) == 5
        assert listed[1].endswith("ana applied 1 rule: too hot")
        (tmp_path / "shown.toml").write_text(plant.tocsin("rules", "show"))
        assert "in force already" in plant.tocsin("rules", "apply", "shown.toml")

        # One that starts with an edited file puts that in force for all.
        with (tmp_path / "tocsin.toml").open("a") as config:
            config.write('[[rule]]\nseverity = "error"\n')
        plant.with_two()
        plant.play(1, h5=900)
        wait_for(lambda: not plant.firing(), "the limits' ends")


def test_an_incident_is_acknowledged_and_judged(bootstrap, tmp_path):
    def last_page(count):
        return plant.events("incidents", count, state="firing")[-1]["id"]

    with Plant(bootstrap, tmp_path) as plant:
        plant.with_two()
        plant.play(400)
        plant.play(10, h2=900)
        first = last_page(1)
        plant.act("ack", first, "--by", "ana")
        assert plant.events("incidents", 1, acknowledged_by="ana")[0]["id"] == first

        assert "for 1 series" in plant.act("feedback", first, "fine")
        assert (plant.events("incidents")[-1]["end_reason"], plant.firing()) == ("dismissed", {})
        plant.play(100)
        plant.play(10, h2=900, h3=900)
        second = last_page(2)
        assert [alert["labels"]["host"] for alert in plant.firing().values()] == ["h3"]

        plant.act("feedback", second, "real")
        assert "was called real" in plant.tocsin("rules", "explain", "load{host=h3}")
        plant.act("feedback", second, "normal")
        plant.play(60, h3=900)
        assert not plant.firing()
        plant.act("feedback", second, "--undo")
        plant.play(30, h3=900)
        assert [alert["labels"]["host"] for alert in plant.firing().values()] == ["h3"]
        assert len({event["id"] for event in plant.events("incidents", 3, state="firing")}) == 3


def test_a_series_that_went_live_cold_learns_its_daily_job_from_a_backfill(bootstrap, tmp_path):
    rows = np.arange(6 * DAY)
    level = 100 + 200 * ((rows % DAY >= 600) & (rows % DAY < 660) & (rows < 5 * DAY))
    with Plant(bootstrap, tmp_path) as plant:
        lines = (
            f"{plant.start_ms + MINUTE_MS * row},{host},{value}\n"
            for seed, host in enumerate(HOSTS[:3])
            for row, value in enumerate(level[: 4 * DAY] + noise(4 * DAY, seed))
        )
        (tmp_path / "history.csv").write_text("timestamp,host,value\n" + "".join(lines))
        plant.with_two()
        plant.row = 4 * DAY
        plant.play(100)
        assert re.fullmatch(
            r"Taught 3 series, from 17,280 samples.\n", plant.act("backfill", "history.csv", "--name", "load")
        )
        assert "Taught 0 series" in plant.tocsin("backfill", "history.csv", "--name", "load")
        assert (plant.events("alerts"), plant.events("rejected")) == ([], [])

        plant.play(DAY - 100, **dict.fromkeys(HOSTS[:4], level[4 * DAY + 100 : 5 * DAY]))
        assert plant.hosts("alerts") == ["h3"]
        plant.play(700)
        assert plant.hosts("alerts", state="firing")[:3] == HOSTS[:3]
        assert "`tocsin backfill`" in plant.refused("produce", "history.csv", "--name", "load")


def test_rules_that_need_another_lane_take_effect_without_a_restart(bootstrap, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nlabels = { host = "h0" }\ndetector = "curriculum"\n')
    with Plant(bootstrap, tmp_path) as plant:
        plant.start().wait_until_ready()
        plant.play(100)
        assert "Applied. It changed 1 series" in plant.tocsin("rules", "apply", "rules.toml")
        plant.play(100)
        latest = plant.events("scores", timestamp=plant.start_ms + 199 * MINUTE_MS)
        assert {(one["model"], one["warming_up"]) for one in latest if one["labels"]["host"] != "h0"} == {
            ("cs-lstm@shipped", False)
        }
        assert plant.hosts("scores", model="curriculum@shipped") == ["h0"]
