"""A seeded run of random faults against real Kafka, with the output compared to an unbroken replay.

python -m benchmarks.faults [--faults 50] [--seed 0]
"""

import argparse
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.deployment import Deployment
from tests.support.faults import CONFIG, FAULTS, Chaos
from tocsin.broker import Broker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, choices, seconds = random.Random(arguments.seed), random.Random(arguments.seed), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(0, Path(folder, "kafka")) as broker,
        Deployment(broker.bootstrap, Path(folder), CONFIG) as deployment,
    ):
        chaos = Chaos(deployment, broker, rng)
        while (done := sum(map(len, seconds.values()))) < arguments.faults:
            fault, began = choices.choice(FAULTS), time.monotonic()
            if (fault, len(chaos.running)) in (("scale_up", 3), ("scale_down", 1)):
                continue
            chaos.inflict(fault)
            seconds[fault].append(time.monotonic() - began)
            print(f"{done + 1:3} {fault:16} {seconds[fault][-1]:5.1f} s, {len(chaos.running)} running", flush=True)
        repeated_scores, repeated_alerts = chaos.verify()
        alerts = len(deployment.events("alerts", kind="anomaly")) - repeated_alerts
    for fault, times in seconds.items():
        print(f"{fault:16} {len(times):3} times, median {statistics.median(times):.1f} s until scoring went on")
    print(f"All {len(chaos.traffic.sent):,} scores and {alerts:,} alert events equal the replay's; none was rejected.")
    print(f"Repeated: {repeated_scores:,} scores and {repeated_alerts:,} alert events.")


if __name__ == "__main__":
    main()
