"""What the bodies of remote write mean."""

import itertools
import random

import numpy as np
import pytest

from stream.formats.inputs import Input
from stream.formats.received import Received, encode_received
from stream.formats.remote_write import V1, V2, MetricType
from tests.stream.cells import cells, counters, decode
from tests.tocsin.receiving.senders import (
    COUNTER,
    GAUGE,
    GAUGEHISTOGRAM,
    HISTOGRAM,
    INFO,
    STALE,
    SUMMARY,
    Series,
    field,
    write_request,
)
from tocsin.receiving import limits, metadata
from tocsin.receiving.limits import Refusal
from tocsin.receiving.metadata import Families, Statement
from tocsin.receiving.remote_write import RemoteWrite

T = 1_798_761_600_123
UP = Series({"__name__": "up", "job": "node"}, [(T, 1)])
VARIANTS = {1: V1, 2: V2}
both = pytest.mark.parametrize("version", VARIANTS)


def read(version, *series, families=None, **more):
    return RemoteWrite(families or Families()).read(write_request(version, *series, **more), VARIANTS[version])


def through_kafka(samples):
    samples, rejected = decode(*encode_received(samples), decoder=Received(Input()))
    assert not rejected
    return samples


@both
def test_samples_come_out_as_they_went_in(version):
    load = Series({"zone": "süd", "__name__": "load", "empty": ""}, [(0, 0), (T, -1.5), (T + 1, np.inf)], exemplars=2)
    content = read(version, UP, Series({"__name__": "bare"}), load)
    assert cells(through_kafka(content.samples)) == [
        ("up{job=node}", "value", T, 1),
        *(("load{zone=süd}", "value", *cell) for cell in [(0, 0), (T, -1.5), (T + 1, None)]),
    ]
    assert (content.bad, counters(content.samples)) == ([], [None] * 4)
    assert content.counts == ({"Samples": 4, "Histograms": 0, "Exemplars": 2} if version == 2 else {})


@both
def test_native_histograms_are_a_count_and_a_sum(version):
    running, gauge = ({"__name__": name} for name in ("latency", "queue_age"))
    series = Series(running, histograms=[(T, 4, 10, 0), (T + 1, 4.5, 11, 2)]), Series(gauge, histograms=[(T, 4, 10, 3)])
    samples = through_kafka(read(version, UP, *series).samples)
    assert cells(samples)[1:] == [
        *[("latency", "rate", T, 4), ("latency", "mean", T, 10)],
        *[("latency", "rate", T + 1, 4.5), ("latency", "mean", T + 1, 11)],
        *[("queue_age", "rate", T, 4), ("queue_age", "mean", T, 2.5)],
    ]
    assert counters(samples) == [None, True, True, True, True, False, False]


@both
@pytest.mark.filterwarnings("error")
def test_a_stale_marker_keeps_its_bits_and_no_other_nan_gets_them(version):
    series = UP._replace(samples=[(T, STALE), (T + 1, np.nan)]), Series({"__name__": "h"}, (), [(T, 0, STALE, 0)])
    samples = through_kafka(read(version, *series).samples)
    assert [value.tobytes() == STALE for value in samples.value] == [True, False, True, True]


TYPED = [
    ("node_forks", COUNTER, {"node_forks": True}),
    ("jobs", COUNTER, {"jobs_total": True, "jobs_created": False}),
    ("disks_total", GAUGE, {"disks_total": False}),
    ("wait", HISTOGRAM, {"wait_count": True, "wait_sum": True, "wait_bucket": True, "wait_created": False}),
    ("age", GAUGEHISTOGRAM, {"age_bucket": False, "age_gcount": False}),
    ("gc", SUMMARY, {"gc": False, "gc_count": True, "gc_sum": True}),
    ("batch_count", SUMMARY, {"batch_count": False, "batch_count_count": True}),
    ("build", INFO, {"build_info": False}),
    ("untyped_total", 0, {"untyped_total": None}),
]


@both
@pytest.mark.parametrize(("family", "type", "expected"), TYPED)
def test_stated_types_say_what_is_a_counter(version, family, type, expected):
    def labels(name):
        return {"__name__": name} | ({"quantile": "0.5"} if (name, type) == (family, SUMMARY) else {})

    protocol = RemoteWrite(families := Families())
    body = write_request(version, *(Series(labels(name), [(T, 1)], type=type) for name in expected))
    if version == 1:
        assert set(counters(protocol.read(body, V1).samples)) == {None}
        for statement in read(1, metadata=[(family, type)]).statements:
            families.learn(statement, T)
    assert counters(through_kafka(protocol.read(body, VARIANTS[version]).samples)) == list(expected.values())


