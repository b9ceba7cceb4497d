"""`tocsin receive` as a process, on a real broker."""

import gzip
import http.client
import json
import random
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from functools import reduce
from urllib.parse import urlsplit

import pytest
import trustme
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from stream.kafka.batches import MAX_BATCH_BYTES
from tests.stream.cells import cells, counters
from tests.stream.formats.producers import Sample, as_json, as_protobuf, otlp, otlp_request
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import get
from tests.tocsin.receiving.senders import (
    COUNTER,
    HEADERS,
    STALE,
    Series,
    field,
    post,
    received,
    receiver,
    snappy,
    varint,
    write_request,
)
from tocsin.receiving.limits import MAX_BODY_BYTES, MAX_INFLATED_BYTES
from tocsin.receiving.server import MAX_HELD_BYTES

T = 1_798_761_600_000
PROTOBUF, JSON = ({"Content-Type": f"application/{kind}"} for kind in ("x-protobuf", "json"))
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory):
    with Deployment(bootstrap, tmp_path_factory.mktemp("receive")) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def server(deployment):
    with receiver(deployment) as server:
        yield server


def one(name, time_ms=T, value=1):
    return Series({"__name__": name}, [(time_ms, value)])


def named(deployment, name):
    samples = received(deployment)
    return samples.take([cell[0].startswith(name) for cell in cells(samples)] or slice(0))


def written(answer):
    return [int(answer.headers[f"X-Prometheus-Remote-Write-{kind}-Written"]) for kind in ("Samples", "Histograms")]


@pytest.mark.parametrize("version", [1, 2])
def test_success_means_that_kafka_has_it(deployment, server, version):
    answer = server.write(version, one(f"good{version}"))
    assert answer[:2] == (204, b"")
    assert cells(named(deployment, f"good{version}")) == [(f"good{version}", "value", T, 1)]
    assert version == 1 or written(answer) == [1, 0]
    assert server.write(version).status == 204
    assert server.url.startswith("http://127.0.0.1:")


def test_a_partial_write_is_a_400_that_says_what_was_taken(deployment, server):
    answer = server.write(2, one("partial"), one(""))
    assert (answer.status, written(answer), len(named(deployment, "partial"))) == (400, [1, 0], 1)
    assert answer.body == b"1 of the request's samples refused, and the rest taken: the series has no name\n"
    metrics = get(f"{server.url}/metrics")[1]
    assert 'tocsin_receive_refused_samples_total{protocol="remote_write"} 1.0' in metrics


@pytest.mark.parametrize(("headers", "write"), [(PROTOBUF, as_protobuf), (JSON, as_json)])
def test_otlp_is_answered_in_its_own_encoding(deployment, server, headers, write):
    def send(*names, **more):
        body = write(otlp([Sample(name, {}, T, {"value": 2.5}) for name in names]))
        answer = post(f"{server.url}/v1/metrics", gzip.compress(body) if more else body, headers | more)
        assert answer.headers["Content-Type"] == headers["Content-Type"]
        return answer[:2]

    name = f"otlp.{write.__name__}"
    assert send(name) == send(name, **GZIP) == (200, b"{}" if headers is JSON else b"")
    status, body = send(name, "", "")
    if headers is JSON:
        assert json.loads(body)["partialSuccess"]["rejectedDataPoints"] == "2"
    else:
        assert ExportMetricsServiceResponse.FromString(body).partial_success.rejected_data_points == 2
    assert (status, cells(named(deployment, name))) == (200, [(name, "value", T, 2.5)] * 3)
    reason = "the series has no name"
    assert send("") == (400, json.dumps({"message": reason}).encode() if headers is JSON else field(2, reason))
    assert post(f"{server.url}/v1/metrics", write({}), headers).status == 200


def test_an_otlp_point_without_a_value_is_a_stale_marker(deployment, server):
    point = {"timeUnixNano": f"{T}000000", "flags": 1}
    request = otlp_request([{"name": f"gone.{kind}", kind: {"dataPoints": [point]}} for kind in ("sum", "histogram")])
    assert post(f"{server.url}/v1/metrics", as_protobuf(request), PROTOBUF).status == 200
    assert named(deployment, "gone.").value.tobytes() == STALE * 3


def nested(body, *numbers):
    return reduce(lambda inner, number: field(number, inner), numbers, body)


