"""Three real brokers that replicate each other. Each is also a controller."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.settings import Settings
from tests.support.deployment import wait_for
from tocsin.broker import Broker, Quorum, kafka_jars

PROPERTIES = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # Or a broker that has once been frozen would lead nothing for five minutes.
    "leader.imbalance.check.interval.seconds": 5,
}


class Cluster:
    def __init__(self, folder):
        quorum = Quorum.of(3)
        self.brokers = {
            node: Broker(0, folder / str(node), PROPERTIES, quorum=quorum._replace(node=node)) for node in (1, 2, 3)
        }
        self.bootstrap = ",".join(broker.bootstrap for broker in self.brokers.values())

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        kafka_jars()  # or each thread would download them
        with ThreadPoolExecutor() as threads:  # none is ready before a majority runs
            list(threads.map(Broker.start, self.brokers.values()))

    def kill(self):
        """In a clean stop, the last would wait in vain for a majority to let it go."""
        for broker in self.brokers.values():
            if hasattr(broker, "process"):
                broker.process.kill()
            broker.stop()

    def wait_until_in_sync(self):
        def is_in_sync():
            with suppress(TocsinError), clients.admin(Settings(bootstrap=self.bootstrap)) as admin:
                partitions = [one for topic in admin.describe_topics() for one in topic["partitions"]]
                return all(len(one["isr_nodes"]) == len(one["replica_nodes"]) for one in partitions)

        wait_for(is_in_sync, "every replica to catch up")

    @contextmanager
    def frozen(self, node):
        process = self.brokers[node].process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)
