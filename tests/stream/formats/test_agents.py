"""What is particular to Telegraf, the Prometheus adapter, Vector and OTLP."""

import pytest

from tests.stream.cells import RECORD_MS, cells, counters, decode
from tests.stream.formats.producers import as_json, as_protobuf, attributes, otlp_request

T = 1_798_761_600_000


def typed(samples):
    return [(*cell[1::2], counter) for cell, counter in zip(cells(samples), counters(samples), strict=True)]


def test_telegraf_passes_over_text():
    metrics = [{"name": "pump", "fields": {"on": True, "mode": "auto"}}, {"name": "log", "fields": {"line": "up"}}]
    samples, rejected = decode(*map(as_json, metrics), format="telegraf")
    assert (cells(samples), len(samples.keys), rejected) == ([("pump", "on", RECORD_MS, 1)], 1, [])


def test_prometheus_drops_empty_labels_and_reads_its_words():
    labels = {"__name__": "up", "job": "a", "zone": ""}
    records = [as_json({"labels": labels, "timestamp": "2027-01-01T00:00:00Z", "value": v}) for v in ("+Inf", "1")]
    assert cells(decode(*records, format="prometheus").samples) == [("up{job=a}", "value", T, v) for v in (None, 1)]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ({"kind": "absolute", "counter": {"value": 9}}, [("value", 9, True)]),
        ({"kind": "incremental", "counter": {"value": 9}}, [("value", 9, False)]),
        ({"kind": "incremental", "interval_ms": 3000, "counter": {"value": 9}}, [("value", 3, False)]),
        ({"kind": "absolute", "set": {"values": ["a", "b"]}}, [("value", 2, False)]),
        ({"kind": "absolute", "aggregated_histogram": {"count": 4, "sum": 2}}, [("rate", 4, True), ("mean", 2, True)]),
        (
            {"kind": "incremental", "distribution": {"samples": [{"value": 1, "rate": 3}, {"value": 5, "rate": 1}]}},
            [("rate", 4, False), ("mean", 2, False)],
        ),
        (
            {"kind": "incremental", "sketch": {"sketch": {"AgentDDSketch": {"count": 2, "sum": 3}}}},
            [("rate", 2, False), ("mean", 1.5, False)],
        ),
    ],
)
def test_vector_types(metric, expected):
    gauge = {"name": "temp", "namespace": "boiler", "kind": "absolute", "gauge": {"value": 7}}
    samples, rejected = decode(as_json({"name": "m", **metric}), b'{"log": {}}', as_json(gauge), format="vector")
    assert (typed(samples), rejected) == ([*expected, ("value", 7, False)], [])
    assert (cells(samples)[-1][0], samples.origin[-1]) == ("boiler_temp", 2)


def data(temporality=0, monotonic=False, **point):
    times = {"startTimeUnixNano": f"{T - 10_000}000000", "timeUnixNano": f"{T}000000"}
    extra = {"aggregationTemporality": temporality, "isMonotonic": monotonic}
    points = [times | point | {"attributes": attributes({"route": "/pay"})}]
    return {"dataPoints": points, **{key: value for key, value in extra.items() if value}}


@pytest.mark.parametrize("write", [as_json, as_protobuf])
@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ({"gauge": data(asInt="-3")}, [("value", -3, False)]),
        ({"gauge": data(asDouble=0.0)}, [("value", 0, False)]),
        ({"gauge": data(asDouble=1.5, flags=1)}, [("value", None, False)]),
        ({"sum": data(2, True, asInt="90211")}, [("value", 90211, True)]),
        ({"sum": data(2, asInt="5")}, [("value", 5, False)]),
        ({"sum": data(1, True, asInt="50")}, [("value", 5, False)]),
        ({"histogram": data(2, count="20", sum=5, bucketCounts=["9", "11"])}, [("rate", 20, True), ("mean", 5, True)]),
        ({"histogram": data(1, count="20", sum=5)}, [("rate", 2, False), ("mean", 0.25, False)]),
        ({"histogram": data(1)}, [("rate", 0, False), ("mean", None, False)]),
        ({"exponentialHistogram": data(1, count="20", sum=5, scale=2)}, [("rate", 2, False), ("mean", 0.25, False)]),
        ({"summary": data(count="20", sum=5)}, [("rate", 20, True), ("mean", 5, True)]),
    ],
)
def test_otlp_types(write, metric, expected):
    samples, rejected = decode(write(otlp_request([{"name": "m", **metric}, {"name": "no data"}])), format="otlp")
    assert (typed(samples), rejected) == (expected, [])
    assert {cell[::2] for cell in cells(samples)} == {("m{route=/pay}", T)}


def test_otlp_names_a_series_alike_in_both_encodings():
    values = {
        "a": {"arrayValue": {"values": [{"intValue": "-1"}, {"stringValue": "x"}]}},
        "b": {"boolValue": False},
        "c": {"doubleValue": 0.5},
        "d": {"kvlistValue": {"values": attributes({"k": "v"})}},
        "e": {"bytesValue": "AQI="},
        "f": {},
    }
    resource = [{"key": key, "value": value} for key, value in values.items()]
    request = otlp_request([{"name": "m", "gauge": data(asDouble=1)}], resource, scope="http")
    samples, _ = decode(as_json(request), as_protobuf(request), b"\n" + as_json(request), format="otlp")
    name = 'm{a=[-1,"x"], b=false, c=0.5, d={"k":"v"}, e=AQI=, otel.scope.name=http, route=/pay}'
    assert (cells(samples), samples.origin.tolist()) == ([(name, "value", T, 1)] * 3, [0, 1, 2])


def test_a_bad_otlp_point_costs_only_itself():
    request = otlp_request([{"name": "m", "gauge": data(asDouble=value)} for value in (1, "high", "NaN")])
    samples, rejected = decode(as_json(request), format="otlp")
    assert [cell[3] for cell in cells(samples)] == [1, None]
    assert "asDouble" in rejected[0][2]