WRITE, METRICS = "/api/v1/write", "/v1/metrics"
VALUELESS = otlp_request([{"name": "x", "gauge": {"dataPoints": [{"timeUnixNano": f"{T}000000"}]}}])
BAD = {
    "not snappy": (WRITE, lambda: write_request(1, one("x")), HEADERS[1], 400, "not valid snappy"),
    "no body": (WRITE, lambda: b"", HEADERS[1], 400, "not valid snappy"),
    "not protobuf": (WRITE, lambda: snappy(b"up 1\n"), HEADERS[1], 400, "not a prometheus.WriteRequest"),
    "another message": (WRITE, bytes, {"Content-Type": "application/x-protobuf;proto=v3"}, 415, "proto=v3"),
    "another type": (WRITE, bytes, JSON, 415, "send application/x-protobuf"),
    "zstd": (WRITE, bytes, HEADERS[1] | {"Content-Encoding": "zstd"}, 415, "send snappy"),
    "snappy bomb": (WRITE, lambda: varint(2**32 - 1), HEADERS[1], 413, "32 MiB when decompressed"),
    "gzip bomb": (METRICS, lambda: gzip.compress(bytes(MAX_INFLATED_BYTES + 1), 1), JSON | GZIP, 413, "32 MiB when"),
    "large": (METRICS, lambda: bytes(MAX_BODY_BYTES + 1), JSON, 413, "over 20 MiB"),
    "large, in chunks": (METRICS, lambda: iter([bytes(1 << 20)] * 21), JSON, 413, "over 20 MiB"),
    "empty points": (METRICS, lambda: nested(b"\n\0" * 2_000_001, 5, 2, 2, 1), PROTOBUF, 413, "2,000,000 points"),
    "empty objects": (METRICS, lambda: b'{"resourceMetrics":[%b{}]}' % (b"{}," * 2_000_000), JSON, 413, "2,000,000"),
    "empty series": (WRITE, lambda: snappy(b"\n\0" * 1_000_001), HEADERS[1], 413, "1,000,000 samples, series"),
    "gzip cut short": (METRICS, lambda: gzip.compress(b"{}")[:-4], JSON | GZIP, 400, "not valid gzip"),
    "not JSON": (METRICS, lambda: b"{", JSON, 400, "truncated"),
    "not OTLP": (METRICS, lambda: b"up 1\n", PROTOBUF, 400, "not OTLP protobuf"),
    "a native sample": (METRICS, lambda: b'{"name": "x", "value": 1}', JSON, 400, "resourceMetrics"),
    "no value": (METRICS, lambda: json.dumps(VALUELESS).encode(), JSON, 400, "has no value"),
    "no value in protobuf": (METRICS, lambda: as_protobuf(VALUELESS), PROTOBUF, 400, "has no value"),
    "another path": ("/api/v1/push", bytes, HEADERS[1], 404, WRITE),
    "text": (METRICS, bytes, {"Content-Type": "text/plain"}, 415, "application/json"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_is_told_why(server, case):
    path, body, headers, status, words = BAD[case]
    answer = post(server.url + path, body(), headers)
    assert answer.status == status
    assert words.encode() in answer.body


def test_a_browser_at_the_right_path_is_told_to_post(server):
    status, advice = get(server.url + WRITE)
    assert (status, advice.split()[0]) == (405, "POST")


def test_a_request_may_be_larger_than_a_kafka_message(deployment, server):
    rng = random.Random(0)
    series = [Series({"__name__": "large", "id": rng.randbytes(4000).hex()}, [(T, index)]) for index in range(1500)]
    assert 4000 * len(series) > MAX_BATCH_BYTES * deployment.settings.partitions
    assert server.write(1, *series).status == 204
    assert sorted(named(deployment, "large").value) == list(range(1500))


def test_a_full_receiver_asks_for_a_retry_and_frees_what_lost_senders_held(server):
    address = urlsplit(server.url)
    head = f"POST {METRICS} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {MAX_BODY_BYTES}"
    with ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection((address.hostname, address.port))) for _ in range(4)]
        for sender in slow:
            sender.sendall(f"{head}\r\n\r\n".encode() + bytes(MAX_HELD_BYTES // 4 + 1))
        [refused], _, _ = select.select(slow, [], [], LIMIT_S)
        with closing(http.client.HTTPResponse(refused)) as answer:
            answer.begin()
            assert (answer.status, answer.headers["Retry-After"], b"is full" in answer.read()) == (503, "2", True)
    wait_for(lambda: post(server.url + METRICS, b"{}" + b" " * (17 << 20), JSON).status == 200, "room")


def test_another_receiver_with_tls_and_a_token_knows_the_types_that_the_first_was_told(deployment, server, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(tls)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "both.pem")
    assert server.write(1, metadata=[("typed_early", COUNTER)]).status == 204
    with receiver(deployment, TOCSIN_RECEIVE_TOKEN="s3cret", TOCSIN_RECEIVE_TLS_CERT_FILE=str(pem)) as other:

        def write(name, authorization="Bearer s3cret"):
            headers = HEADERS[1] | {"Authorization": authorization}
            return post(other.url + WRITE, snappy(write_request(1, one(name))), headers, tls).status

        assert [write("denied", wrong) for wrong in ("", "Bearer s3cre", "Basic s3cret", "Bearer é")] == [401] * 4
        assert post(other.url + METRICS, b"{}", JSON, tls).status == 401
        assert (write("typed_early"), len(named(deployment, "denied"))) == (204, 0)
        assert counters(named(deployment, "typed_early")) == [True]
        assert server.write(1, metadata=[("typed_late", COUNTER)]).status == 204
        wait_for(lambda: write("typed_late") and counters(named(deployment, "typed_late"))[-1], "the type to spread")
        assert ("s3cret" in other.said(), other.said().count("refusing requests")) == (False, 1)
        other.terminate()
        assert other.wait(LIMIT_S) == 0


def test_a_port_in_use_is_named(deployment, server):
    process = deployment.spawn("receive", "--port", urlsplit(server.url).port, stderr=subprocess.PIPE)
    assert "address already in use; see --host and --port" in process.communicate(timeout=LIMIT_S)[1]
