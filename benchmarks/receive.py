"""Each way in that costs more than native JSON, from there to scores, beside Quix Streams with River; and an outage.

python -m benchmarks.receive [--only throughput|outage ...]

Needs the peer that `make bench` installs. CPU time is that of all of a system's processes, `tocsin receive` included.
"""

import gzip
import json
import statistics
import tempfile
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.rig import PATIENT, Load, deployments, parser_with_broker, running
from tests.stream.formats.producers import PRODUCERS, Sample, flat_schema, mock_registry
from tests.tocsin.receiving.senders import HEADERS, Series, post, receiver, snappy, write_request
from tests.tocsin.receiving.test_prometheus import through_an_outage

SERIES = REQUEST_SAMPLES = 1000
WARM_UP_STEPS = {"river": 300, "tocsin": 120}
ROUNDS, ROUND_SAMPLES = 3, {"river": 50_000, "tocsin": 150_000}
OUTAGE_S = 60


def samples_of(messages):
    parsed = json.loads(b"[%b]" % b",".join(messages))
    return [Sample(one["name"], one["labels"], 1000 * one["timestamp"], {"value": one["value"]}) for one in parsed]


def remote_write(version):
    def request(samples):
        series = (Series({"__name__": s.name, **s.labels}, [(s.time_ms, s.values["value"])]) for s in samples)
        return "/api/v1/write", snappy(write_request(version, *series)), HEADERS[version]

    return request


def otlp_http(samples):
    body = gzip.compress(PRODUCERS["OTLP protobuf"].write_batch(samples), 1)
    return "/v1/metrics", body, {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


class Posted(Load):
    def __init__(self, deployment, url, request):
        super().__init__(deployment, SERIES)
        self.url, self.request = url, request

    def send(self, count):
        for _ in range(count // REQUEST_SAMPLES):
            path, body, headers = self.request(samples_of(self.next_messages(REQUEST_SAMPLES)))
            assert post(self.url + path, body, headers).status in (200, 204)


class Produced(Load):
    def __init__(self, deployment, producer, per_record):
        super().__init__(deployment, SERIES)
        self.write = producer.write_batch or (lambda samples: producer.write(*samples))
        self.per_record, self.batch_samples = per_record, max(1, self.batch_samples // per_record)

    def next_messages(self, count):
        return list(map(self.write, batched(samples_of(super().next_messages(count)), self.per_record, strict=True)))


class Way(NamedTuple):
    name: str
    request: object = None  # to `tocsin receive`; or else
    producer: str = ""
    per_record: int = 100


WAYS = [
    Way("remote write 1.0", remote_write(1)),
    Way("remote write 2.0", remote_write(2)),
    Way("OTLP/HTTP protobuf", otlp_http),
    Way("OTLP protobuf in a topic", producer="OTLP protobuf"),
    Way("Avro in a topic", producer="Avro", per_record=1),
]


def measure(kind, system, load, receiver_cpu_s=float):
    """Samples per CPU-second, and the receiver's share of that time."""
    load.send(WARM_UP_STEPS[kind] * SERIES)
    system.finish(load)
    rounds, count = [], ROUND_SAMPLES[kind]
    for _ in range(ROUNDS):
        before = receiver_cpu_s()
        scoring_s = count / system.rate(load, count)
        receiving_s = receiver_cpu_s() - before
        rounds.append((count / (scoring_s + receiving_s), receiving_s / (scoring_s + receiving_s)))
    return statistics.median_low(rounds)


def peer_rate(new_deployment, per_message):
    with new_deployment(PATIENT) as deployment, running(deployment, "river") as system:
        return measure("river", system, Load(deployment, SERIES, keyed=True, per_message=per_message))[0]


def own_rate(new_deployment, way):
    with ExitStack() as stack:
        config = PATIENT
        if way.producer:
            config += f'[[input]]\ntopics = ["$PREFIX-in"]\nformat = "{PRODUCERS[way.producer].format}"\n'
        if way.producer == "Avro":
            registry, example = stack.enter_context(mock_registry()), Sample("", {"host": 0, "region": 0}, 0, ["value"])
            registry.answers["/schemas/ids/1"] = {"schema": json.dumps(flat_schema(example))}
            config += f'schema_registry = "{registry.url}"\n'
            config += 'fields = {name_field = "metric", time = "ts", labels = ["host", "region"], values = ["value"]}'
        deployment = stack.enter_context(new_deployment(config))
        server = stack.enter_context(receiver(deployment)) if way.request else None
        system = stack.enter_context(running(deployment))
        if server is None:
            return measure("tocsin", system, Produced(deployment, PRODUCERS[way.producer], way.per_record))
        load, process = Posted(deployment, server.url, way.request), psutil.Process(server.pid)
        return measure("tocsin", system, load, lambda: sum(process.cpu_times()[:2]))


def main() -> None:
    parser = parser_with_broker(__doc__)
    parser.add_argument("--only", nargs="+", choices=["throughput", "outage"], default=["throughput", "outage"])
    arguments = parser.parse_args()
    if "throughput" in arguments.only:
        with deployments(arguments.bootstrap) as new_deployment:
            peers = {per_message: peer_rate(new_deployment, per_message) for per_message in (1, 100)}
            for per_message, rate in peers.items():
                print(f"Quix Streams + River, {per_message} JSON sample(s) a message: {rate:,.0f} per CPU-second")
            for way in WAYS:
                rate, share = own_rate(new_deployment, way)
                times = f"{rate / peers[way.per_record]:.1f} times the peer with {way.per_record} a message"
                print(f"{way.name}: {rate:,.0f} per CPU-second, {share:.0%} of it in receive; {times}", flush=True)
    for freeze in (False, True) if "outage" in arguments.only else ():
        with tempfile.TemporaryDirectory(prefix="tocsin-benchmark-") as folder:
            scrapes = through_an_outage(Path(folder), OUTAGE_S, freeze)
        how = "frozen" if freeze else "stopped"
        print(f"Kafka {how} for over {OUTAGE_S} s: {scrapes} scrapes meanwhile, all scored, none rejected", flush=True)


if __name__ == "__main__":
    main()
