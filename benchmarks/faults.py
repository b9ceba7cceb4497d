"""A seeded run of random faults against three Kafka brokers, with the output compared to an unbroken replay.

python -m benchmarks.faults [--faults 200] [--seed 0] [--keep FOLDER]
"""

import argparse
import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.deployment import Deployment
from tests.support.faults import CONFIG, FAULTS, Chaos, is_touched
from tests.support.oracle import alert_of

STEP_S = 0.1  # all output is kept in memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", metavar="FOLDER", help="a new folder for the logs and the brokers' data")
    arguments = parser.parse_args()
    rng, choices, seconds = random.Random(arguments.seed), random.Random(arguments.seed), defaultdict(list)
    with (
        nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder, "kafka")) as cluster,
        Deployment(cluster.bootstrap, Path(folder).resolve(), CONFIG) as deployment,
        Chaos(deployment, cluster, rng, STEP_S) as chaos,
    ):
        while (done := sum(map(len, seconds.values()))) < arguments.faults:
            fault, began = choices.choice(FAULTS), time.monotonic()
            if (fault, len(chaos.running)) in (("scale_up", 3), ("scale_down", 1)):
                continue
            chaos.inflict(fault)
            seconds[fault].append(time.monotonic() - began)
            print(f"{done + 1:3} {fault:20} {seconds[fault][-1]:5.1f} s, {len(chaos.running)} running", flush=True)
        for fault, times in seconds.items():
            print(f"{fault:20} {len(times):3} times, median {statistics.median(times):.1f} s until scoring went on")
        print(
            f"A frozen broker paused scoring for a median of {statistics.median(chaos.frozen_s or [0]):.1f} s,", end=""
        )
        print(f" and {max(chaos.frozen_s, default=0):.1f} s at most.")
        chaos.settle()
        alerts = deployment.events("alerts")
        print(f"Every series is being scored, and all {len({one['id'] for one in alerts}):,} alerts have ended.")
        repeated_scores, repeated_alerts = chaos.verify()
        compared = deployment.events("alerts", kind="anomaly")
        events = {alert_of(one) for one in compared if not is_touched(one["name"])}
        restarts = sum(instance.log.count("restarting the work") for instance in deployment.instances)
    print(f"Of the series that no rule change or wrong clock touched, all {len(chaos.traffic.sent):,} scores", end="")
    print(f" and {len(events):,} alert events equal the replay's, and no sample was rejected.")
    print(f"Repeated: {repeated_scores:,} scores and {repeated_alerts:,} alert events.")
    print(f"The stall guard restarted work {restarts} times.")


if __name__ == "__main__":
    main()
