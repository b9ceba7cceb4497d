"""Faults to inflict on a deployment while input flows. The tests run each once; benchmarks/faults.py runs many."""

import asyncio
import json
import signal
import threading
from collections import defaultdict

from stream.kafka.wire import Wire
from tests.support.deployment import is_gone, wait_for
from tests.support.oracle import alert_of, assert_as_replayed, message

CONFIG = """
partitions = 3
session_timeout = "4s"
worker_timeout = "4s"
checkpoint_every = "3s"
"""
SERIES = 24
STEP_S = 0.05
FAULTS = (
    "kill_instance",
    "kill_worker",
    "freeze_worker",
    "scale_up",
    "freeze_instance",
    "scale_down",
    "restart_broker",
    "refuse_output",
)


class Traffic(threading.Thread):
    """Unkeyed samples, with gaps, so that at any moment some are held back and some alert is open."""

    def __init__(self, deployment):
        super().__init__(daemon=True)
        self.deployment, self.sent, self.steps, self.over = deployment, [], 0, threading.Event()

    def run(self):
        asyncio.run(self._send())

    async def _send(self):
        topic = self.deployment.input_topic
        async with Wire(self.deployment.settings, [topic]) as wire:
            count = wire.partition_count(topic)
            while not self.over.wait(STEP_S):
                step = self.steps
                messages = [message(series, step) for series in range(SERIES) if (step + 7 * series) % 200]
                # Old series come to take their incidents for normal, so there are always some young ones too.
                messages += [message(series, step % 300, f"young{step // 300}") for series in range(2, 8)]
                values = [json.dumps(one).encode() for one in messages]
                parts = [(values[own::count], (own + step) % count) for own in range(count)]
                await wire.send([batch for part, own in parts for batch in wire.batches(topic, part, partition=own)])
                self.sent += messages
                self.steps += 1


class Chaos:
    def __init__(self, deployment, broker, rng):
        self.deployment, self.broker, self.rng = deployment, broker, rng
        self.running = [deployment.start().wait_until_ready()]
        self.traffic = Traffic(deployment)
        self.traffic.start()

    def wait_for_fresh_scores(self):
        """Until a sample sent after now has been scored."""
        time_ms, seen = message(0, self.traffic.steps + 1)["timestamp"], len(self.deployment.events("scores"))
        wait_for(
            lambda: any(score["timestamp"] >= time_ms for score in self.deployment.events("scores")[seen:]),
            "scoring to go on",
        )

    def open_alerts(self):
        states = defaultdict(set)
        for alert in self.deployment.events("alerts", kind="anomaly"):
            states[alert["id"]].add(alert["state"])
        return [identity for identity, seen in states.items() if seen == {"firing"}]

    def have_every_partition(self, instances):
        return sum(one.metric("tocsin_series_limit") for one in instances) >= self.deployment.settings.max_series

    def kill_instance(self):
        wait_for(self.open_alerts, "an open alert")
        victim = self.running.pop(self.rng.randrange(len(self.running)))
        workers = victim.workers()
        victim.stop(signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, workers)), "the workers to follow their instance")
        if not self.running:
            self.running.append(self.deployment.start().wait_until_ready())

    def kill_worker(self, how=signal.SIGKILL):
        instance = self.rng.choice(self.running).wait_until_ready()
        replaced = instance.metric("tocsin_workers_replaced_total")
        instance.workers()[0].send_signal(how)
        wait_for(lambda: instance.metric("tocsin_workers_replaced_total") > replaced, "a new worker")

    def freeze_worker(self):
        self.kill_worker(signal.SIGSTOP)

    def scale_up(self, count=3):
        self.running += [self.deployment.start() for _ in range(count - len(self.running))]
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
        victim.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: self.have_every_partition(others), "a takeover")
            saved = others[0].metric("tocsin_checkpoints_total")
            wait_for(lambda: others[0].metric("tocsin_checkpoints_total") > saved, "a checkpoint")
        finally:
            victim.process.send_signal(signal.SIGCONT)
        wait_for(lambda: not self.have_every_partition(others), "it to join again")

    def restart_broker(self):
        if self.rng.random() < 0.5:
            self.broker.process.kill()
        self.broker.stop()
        instance = self.running[0]
        wait_for(lambda: "unreachable" in instance.get("/readyz")[1], "/readyz to name the outage")
        assert instance.get("/healthz")[0] == 200
        self.broker.start()

    def refuse_output(self):
        topic = self.rng.choice([self.deployment.topics.scores, self.deployment.topics.samples])
        self.deployment.set_topic_config(topic, max_message_bytes=80)
        wait_for(lambda: any(f"write to {topic}" in one.get("/readyz")[1] for one in self.running), "the refusal")
        self.deployment.set_topic_config(topic, max_message_bytes=1 << 20)

    def inflict(self, fault):
        getattr(self, fault)()
        self.wait_for_fresh_scores()

    def verify(self):
        """Stop the input, and compare all output with an unbroken replay. Returns the repeated scores and alerts."""
        self.traffic.over.set()
        self.traffic.join()
        repeats = assert_as_replayed(self.deployment, self.traffic.sent)
        assert self.deployment.events("rejected") == []
        first = {}
        for alert in self.deployment.events("alerts", kind="no_data"):
            assert first.setdefault(alert_of(alert), alert) == alert
        assert not any(instance.metric("tocsin_checkpoints_lost_total") for instance in self.running)
        return repeats
