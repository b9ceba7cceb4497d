"""What real senders sent, as `make senders` recorded it: Telegraf 1.41, Collector 0.165 and Prometheus 3.17."""

from pathlib import Path

import pytest

from stream.formats.remote_write import V1, V2
from tests.stream.cells import cells, counters, decode
from tocsin.receiving.limits import inflate
from tocsin.receiving.metadata import Families
from tocsin.receiving.otlp import JSON, PROTOBUF, OtlpHttp
from tocsin.receiving.remote_write import RemoteWrite

FIXTURES = Path(__file__).parents[2] / "fixtures/senders"


def recorded(name):
    return (FIXTURES / name).read_bytes()


def from_topic(record, format):
    samples, rejected = decode(record, format=format)
    assert not rejected
    return samples


def from_request(body, protocol, encoding, variant):
    content = protocol.read(inflate(body, encoding), variant)
    assert not content.bad
    return content.samples


def values(samples):
    assert ((samples.time_ms > 1.7e12) & (samples.time_ms < 4e12)).all(), "the times were read in another unit"
    return {(series, channel): value for series, channel, _, value in cells(samples)}


def test_telegraf_gives_the_same_values_in_every_format():
    written = values(from_request(recorded("telegraf.remote-write"), RemoteWrite(Families()), "snappy", V1))
    expected = {series[4:].partition("{")[0]: value for (series, _), value in written.items() if series[:4] == "mem_"}
    assert expected["used_percent"] == pytest.approx(100 * expected["used"] / expected["total"])
    for name, format in {"influx": "influx", "json": "telegraf", "msgpack": "telegraf"}.items():
        series = f"{name}_mem{{host=edge-7}}"
        found = values(from_topic(recorded(f"telegraf.{name}"), format))
        assert found == {(series, c): v for c, v in expected.items()}


@pytest.mark.parametrize("way", ["otlp_proto", "otlp_json", "http_proto", "http_json"])
def test_the_collector(way):
    sent, variant = recorded(f"collector.{way}"), JSON if "json" in way else PROTOBUF
    samples = from_request(sent, OtlpHttp(), "gzip", variant) if "http" in way else from_topic(sent, "otlp")
    labels = f"otel.scope.name=shop, service.name={way}"
    expected = {(f"queue{{{labels}, zone=süd}}", "value"): 2.5, (f"orders{{{labels}}}", "value"): 10}
    for histogram in ("wait", "lookup", "pause"):
        expected |= {(f"{histogram}{{{labels}}}", "rate"): 4, (f"{histogram}{{{labels}}}", "mean"): 1}
    assert values(samples) == expected
    assert counters(samples) == [False] + [True] * 7


@pytest.mark.parametrize(("version", "variant"), [(1, V1), (2, V2)])
def test_prometheus(version, variant):
    samples = from_request(recorded(f"prometheus.{version}"), RemoteWrite(Families()), "snappy", variant)
    found = {(series.partition("{")[0], channel): value for (series, channel), value in values(samples).items()}
    latency = "prometheus_http_request_duration_seconds"
    assert found["up", "value"] == 1
    assert found[latency, "rate"] > found[latency, "mean"] > 0  # a count, and its sum of seconds
    kinds = {cell[0].partition("{")[0]: kind for cell, kind in zip(cells(samples), counters(samples), strict=True)}
    stated = [kinds[name] for name in ("go_goroutines", "go_gc_duration_seconds", "go_gc_duration_seconds_count")]
    assert (kinds[latency], stated) == (True, [False, False, True] if version == 2 else [None] * 3)
