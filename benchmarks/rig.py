"""What the Kafka benchmarks share: a broker, generated load, and a running system to measure."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from stream.logs import configure_logs
from tests.support.deployment import Deployment, wait_for
from tocsin.broker import Broker, find_java, maven_jars

START_S = 1_700_000_000
INTERVAL_S = 60
LIMIT_S = 3600
# What a producer with default settings puts in one batch, about.
BATCH_SAMPLES = 150
WARM_UP_STEPS = 120
# Writing a backlog takes a while, and a frozen system must not lose its partitions meanwhile.
PATIENT = 'session_timeout = "2m"\n'
JVM_PEERS = ("zscore", "rcf")
JVM_ARTIFACTS = (
    "org.apache.kafka:kafka-streams:jar:4.4.0:compile",
    "com.fasterxml.jackson.core:jackson-databind:jar:2.23.0:compile",
    "software.amazon.randomcutforest:randomcutforest-core:jar:4.4.0:compile",
    "org.slf4j:slf4j-nop:jar:2.0.20:compile",
)
# For one busy thread, the serial collector with a roomy nursery spends the least CPU.
JVM_FLAGS = ("-XX:+UseSerialGC", "-Xmx4g", "-Xmn256m")


def parser_with_broker(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bootstrap", help="a broker to use; by default one is started")
    return parser


@contextmanager
def deployments(bootstrap):
    """Yields a function that makes a deployment from some lines of tocsin.toml."""
    configure_logs("text")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-benchmark-")))
        bootstrap = bootstrap or stack.enter_context(Broker(0, folder / "kafka")).bootstrap
        yield lambda config="": Deployment(bootstrap, Path(tempfile.mkdtemp(dir=folder)), config)


def values_at(step, series, rng):
    """A daily wave with noise, and a rare spike."""
    wave = 50 + 20 * np.sin(2 * np.pi * step / 1440 + series)
    return (wave + rng.normal(size=len(step)) + 25 * (rng.random(len(step)) < 1e-4)).round(3)


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    output: str


def run_tocsin(folder, *arguments, status=0):
    """A command from start to end, which must exit with this status."""
    command = [sys.executable, "-m", "tocsin", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process, peak = psutil.Popen(command, cwd=folder, stdout=output, stderr=output), 0
        # The kernel's own figure for the peak would start from this process's size.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        output.seek(0)
        cost = Cost(ended[2].ru_utime + ended[2].ru_stime, peak / 1e6, output.read())
    assert os.waitstatus_to_exitcode(ended[1]) == status, cost.output
    return cost


class Load:
    """One-minute series in turn, as JSON."""

    def __init__(self, deployment, series, *, keyed=False, per_message=1, name="cpu_usage"):
        self.deployment, self.series, self.keyed, self.per_message = deployment, series, keyed, per_message
        self.samples = self.messages = self._turn = 0
        self.batch_samples = BATCH_SAMPLES
        self._rng = np.random.default_rng(0)
        head = '{"name":"%s","labels":{"host":"host-%06d","region":"eu-%d"},"timestamp":%%d,"value":%%.3f}'
        self._templates = np.array([(head % (name, index, index % 3)).encode() for index in range(series)], object)

    def next_messages(self, count):
        step, series = np.divmod(np.arange(self.samples, self.samples + count), self.series)
        values = values_at(step, series, self._rng)
        fields = zip((START_S + INTERVAL_S * step).tolist(), values.tolist(), strict=True)
        messages = list(map(bytes.__mod__, self._templates[series].tolist(), fields))
        if (size := self.per_message) > 1:
            messages = [b"[%b]" % b",".join(messages[start : start + size]) for start in range(0, count, size)]
        self.samples, self.messages = self.samples + count, self.messages + len(messages)
        return messages

    def batches(self, count):
        """The next samples."""
        size, wire, topic = self.per_message, self.deployment.wire, self.deployment.input_topic
        firsts, messages = range(self.samples, self.samples + count, size), self.next_messages(count)
        if self.keyed:
            return wire.batches(topic, messages, [b"%d" % (first % self.series) for first in firsts])
        # As Kafka's producers do without a key: one batch to a partition, the next to another.
        batches, run = [], max(1, self.batch_samples // size)
        for start in range(0, len(messages), run):
            self._turn += 1
            batches += wire.batches(
                topic, messages[start : start + run], None, self._turn % wire.partition_count(topic)
            )
        return batches

    def send(self, count):
        """As fast as it can."""
        for start in range(0, count, 20_000):
            self.deployment.run(self.deployment.wire.send(self.batches(min(20_000, count - start))))

    def send_paced(self, rate, seconds, period_s=0.005):
        """At so many samples a second. Returns the number of each sending's first sample, and its wall time in ms."""

        async def paced():
            began, first, sendings = time.monotonic(), self.samples, []
            while (elapsed := time.monotonic() - began) < seconds:
                if (due := min(int(elapsed * rate) - (self.samples - first), 20_000)) >= self.per_message:
                    sendings.append((self.samples, time.time() * 1000))
                    await self.deployment.wire.send(self.batches(due - due % self.per_message))
                await asyncio.sleep(period_s - (time.monotonic() - began - elapsed))
            return np.array(sendings).T

        return self.deployment.run(paced())


