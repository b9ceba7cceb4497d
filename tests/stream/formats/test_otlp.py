"""The `otlp` format. Protobuf and JSON have separate readers, which must agree."""

import random

import pytest

from tests.stream.cells import cells, counters, decode
from tests.stream.formats.producers import as_json, as_protobuf, attributes, otlp_request

T = 1_798_761_600_000
both = pytest.mark.parametrize("write", [as_protobuf, as_json])
VALUES = [
    *({"stringValue": text} for text in ("", "süd")),
    *({"boolValue": truth} for truth in (True, False)),
    *({"intValue": number} for number in ("0", "-7")),
    {"doubleValue": 0.5},
    {"bytesValue": "AP8="},
    {"arrayValue": {"values": [{"intValue": "1"}, {"stringValue": "a"}]}},
    {"kvlistValue": {"values": [{"key": "k", "value": {"boolValue": True}}]}},
    {},
]


def random_request(rng):
    def some(**fields):
        return {key: value for key, value in fields.items() if rng.random() < 0.7}

    def pairs():
        return [{"key": key, "value": rng.choice(VALUES)} for key in rng.sample("abcd", rng.randint(0, 3))]

    def point(kind):
        head = some(attributes=pairs(), startTimeUnixNano=f"{T - 4000}000000", timeUnixNano=f"{T}000000")
        head["flags"] = int(rng.random() < 0.1)
        if kind in ("gauge", "sum"):
            return head | rng.choice([{}, {"asInt": str(rng.randint(-2, 2))}, {"asDouble": rng.choice([0, 2.5])}])
        return head | some(count=str(rng.randint(0, 3))) | ({"sum": 6} if kind == "summary" else some(sum=6))

    def metric(kind):
        data = {"dataPoints": [point(kind) for _ in range(rng.randint(0, 3))]}
        data |= {} if kind in ("gauge", "summary") else some(aggregationTemporality=rng.randint(1, 2))
        return {"name": kind, kind: data | (some(isMonotonic=True) if kind == "sum" else {})}

    kinds = rng.choices(["gauge", "sum", "histogram", "exponentialHistogram", "summary"], k=4)
    return otlp_request([{"name": "no data"}, *map(metric, kinds)], pairs(), rng.choice([None, "scope"]))


def test_protobuf_and_json_give_the_same_samples():
    requests = list(map(random_request, [random.Random(0)] * 200))
    from_proto, from_json = (decode(*map(write, requests), format="otlp") for write in (as_protobuf, as_json))
    assert len(from_proto.samples) > 1000
    assert (cells(from_proto.samples), from_proto.rejected) == (cells(from_json.samples), from_json.rejected)
    valueless = [
        record
        for record, request in enumerate(requests)
        for metric in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
        for point in (metric.get("gauge") or metric.get("sum") or {}).get("dataPoints", [])
        if not (point["flags"] or point.keys() & {"asInt", "asDouble"})
    ]
    assert [record for record, _, _ in from_proto.rejected] == sorted(set(valueless))
    assert counters(from_proto.samples) == counters(from_json.samples)


def gauge(name, **labels):
    return {"name": name, "gauge": {"dataPoints": [{"attributes": attributes(labels), "asInt": "1"}] * 2}}


def test_text_that_is_not_utf8_costs_only_its_points():
    metrics = [gauge("bad", host="SPOILT"), gauge("SPOILT"), gauge("good") | {"description": "SPOILT"}]
    samples, rejected = decode(as_protobuf(otlp_request(metrics)).replace(b"SPOILT", b"\xffPOILT"), format="otlp")
    assert [cell[0] for cell in cells(samples)] == ["good"] * 2
    assert rejected == [(0, "malformed", "an attribute is not valid protobuf (and 3 more in this record)")]


@both
def test_a_huge_resource_costs_only_its_points(write):
    request = otlp_request([gauge("lost")], attributes({"blob": "x" * 40_000}))
    request["resourceMetrics"] += otlp_request([gauge("good")])["resourceMetrics"]
    samples, rejected = decode(write(request), format="otlp")
    assert [cell[0] for cell in cells(samples)] == ["good"] * 2
    assert rejected == [(0, "limit", "a resource's attributes take over 32 KiB (and 1 more in this record)")]