def test_a_family_does_not_lend_its_type_to_another_with_a_longer_name():
    families = Families()
    families.learn(Statement("queue", MetricType.GAUGE), T)
    assert families.type_of("queue_total") == families.type_of("queue_count") == MetricType.UNKNOWN


@pytest.mark.parametrize(("later_ms", "expected"), [(60_000, 0), (metadata.DISPUTE_MS, COUNTER)])
def test_statements_that_disagree_give_one_answer_in_any_order(later_ms, expected):
    stated = [(GAUGE, T - 1), (GAUGE, T), (COUNTER, T + later_ms)]
    for order in itertools.permutations(stated):
        families = Families()
        for type, time_ms in order:
            families.learn(Statement("x", MetricType(type)), time_ms)
        assert families.type_of("x") == expected


@both
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (Series({"job": "node"}, [(T, 1)]), "no name"),
        (Series([("__name__", "x"), ("a", "1"), ("a", "2")], [(T, 1)]), "repeated name"),
        (Series({"__name__": "x", "": "1"}, [(T, 1)]), "empty or repeated"),
        (Series({"__name__": "x", "a": b"\xff"}, [(T, 1)]), "utf-8"),
        (Series({"__name__": "x", "a": "y" * 100_000}, [(T, 1)]), "over 16 KiB"),
        (Series({"__name__": "x"}, (), [(2**62, 1, 1, 0)]), "years 1 to 9999"),
    ],
)
def test_a_bad_series_costs_only_itself(version, bad, words):
    content = read(version, bad, UP)
    assert cells(content.samples) == [("up{job=node}", "value", T, 1)]
    assert words.lower() in content.complaint.lower()
    assert version == 1 or content.counts == {"Samples": 1, "Histograms": 0, "Exemplars": 0}


@pytest.mark.parametrize("refs", [b"\x01", b"\x01\x63"])
def test_a_bad_reference_costs_only_its_series(refs):
    body = write_request(2, UP) + field(5, field(1, refs) + field(2, field(2, T)))
    content = RemoteWrite(Families()).read(body, V2)
    assert (len(content.samples), "labels_refs" in content.complaint) == (1, True)


@both
def test_a_body_of_the_other_version_is_not_taken_for_an_empty_one(version):
    with pytest.raises(Refusal, match="other version"):
        RemoteWrite(Families()).read(write_request(version, UP), VARIANTS[3 - version])


def test_requests_that_stand_for_too_much_are_refused(monkeypatch):
    shared = Series({"__name__": "x", "a": "y" * 15_000}, [(T, 1)] * 20_000)
    with pytest.raises(Refusal, match="256 MiB of names and labels"):
        read(2, shared)
    monkeypatch.setattr(limits, "MAX_SAMPLES", 10)
    with pytest.raises(Refusal, match="10 samples"):
        read(1, UP._replace(samples=[(T, 1)] * 11))


@both
def test_damaged_bodies_are_refused_or_read_and_harm_no_later_one(version):
    rng, protocol = random.Random(0), RemoteWrite(Families())
    good, outcomes = write_request(version, UP, Series({"__name__": "h"}, (), [(T, 4, 10, 0)], 3, 1)), set()
    for _ in range(1000):
        body = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            body[rng.randrange(len(body))] = rng.randrange(256)
        try:
            outcomes.add(bool(protocol.read(bytes(body), VARIANTS[version]).bad))
        except Refusal as refusal:
            outcomes.add(refusal.status)
    assert outcomes == {False, True, 400}
    assert cells(protocol.read(good, VARIANTS[version]).samples)[0] == ("up{job=node}", "value", T, 1)


def test_a_stray_record_in_the_topic_costs_only_itself():
    [record] = encode_received(read(1, UP).samples)
    samples, rejected = decode(b'{"name": "x", "value": 1}', record[:-3], None, record, decoder=Received(Input()))
    assert (samples.origin.tolist(), [record for record, *_ in rejected]) == ([3], [0, 1])