class System:
    """Processes under measurement."""

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())

    def megabytes(self):
        return sum(process.memory_info().rss for process in self.processes()) / 1e6

    def descriptors(self):
        return sum(process.num_fds() for process in self.processes())

    def finish(self, load):
        wait_for(lambda: self.has_scored(load) or time.sleep(0.3), "the scores", LIMIT_S)

    def rate(self, load, count):
        """Samples per CPU-second over a backlog of so many. The system stands still while that is written."""
        with self.frozen():
            load.send(count)
        before = self.cpu_seconds()
        self.finish(load)
        return count / (self.cpu_seconds() - before)

    @contextmanager
    def frozen(self):
        root = psutil.Process(self.process.pid)
        root.suspend()
        try:
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                root.resume()


class Tocsin(System):
    def __init__(self, deployment):
        self.instance = deployment.start().wait_until_ready()
        self.process, self.metric = self.instance.process, self.instance.metric

    def has_scored(self, load):
        assert not self.metric("tocsin_rejected_total"), "samples were rejected"
        return self.metric("tocsin_samples_scored_total") >= load.samples


class Peer(System):
    def __init__(self, deployment, kind):
        self.deployment, settings = deployment, deployment.settings
        about = settings.bootstrap, deployment.input_topic, deployment.topics.scores, settings.publish_scores
        if kind in JVM_PEERS:
            jars = maven_jars("streams-peer-4.4.0", JVM_ARTIFACTS, "Kafka Streams and Random Cut Forest")
            program = [find_java(), *JVM_FLAGS, "-cp", jars / "*", Path(__file__).parent / "jvm/StreamsPeer.java"]
        else:
            program = [Path(sys.prefix, "peer/bin/python"), "-m", "benchmarks.peer"]
        self.process = subprocess.Popen([*program, kind, *about, deployment.prefix])

    def has_scored(self, load):
        assert self.process.poll() is None, "the peer has stopped"
        commits = self.deployment.committed(self.deployment.input_topic)
        return sum(commit.offset for commit in commits.values()) >= load.messages


def warmed_up(deployment, system, series, steps=WARM_UP_STEPS, **load_options):
    load = Load(deployment, series, **load_options)
    load.send(steps * series)
    system.finish(load)
    assert isinstance(system, Peer) or system.metric("tocsin_series_warming_up") == 0
    return load


@contextmanager
def running(deployment, kind="tocsin"):
    system = Tocsin(deployment) if kind == "tocsin" else Peer(deployment, kind)
    try:
        yield system
    finally:
        system.process.kill()
        system.process.wait()
