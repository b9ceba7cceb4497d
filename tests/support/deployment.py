"""A deployment of its own on a shared broker: its topics, its instances, and what they publish."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

import kafka
import psutil
from aiokafka.structs import TopicPartition
from kafka.admin import ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from stream.events import decode_event
from stream.kafka import clients
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.kafka.wire import Wire
from stream.settings import load_settings
from tocsin.broker import free_port

# Far more than anything takes, even while Numba compiles on a busy machine.
LIMIT_S = float(os.environ.get("TOCSIN_TEST_LIMIT_S", 240))


class Impatience(AssertionError):
    pass


def wait_for(condition, what, limit_s=LIMIT_S):
    """The condition's first true value."""
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Impatience(f"waited {limit_s} s for {what}")
        time.sleep(0.2)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Instance:
    """One `tocsin run`."""

    def __init__(self, deployment, *flags, **variables):
        self.port = free_port()
        self.log_file = deployment.folder / f"run-{len(deployment.instances)}.log"
        with self.log_file.open("w") as log:
            command = ("run", "--http-port", self.port, *flags)
            self.process = deployment.spawn(*command, variables=variables, stdout=log, stderr=log)

    @property
    def log(self):
        return self.log_file.read_text()

    def get(self, path):
        """The status and the body; 0 while nothing listens."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            assert self.process.poll() is None, f"tocsin run exited with {self.process.returncode}:\n{self.log}"
            return 0, ""

    def wait_until_ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200, f"/readyz; see {self.log_file}")
        return self

    def metric(self, name, **labels):
        """The sum of the samples of /metrics that have this name and these labels."""
        own = "\n".join(line for line in self.get("/metrics")[1].splitlines() if line.startswith(name))
        samples = (s for family in text_string_to_metric_families(own) for s in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def workers(self):
        return [child for child in psutil.Process(self.process.pid).children(recursive=True) if not is_gone(child)]

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(LIMIT_S)


class Deployment:
    """Its prefix and input topic are unique. `config` is more of tocsin.toml, with keys before tables."""

    def __init__(self, bootstrap, folder, config="", input_partitions=None):
        self.folder, self.prefix = folder, f"t{uuid.uuid4().hex[:8]}"
        self.input_topic = f"{self.prefix}-in"
        self.instances = []
        self._read, self._decoded, self._offsets = defaultdict(list), defaultdict(list), defaultdict(int)
        folder.mkdir(parents=True, exist_ok=True)
        inputs = "" if "[[input]]" in config else f'[[input]]\ntopics = ["{self.input_topic}"]'
        text = f'bootstrap = "{bootstrap}"\nprefix = "{self.prefix}"\nmodel_store = "{folder / "models"}"\n'
        (folder / "tocsin.toml").write_text(text + config.replace("$PREFIX", self.prefix) + f"\n{inputs}\n")
        self.settings = load_settings(folder / "tocsin.toml")
        self.topics = Topics.of(self.settings)
        partitions = input_partitions or self.settings.partitions
        ensure_topics(self.settings.model_copy(update={"partitions": partitions}), {self.input_topic: {}})
        ensure_topics(self.settings, own_configs(self.settings))
        self._loop = asyncio.Runner()
        self.wire = self._loop.run(Wire(self.settings, [self.input_topic, *self.topics], LIMIT_S).__aenter__())

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for instance in self.instances:
            status = instance.process.poll()
            instance.process.kill()
            instance.process.wait()
            if failure:
                print(f"--- {instance.log_file}, exit status {status}\n{instance.log[-6000:]}")
        self.run(self.wire.__aexit__())
        self._loop.close()
        with suppress(Exception), clients.admin(self.settings) as admin:
            admin.delete_topics([topic for topic in admin.list_topics() if topic.startswith(self.prefix)])

    def run(self, coroutine):
        return self._loop.run(coroutine)

    def spawn(self, *arguments, variables={}, **options):  # noqa: B006
        """Start a tocsin command with this deployment's settings."""
        environment = {key: value for key, value in os.environ.items() if not key.startswith("TOCSIN_")}
        command = [sys.executable, "-m", "tocsin", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environment | variables, text=True, **options)

    def tocsin(self, *arguments):
        """Run a command to its successful end, and return its output."""
        process = self.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=LIMIT_S)
        assert process.returncode == 0, errors
        return output

    def start(self, *flags, **variables):
        self.instances.append(Instance(self, *flags, **variables))
        return self.instances[-1]

    def send(self, messages, keys=None, topic=None, partition=None):
        """Messages that are not bytes go as JSON. Without keys or a partition, they are dealt to all in turn."""
        topic = topic or self.input_topic
        values = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
        if not self.wire.partition_count(topic):
            self.run(self.wire.watch([topic]))
        if keys is None and partition is None:
            count = self.wire.partition_count(topic)
            batches = [b for own in range(count) for b in self.wire.batches(topic, values[own::count], partition=own)]
        else:
            batches = self.wire.batches(topic, values, keys, partition)
        self.run(self.wire.send(batches))

    def producer(self, **options):
        """An ordinary client, as a user's program would have."""
        return kafka.KafkaProducer(bootstrap_servers=clients.servers(self.settings), **options)

    def raw(self, topic):
        """The value of every record that the topic has had so far."""
        behind = [TopicPartition(topic, partition) for partition in range(self.wire.partition_count(topic))]
        while behind:
            tp = behind[0]
            for fetched in self.run(self.wire.fetch(self.wire.leader(tp), {tp: self._offsets[tp]}, 0, "test")):
                self._read[topic] += fetched.records.values
                self._offsets[tp] = fetched.records.next_offset
                if fetched.records.next_offset >= fetched.end_offset:
                    behind.pop(0)
        return self._read[topic]

    def events(self, kind, /, at_least=0, **fields):
        """Those of "scores", "alerts" or "rejected" that have these fields, once there are so many."""
        topic, decoded, found = getattr(self.topics, kind), self._decoded[kind], []

        def are_enough():
            self.check_instances()
            decoded.extend(map(decode_event, self.raw(topic)[len(decoded) :]))
            found[:] = [event for event in decoded if fields.items() <= event.items()] if fields else decoded
            return len(found) >= at_least

        wait_for(are_enough, f"{at_least} {kind} with {fields}")
        return found

    def firing(self):
        """The alerts that have not ended, by id."""
        alerts = self.events("alerts")
        ended = {alert["id"] for alert in alerts if alert["state"] == "resolved"}
        return {alert["id"]: alert for alert in alerts if alert["id"] not in ended}

    def until(self, kind, is_wanted, identity, identities):
        """The wanted events, once these are all among them or the wait is over."""
        with suppress(Impatience):
            wait_for(lambda: identities <= set(map(identity, self.events(kind))), kind)
        return list(filter(is_wanted, self.events(kind)))

    def check_instances(self):
        for instance in self.instances:
            assert (instance.process.poll() or 0) <= 0, f"tocsin run failed:\n{instance.log}"

    def set_topic_config(self, topic, **configs):
        resource = ConfigResource("topic", topic, {key.replace("_", "."): str(value) for key, value in configs.items()})
        with clients.admin(self.settings) as admin:
            admin.alter_configs([resource])

    def end_offsets(self, topic):
        with closing(clients.consumer(self.settings)) as consumer:
            topic_partitions = [
                kafka.TopicPartition(topic, partition) for partition in range(self.wire.partition_count(topic))
            ]
            return {tp.partition: offset for tp, offset in consumer.end_offsets(topic_partitions).items()}

    def committed(self, topic):
        """The group's offset and metadata for each partition that has them."""
        with clients.admin(self.settings) as admin:
            offsets = clients.about_group(admin.list_group_offsets, self.prefix)
        return {tp.partition: commit for tp, commit in offsets.items() if tp.topic == topic}
