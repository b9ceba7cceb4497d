"""CPU time per sample of each topic format's decoder, beside native JSON's: `python -m benchmarks.formats`."""

import json
import time
from functools import partial

import numpy as np

from stream.encode import Encoder
from stream.events import Scores
from tests.stream.formats.producers import PRODUCERS, Sample, decoder_like, mock_registry

SAMPLES, SERIES, OTLP_BATCH, ROUNDS = 5000, 1000, 100, 20
REFERENCE = "native JSON"


def samples_with(channels: list[str]) -> list[Sample]:
    """Values of full precision and a time of its own for each sample, so that no cache of either can help."""
    values = np.random.default_rng(0).normal(50, 10, (SAMPLES, len(channels))).tolist()
    return [
        Sample(
            "queue_depth",
            {"host": f"mq-{index % SERIES}", "job": "broker", "region": "eu-north"},
            1_798_761_600_000 + 7 * index,
            dict(zip(channels, row, strict=True)),
        )
        for index, row in enumerate(values)
    ]


def jobs_for(samples: list[Sample], registry) -> dict:
    jobs = {}
    for name, producer in PRODUCERS.items():
        if len(samples[0].values) > 1 and not producer.has_channels:
            continue
        if producer.format == "otlp":  # the collector never sends points singly
            records = [producer.write_batch(samples[at : at + OTLP_BATCH]) for at in range(0, SAMPLES, OTLP_BATCH)]
        else:
            records = list(map(producer.write, samples))
        jobs[name] = partial(decoder_like(producer.format, samples[0], registry).decode, records, np.zeros(SAMPLES))
        decoded = jobs[name]()
        assert decoded.samples.value.tolist() == [value for sample in samples for value in sample.values.values()]

    decode, records, times = jobs[REFERENCE].func, *jobs[REFERENCE].args
    spoiled = [record[:-9] if index % 100 == 0 else record for index, record in enumerate(records)]
    jobs["native JSON, 1% cut short"] = partial(decode, spoiled, times)
    jobs["json.loads alone, for scale"] = lambda: list(map(json.loads, records))

    cells = jobs[REFERENCE]().samples
    first, flags = np.arange(0, len(cells) + 1, len(samples[0].values)), np.zeros(SAMPLES, bool)
    channel = np.array(cells.channels, object)[cells.channel]
    scores = Scores(
        np.array(list(cells.keys), object)[cells.series[first[:-1]]],
        "cs-lstm@v1",
        cells.time_ms[first[:-1]],
        cells.value[:SAMPLES],
        flags,
        flags,
        first,
        channel,
        *[cells.value] * 4,
    )
    return jobs | {f"encoding scores as {kind}": partial(Encoder(kind).scores, scores) for kind in ("json", "msgpack")}


def main() -> None:
    for channels in (["value"], ["flow", "rpm", "current", "pressure"]):
        with mock_registry() as registry:
            jobs = jobs_for(samples_with(channels), registry)
        seconds = dict.fromkeys(jobs, np.inf)
        for _ in range(ROUNDS):
            for name, job in jobs.items():
                start = time.process_time()
                job()
                seconds[name] = min(seconds[name], time.process_time() - start)
        print(f"\n{f'{len(channels)} channel(s)':30} µs/sample  x {REFERENCE}")
        for name, best in seconds.items():
            print(f"{name:30} {best / SAMPLES * 1e6:9.2f}  {best / seconds[REFERENCE]:5.2f}")


if __name__ == "__main__":
    main()
