"""Faults to inflict on a deployment while input flows. The tests run each once; benchmarks/faults.py runs many."""

import json
import math
import signal
import time
from contextlib import ExitStack, suppress

import psutil

from stream.kafka import clients
from stream.kafka.wire import now_ms
from tests.support.deployment import Impatience, is_gone, wait_for
from tests.support.oracle import alert_of, assert_as_replayed, message
from tests.support.traffic import SERIES, Device, Traffic

CONFIG = """
partitions = 3
session_timeout = "4s"
worker_timeout = "4s"
checkpoint_every = "3s"
"""
FAULTS = (
    "freeze_broker",
    "restart_broker",
    "restart_cluster",
    "refuse_output",
    "kill_instance",
    "kill_worker",
    "freeze_worker",
    "freeze_all_instances",
    "wrong_clock",
    "scale_up",
    "freeze_instance",
    "scale_down",
    "change_rules",
)
RULES = ({}, {"ignore": True}, {"join": "ruled"}, {"min_deviation": 1e6}, {"detector": "curriculum"})
DAY_MS = 86_400_000


def is_touched(name):
    return name.startswith(("ruled", "clock", "repeated"))


class Chaos:
    def __init__(self, deployment, cluster, rng, step_s=0.05):
        self.deployment, self.cluster, self.rng, self.rule = deployment, cluster, rng, {}
        self.frozen_s = []  # for how long each frozen broker paused scoring
        self._latest_ms, self._scores_seen = {}, 0
        self.traffic = Traffic(deployment, step_s)
        self.traffic.start()
        self.running = [self.start().wait_until_ready()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.traffic.over.set()

    def start(self):
        return self.deployment.start(TOCSIN_RULE=json.dumps([{"name": "ruled_*", **self.rule}]))

    def latest_ms(self):
        """The time of each series' last score, by its name and its labels' values."""
        scores = self.deployment.events("scores")
        for score in scores[self._scores_seen :]:
            self._latest_ms[score["name"], *score["labels"].values()] = score["timestamp"]
        self._scores_seen = len(scores)
        return self._latest_ms

    def wait_for_scores(self, series, first_ms, last_ms=math.inf):
        def are_scored():
            latest_ms = self.latest_ms()
            return all(first_ms <= latest_ms.get(one, 0) <= last_ms for one in series)

        wait_for(are_scored, f"new scores of {series[0][0]}")

    def wait_for_fresh_scores(self):
        """Until samples sent after now have been scored, in every partition."""
        time_ms = message(0, self.traffic.steps + 1)["timestamp"]
        self.wait_for_scores([("m", str(series)) for series in range(SERIES)], time_ms)

    def open_alerts(self, name=""):
        """Of the series whose names begin so."""
        return [alert for alert in self.deployment.firing().values() if alert["name"].startswith(name)]

    def have_every_partition(self, instances):
        return sum(one.metric("tocsin_series_limit") for one in instances) >= self.deployment.settings.max_series

    def kill(self, victim):
        workers = victim.workers()
        victim.stop(signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, workers)), "the workers to follow their instance")

    def kill_instance(self):
        wait_for(self.open_alerts, "an open alert")
        self.kill(self.running.pop(self.rng.randrange(len(self.running))))
        if not self.running:
            self.running.append(self.start().wait_until_ready())

    def kill_worker(self, how=signal.SIGKILL):
        instance = self.rng.choice(self.running).wait_until_ready()
        replaced = instance.metric("tocsin_workers_replaced_total")
        workers = instance.workers()  # one for each detector
        for worker in workers:
            worker.send_signal(how)
        wait_for(lambda: instance.metric("tocsin_workers_replaced_total") > replaced, "a new worker")
        for worker in workers:  # one that has had no work is not known to be frozen
            with suppress(psutil.NoSuchProcess):
                worker.resume()

    def freeze_worker(self):
        self.kill_worker(signal.SIGSTOP)

    def scale_up(self, count=3):
        self.running += [self.start() for _ in range(count - len(self.running))]
        for instance in self.running:
            wait_for(lambda: instance.wait_until_ready().metric("tocsin_series"), "each instance to have a share")  # noqa: B023

    def scale_down(self):
        self.rng.shuffle(self.running)
        while len(self.running) > 1:
            assert self.running.pop().stop() == 0

    def freeze_instance(self):
        """Until the others have its partitions and have checkpointed them. It wakes up believing they are its own."""
        self.scale_up(max(2, len(self.running)))
        victim = self.rng.choice(self.running)
        others = [instance for instance in self.running if instance is not victim]
        with victim.frozen():
            wait_for(lambda: self.have_every_partition(others), "a takeover")
            self.force_checkpoint(others[0])
        wait_for(lambda: not self.have_every_partition(others), "it to join again")

    def force_checkpoint(self, instance):
        """One is due after so many values for each known series, and a long run knows many. Repeats count too."""
        saved, repeats = instance.metric("tocsin_checkpoints_total"), [message(n, 0, "repeated") for n in range(SERIES)]

        def has_saved():
            self.deployment.send([repeats * 10] * 20)
            return instance.metric("tocsin_checkpoints_total") > saved

        wait_for(has_saved, "a checkpoint")

    def freeze_all_instances(self):
        """Until the group has dropped them. They wake up with answers to their fetches, and must first join again."""
        group = self.deployment.prefix
        with ExitStack() as frozen, clients.admin(self.deployment.settings) as admin:
            for instance in self.running:
                frozen.enter_context(instance.frozen())
            wait_for(lambda: not clients.about_group(admin.describe_groups, group)["members"], "an empty group")

    def freeze_broker(self):
        with self.cluster.frozen(self.rng.choice(list(self.cluster.brokers))):
            began = time.monotonic()
            self.wait_for_fresh_scores()
            self.frozen_s.append(time.monotonic() - began)
        self.cluster.wait_until_in_sync()

    def restart_broker(self):
        broker = self.rng.choice(list(self.cluster.brokers.values()))
        if self.rng.random() < 0.5:
            broker.process.kill()
        broker.stop()
        self.wait_for_fresh_scores()
        broker.start()
        self.cluster.wait_until_in_sync()

    def restart_cluster(self):
        self.cluster.kill()
        instance = self.running[0]
        wait_for(lambda: "unreachable" in instance.get("/readyz")[1], "/readyz to name the outage")
        assert instance.get("/healthz")[0] == 200
        self.cluster.start()
        self.cluster.wait_until_in_sync()

    def refuse_output(self):
        topic = self.rng.choice([self.deployment.topics.scores, self.deployment.topics.samples])
        self.deployment.set_topic_config(topic, max_message_bytes=80)
        wait_for(lambda: any(f"write to {topic}" in one.get("/readyz")[1] for one in self.running), "the refusal")
        self.deployment.set_topic_config(topic, max_message_bytes=1 << 20)

    def change_rules(self):
        """By a kill, a clean stop or a rolling restart, in which instances with the old and the new rules overlap."""
        rule = self.rng.choice([one for one in RULES if one != self.rule])
        self.restart_with(rule, self.rng.choice(["kill", "stop", "roll"]))

    def restart_with(self, rule, how):
        self.rule, old = rule, self.running
        self.running = [self.start().wait_until_ready()] if how == "roll" else []
        for instance in old:
            if how == "kill":
                self.kill(instance)
            else:
                assert instance.stop() == 0
        self.running = self.running or [self.start().wait_until_ready()]
        if self.rule.keys() & {"ignore", "join"}:
            self.wait_for_fresh_scores()
            wait_for(lambda: not self.open_alerts("ruled_"), "the alerts of the series that the rule removes to end")

    def wrong_clock(self):
        """Days off: in a new series' first sample, for a few samples, or until the next time. Other faults go on."""
        self.mend_clocks()
        devices, wrong_samples = self.traffic.devices, self.rng.choice([1, 2, 3, math.inf])
        wrong = Device(self.rng.choice([3, 40, -2]) * DAY_MS, wrong_samples)
        if wrong_samples == 1:
            devices.append(wrong)
        else:
            devices[self.rng.randrange(len(devices))] = wrong
        wait_for(lambda: wrong.wrong_samples in (0, math.inf), "the wrong samples")

    def mend_clocks(self):
        for device in self.traffic.devices:
            device.wrong_samples = 0
        series = [("clock", str(number)) for number in range(len(self.traffic.devices))]
        self.wait_for_scores(series, now_ms(), now_ms() + DAY_MS)

    def inflict(self, fault):
        getattr(self, fault)()
        self.wait_for_fresh_scores()

    def settle(self):
        """Put clocks and rules right and end the incidents. Every series must be scored again, and every alert end."""
        self.mend_clocks()
        if self.rule:
            self.restart_with({}, "stop")
        self.traffic.is_calm = True
        self.wait_for_fresh_scores()
        for series, time_ms in self.traffic.ruled_ms().items():
            self.wait_for_scores([series], time_ms)
        try:
            wait_for(lambda: not self.open_alerts(), "every alert to end")
        except Impatience as error:
            error.add_note(f"still open: {self.open_alerts()}")
            raise

    def verify(self):
        """Stop the input, and compare the untouched series with an unbroken replay. Returns the repeats."""
        self.traffic.over.set()
        self.traffic.join()
        repeats = assert_as_replayed(self.deployment, self.traffic.sent)
        for rejection in self.deployment.events("rejected"):
            assert rejection["cause"] in ("late", "future"), rejection
            assert is_touched(json.loads(rejection["original"])["name"]), rejection
        first = {}
        for alert in self.deployment.events("alerts", kind="no_data"):
            assert alert["name"] != "m", alert
            assert is_touched(alert["name"]) or first.setdefault(alert_of(alert), alert) == alert
        assert not any("checkpoint lost" in instance.log for instance in self.deployment.instances)
        return repeats
