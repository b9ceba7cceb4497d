"""From a real Prometheus, through `tocsin receive` and `tocsin run`, to scores."""

import signal
import time
from contextlib import ExitStack

import psutil

from tests.stream.cells import cells, counters
from tests.support.deployment import Deployment, wait_for
from tests.support.programs import get
from tests.tocsin.receiving.scraping import exporter, prometheus
from tests.tocsin.receiving.senders import STALE, received, receiver
from tocsin.broker import Broker


def through_an_outage(folder, outage_s=0, freeze=False, **options):
    """Kafka is away for this long once the receiver has noticed. Returns how many samples were taken meanwhile."""
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(0, folder / "kafka"))
        deployment = stack.enter_context(Deployment(broker.bootstrap, folder))
        instance = deployment.start().wait_until_ready()  # before the receiver has made its topic
        server, target = stack.enter_context(receiver(deployment)), stack.enter_context(exporter())
        stored = stack.enter_context(prometheus(folder, target.address, server.url, **options))

        def latest(name):
            samples = received(deployment)
            found = zip(cells(samples), counters(samples), samples.value, strict=True)
            return [None, *((kind, value.tobytes()) for cell, kind, value in found if cell[0].startswith(name))][-1]

        wait_for(lambda: (latest("scrapes{") or [None])[0] and latest("disks_total")[0] is False, "the stated types")
        target.has_passing = False
        wait_for(lambda: latest("passing")[1] == STALE, "a stale marker")

        before = len(stored("up"))
        if freeze:
            (java := psutil.Process(broker.process.pid)).send_signal(signal.SIGSTOP)
        else:
            broker.stop()
        try:
            wait_for(lambda: get(f"{server.url}/readyz")[0] == 503, "the receiver to notice")
            refusal = server.write(1)
            time.sleep(outage_s)
        finally:
            java.send_signal(signal.SIGCONT) if freeze else broker.start()
        assert (refusal.status, refusal.body[:21]) == (503, b"cannot write to Kafka")
        during, sent = len(stored("up")) - before, stored("scrapes")

        def taken():
            return {cell[2:] for cell in cells(received(deployment)) if cell[0].startswith("scrapes{")}

        wait_for(lambda: max(taken()) >= sent[-1], "Prometheus to catch up")
        assert set(sent) <= taken()

        def scored():
            return [score["timestamp"] for score in deployment.events("scores", name="disks_total")]

        wait_for(lambda: max(scored(), default=0) >= sent[-1][0], "the scores")
        assert {time_ms for time_ms, _ in sent} <= set(scored())
        assert not deployment.events("rejected")
        assert instance.stop() == 0
        return during


def test_types_and_stale_markers_arrive_and_stopping_kafka_loses_no_sample(tmp_path):
    assert through_an_outage(tmp_path) >= 5
