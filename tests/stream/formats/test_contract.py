"""What every topic format must do. A new format joins by adding its producer to producers.py."""

import random

import numpy as np
import pytest

from stream.formats import base
from stream.formats.registry import FORMATS
from stream.samples import describe
from tests.stream.cells import cells, decode
from tests.stream.formats.producers import PRODUCERS, Sample, decoder_like

T = 1_798_761_600_123
LABELS = {"host": "edge 7, süd=1", "job": "plant"}
SAMPLES = [Sample(f"pump {i % 2}", LABELS, T + 1001 * i, {"value": v}) for i, v in enumerate([41.7, -0.1, 1e300, 1e-9])]


def expected(samples):
    return [
        (describe(s.name, s.labels), *cell)
        for s in samples
        for c, v in s.values.items()
        for cell in [(c, s.time_ms, v)]
    ]


@pytest.fixture(params=PRODUCERS)
def producer(request):
    return PRODUCERS[request.param]


@pytest.fixture
def decoder(producer, registry):
    return decoder_like(producer.format, SAMPLES[0], registry)


def test_every_format_has_a_producer():
    assert {producer.format for producer in PRODUCERS.values()} == set(FORMATS)


def test_samples_come_out_as_they_went_in(producer, decoder):
    for _ in range(2):  # with nothing cached, then with all
        samples, rejected = decode(*map(producer.write, SAMPLES), decoder=decoder)
        assert (cells(samples), rejected) == (expected(SAMPLES), [])
        assert samples.origin.tolist() == [0, 1, 2, 3]
        assert len(samples.keys) == 2
        columns = samples.series, samples.channel, samples.time_ms, samples.value, samples.counter, samples.origin
        assert [column.dtype for column in columns] == [np.int32, np.int32, np.int64, float, bool, np.int64]


def test_no_records(decoder):
    samples, rejected = decode(decoder=decoder)
    assert (len(samples), list(samples.keys), rejected) == (0, [], [])


@pytest.mark.parametrize("producer", [name for name, one in PRODUCERS.items() if one.has_channels], indirect=True)
def test_channels(producer, registry):
    several = [sample._replace(values={"flow rate": sample.values["value"], "rpm": 1480.0}) for sample in SAMPLES]
    decoder = decoder_like(producer.format, several[0], registry)
    assert cells(decode(*map(producer.write, several), decoder=decoder).samples) == expected(several)


@pytest.mark.parametrize("producer", [name for name, one in PRODUCERS.items() if one.write_batch], indirect=True)
def test_a_bad_sample_costs_a_batch_only_itself(producer, decoder):
    batch = producer.write_batch([SAMPLES[0], SAMPLES[1]._replace(name="x" * 600), *SAMPLES[2:]])
    samples, rejected = decode(producer.write(SAMPLES[1]), batch, decoder=decoder)
    assert cells(samples) == expected([SAMPLES[1], SAMPLES[0], *SAMPLES[2:]])
    assert samples.origin.tolist() == [0, 1, 1, 1]
    assert rejected == [(1, "limit", "the name has over 512 characters")]


def test_bad_records_cost_their_neighbours_nothing(producer, decoder):
    first, second = map(producer.write, SAMPLES[:2])
    bad = [None, b"", b"\xff\xfe", first[:12], b'{"a":' + b"[" * 100_000, b"\xdd\xff\xff\xff\xff"]
    samples, rejected = decode(first, *bad, second, b" " * (base.MAX_MESSAGE_BYTES + 1), decoder=decoder)
    assert cells(samples) == expected(SAMPLES[:2])
    assert [record for record, _, _ in rejected] == [2, 3, 4, 5, 6, 8]
    assert rejected[-1][1] == "limit"


def test_tombstones_are_passed_over(producer, decoder):
    samples, rejected = decode(None, producer.write(SAMPLES[0]), None, decoder=decoder)
    assert (cells(samples), samples.origin.tolist(), rejected) == (expected(SAMPLES[:1]), [1], [])
    samples, rejected = decode(None, decoder=decoder)
    assert (len(samples), rejected) == (0, [])


def test_labels_in_any_order_are_one_series(producer, decoder):
    turned = SAMPLES[0]._replace(labels=dict(reversed(LABELS.items())))
    records = [producer.write(SAMPLES[0]), producer.write(SAMPLES[0] if producer.format == "avro" else turned)]
    assert len(decode(*records, decoder=decoder).samples.keys) == 1


def test_labels_past_the_limit_are_refused(producer, decoder):
    samples, rejected = decode(
        producer.write(SAMPLES[0]._replace(labels={**LABELS, "job": "x" * 20_000})), decoder=decoder
    )
    assert (list(samples.keys), [cause for _, cause, _ in rejected]) == ([], ["limit"])


def test_what_is_not_finite_is_missing(producer, decoder):
    odd = [SAMPLES[0]._replace(values={"value": value}) for value in (np.nan, np.inf, -np.inf)]
    samples, rejected = decode(*map(producer.write, odd), decoder=decoder)
    assert ([cell[3] for cell in cells(samples)], rejected) == ([None] * 3, [])


@pytest.mark.parametrize("read_as", FORMATS)
def test_a_record_in_the_wrong_format_is_told_what_it_looks_like(producer, read_as, registry):
    # The adapter's records are valid native ones.
    if read_as != producer.format and (producer.format, read_as) != ("prometheus", "native"):
        sample = SAMPLES[0]._replace(values={"flow": 1.5}) if producer.format == "json" else SAMPLES[0]
        samples, rejected = decode(producer.write(sample), decoder=decoder_like(read_as, SAMPLES[0], registry))
        assert len(samples) == 0
        assert f"looks like the {producer.format} format" in rejected[0][2]


def test_damaged_records_never_raise_or_harm_the_next(producer, decoder):
    rng, good = random.Random(0), producer.write(SAMPLES[0])
    records = []
    for _ in range(1500):
        record = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(5 * (producer.format == "avro"), len(record))
            record[at : at + rng.randint(0, 2)] = rng.choices(good + bytes(range(0, 256, 5)), k=rng.randint(0, 2))
        records += [bytes(record), good]
    samples, rejected = decode(*records, decoder=decoder)
    assert cells(samples.take(samples.origin % 2 == 1)) == expected(SAMPLES[:1]) * 1500
    assert (np.diff(samples.origin) >= 0).all()
    assert rejected
    assert all(record % 2 == 0 for record, _, _ in rejected)


def test_the_cache_is_bounded(producer, decoder, monkeypatch):
    monkeypatch.setattr(base, "MAX_CACHE_BYTES", 5000)
    many = [SAMPLES[0]._replace(name=f"pump {index}") for index in range(100)]
    assert cells(decode(*map(producer.write, many), decoder=decoder).samples) == expected(many)
    assert 0 < sum(len(cache) for cache in vars(decoder).values() if isinstance(cache, base.Keys)) < 30


def test_broken_json_is_not_taken_for_another_format():
    _, rejected = decode(b'{"name": "x", value: 3}')
    assert "looks like" not in rejected[0][2]
