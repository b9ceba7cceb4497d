"""tocsin beside Kafka Streams and Quix Streams, each with a cheap and a costly detector, on one broker in one run.

python -m benchmarks.pipeline [--only throughput|batched|latency ...] [--peers zscore|rcf|river|krcf ...]

`make bench` installs what it needs. CPU time is that of all of a system's processes, and not the broker's.
"""

from contextlib import contextmanager

import numpy as np
from aiokafka.structs import TopicPartition

from benchmarks.rig import INTERVAL_S, PATIENT, START_S, deployments, parser_with_broker, running, warmed_up
from stream.events import decode_event

SERIES = 1000
# Past the first window of every peer; for the z-score, until the JIT compiler has done its work.
WARM_UP_STEPS = {"tocsin": 300, "zscore": 3000, "rcf": 300, "river": 300, "krcf": 300}
ROUNDS = {"zscore": 9, "rcf": 3, "river": 3, "krcf": 3}
ROUND_SAMPLES = {"tocsin": 1_000_000, "zscore": 1_000_000, "rcf": 30_000, "river": 50_000, "krcf": 30_000}
PEERS = {
    "zscore": "Kafka Streams + z-score",
    "rcf": "Kafka Streams + RCF",
    "river": "Quix Streams + River",
    "krcf": "Quix Streams + krcf",
}
FORESTS = {"rcf", "krcf"}
QUICK = 'partitions = 1\nbatch_wait = "20ms"\n'
LATENCY_S = 15
# River pauses once in this many samples of a series. A run that is shorter would have one pause too many, or none.
WINDOW_STEPS = 250


def latency_ms(deployment, system, load, rate):
    """From just before a sample is sent until the broker has appended its score: p50, p95 and p99. Then the rate that
    was reached, and the share of a core that it took."""
    topic, wire = deployment.topics.scores, deployment.wire
    deployment.set_topic_config(topic, message_timestamp_type="LogAppendTime")
    starts, before = deployment.end_offsets(topic), system.cpu_seconds()
    seconds = max(LATENCY_S, WINDOW_STEPS * SERIES / rate)
    first_samples, sent_ms = load.send_paced(rate, seconds)
    reached = (load.samples - first_samples[0]) / seconds
    busy = (system.cpu_seconds() - before) / seconds
    system.finish(load)
    waits = []
    for partition, end in deployment.end_offsets(topic).items():
        tp, offset = TopicPartition(topic, partition), starts[partition]
        while offset < end:
            [fetched] = deployment.run(wire.fetch(wire.leader(tp), {tp: offset}, 0, "test"))
            offset = fetched.records.next_offset
            for value, appended_ms in zip(fetched.records.values[::7], fetched.records.times_ms[::7], strict=True):
                score = decode_event(value)
                time_s = score["timestamp"] // (1000 if "model" in score else 1)
                sample = (time_s - START_S) // INTERVAL_S * SERIES + int(score["labels"]["host"][5:])
                waits.append(appended_ms - sent_ms[np.searchsorted(first_samples, sample, "right") - 1])
    return *np.percentile(waits, [50, 95, 99]), reached, busy


@contextmanager
def started(new_deployment, kind, config, per_message):
    with new_deployment(PATIENT + config) as deployment, running(deployment, kind) as system:
        yield (
            system,
            warmed_up(deployment, system, SERIES, WARM_UP_STEPS[kind], keyed=kind != "tocsin", per_message=per_message),
        )


def print_latency(name, system, load, rate):
    p50, p95, p99, rate, busy = latency_ms(load.deployment, system, load, rate)
    print(f"    {name}, {rate:,.0f}/s: p50 {p50:.0f} ms, p95 {p95:.0f} ms, p99 {p99:.0f} ms, {busy:.0%} of a core")


def compare(new_deployment, peers, title, config, per_message, with_latency):
    """tocsin and each peer take turns, since a shared machine's speed drifts."""
    print(f"\n{title}")
    with started(new_deployment, "tocsin", config, per_message) as (tocsin, own_load):
        for kind in peers:
            with started(new_deployment, kind, config, per_message) as (peer, load):
                turns = (peer, load, ROUND_SAMPLES[kind]), (tocsin, own_load, ROUND_SAMPLES["tocsin"])
                rates = np.array([[system.rate(*given) for system, *given in turns] for _ in range(ROUNDS[kind])])
                (theirs, ours), ratios = np.median(rates, 0), rates[:, 1] / rates[:, 0]
                print(
                    f"  {PEERS[kind]:23} {theirs:9,.0f} samples per CPU-second; tocsin {ours:,.0f}:"
                    f" {np.median(ratios):.2f} times ({ratios.min():.2f} to {ratios.max():.2f})"
                )
                if with_latency and kind == "river":
                    print_latency("River at half its rate", peer, load, theirs / 2)
                    print_latency("tocsin at the same", tocsin, own_load, theirs / 2)
                    with started(new_deployment, "tocsin", QUICK, per_message) as quick:
                        print_latency("tocsin set for latency, at the same", *quick, theirs / 2)
        for share in (0.1, 0.5) if with_latency else ():
            print_latency(f"tocsin at {share:.0%} of its own rate", tocsin, own_load, share * ours)


def main() -> None:
    parser = parser_with_broker(__doc__)
    parser.add_argument("--only", nargs="+", choices=["throughput", "batched", "latency"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    parts = set(arguments.only or ["throughput", "batched", "latency"])
    with deployments(arguments.bootstrap) as new_deployment:
        if parts - {"batched"}:
            title = "One sample per message in, one score per message out"
            compare(new_deployment, arguments.peers, title, "", 1, "latency" in parts)
        if "batched" in parts:
            title = "100 samples per message in, only anomalous scores out"
            peers = [kind for kind in arguments.peers if kind not in FORESTS]  # whose cost is all in the detector
            compare(new_deployment, peers, title, 'publish_scores = "anomalous"', 100, False)


if __name__ == "__main__":
    main()
