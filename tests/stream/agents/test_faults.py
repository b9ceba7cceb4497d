import random

import pytest

from tests.support.deployment import Deployment, wait_for
from tests.support.faults import CONFIG, FAULTS, Chaos
from tocsin.broker import Broker


@pytest.mark.kafka
def test_after_every_kind_of_fault_the_output_is_that_of_an_unbroken_replay(tmp_path):
    with Broker(0, tmp_path / "kafka") as broker, Deployment(broker.bootstrap, tmp_path, CONFIG) as deployment:
        chaos = Chaos(deployment, broker, random.Random(0))
        for fault in FAULTS:
            chaos.inflict(fault)
        chaos.verify()

        broker.stop()
        [instance] = chaos.running
        wait_for(lambda: "unreachable" in instance.log.rpartition("again")[2], "the outage in the log")
        assert instance.stop() == 0
        assert "Traceback" not in instance.log
