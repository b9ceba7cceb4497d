"""The same samples as each producer writes them, with its own libraries where it has any."""

import io
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import fastavro
import msgpack
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.formats.registry import FORMATS


class Sample(NamedTuple):
    name: str
    labels: dict
    time_ms: int
    values: dict


def as_json(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def rfc3339(time_ms):
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time_ms)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def native(sample):
    values = sample.values if list(sample.values) == ["value"] else {"values": sample.values}
    return {"name": sample.name, "labels": sample.labels, "timestamp": sample.time_ms, **values}


def influx(sample):
    def escaped(text, special=" ,="):
        return "".join("\\" + character if character in special else character for character in text)

    tags = "".join(f",{escaped(tag)}={escaped(text)}" for tag, text in sample.labels.items())
    fields = ",".join(f"{escaped(field)}={value!r}" for field, value in sample.values.items())
    return f"{escaped(sample.name, ' ,')}{tags} {fields} {sample.time_ms}000000\n".encode()


def telegraf(sample, **time):
    return {"fields": sample.values, "name": sample.name, "tags": sample.labels, **time}


def prometheus(sample):
    labels, value = {"__name__": sample.name, **sample.labels}, repr(sample.values["value"])
    return {"labels": labels, "name": sample.name, "timestamp": rfc3339(sample.time_ms), "value": value}


def vector(sample):
    head = {"name": sample.name, "tags": sample.labels, "timestamp": rfc3339(sample.time_ms)}
    return {**head, "kind": "absolute", "gauge": sample.values}


def attributes(labels):
    return [{"key": key, "value": {"stringValue": text}} for key, text in labels.items()]


def otlp_request(metrics, resource=(), scope=None):
    scoped = {"metrics": metrics} | ({"scope": {"name": scope}} if scope else {})
    return {"resourceMetrics": [{"resource": {"attributes": list(resource)}, "scopeMetrics": [scoped]}]}


def otlp(samples):
    """A metric for each point, which is the most work per sample that a collector can give."""

    def point(sample):
        time, value = f"{sample.time_ms}000000", sample.values["value"]
        return {"attributes": attributes(sample.labels), "timeUnixNano": time, "asDouble": value}

    return otlp_request([{"name": one.name, "gauge": {"dataPoints": [point(one)]}} for one in samples])


def as_protobuf(request):
    request = json.loads(json.dumps(request), parse_constant=str)  # it wants NaN in quotes
    return ParseDict(request, MetricsData()).SerializeToString()


def flat(sample):
    return {"metric": sample.name, "ts": sample.time_ms, **sample.labels, **sample.values}


def flat_schema(sample):
    fields = [("metric", "string"), ("ts", {"type": "long", "logicalType": "timestamp-millis"})]
    fields += [(label, ["null", "string"]) for label in sample.labels] + [(name, "double") for name in sample.values]
    return {"type": "record", "name": "Flat", "fields": [{"name": name, "type": kind} for name, kind in fields]}


def as_avro(schema, document, schema_id=1):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, document)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


class Producer(NamedTuple):
    format: str
    write: object  # a sample into a record
    has_channels: bool = False
    write_batch: object = None


PRODUCERS = {
    "native JSON": Producer("native", lambda s: as_json(native(s)), True, lambda ss: as_json(list(map(native, ss)))),
    "native msgpack": Producer(
        "native", lambda s: msgpack.packb(native(s)), True, lambda ss: msgpack.packb(list(map(native, ss)))
    ),
    "line protocol": Producer("influx", influx, True, lambda ss: b"".join(map(influx, ss))),
    "Telegraf JSON": Producer(
        "telegraf",
        lambda s: as_json(telegraf(s, timestamp=s.time_ms)) + b"\n",
        True,
        lambda ss: as_json({"metrics": [telegraf(s, timestamp=s.time_ms) for s in ss]}),
    ),
    "Telegraf msgpack": Producer(
        "telegraf", lambda s: msgpack.packb(telegraf(s, time=msgpack.Timestamp.from_unix_nano(s.time_ms * 10**6))), True
    ),
    "Prometheus adapter": Producer("prometheus", lambda s: as_json(prometheus(s))),
    "OTLP protobuf": Producer("otlp", lambda s: as_protobuf(otlp([s])), False, lambda ss: as_protobuf(otlp(ss))),
    "OTLP JSON": Producer("otlp", lambda s: as_json(otlp([s])), False, lambda ss: as_json(otlp(ss))),
    "Vector json": Producer("vector", lambda s: as_json(vector(s))),
    "Vector native_json": Producer("vector", lambda s: as_json({"metric": vector(s)})),
    "mapped JSON": Producer("json", lambda s: as_json(flat(s)), True, lambda ss: as_json(list(map(flat, ss)))),
    "Avro": Producer("avro", lambda s: as_avro(flat_schema(s), flat(s)), True),
}


def decoder_like(format, sample, registry):
    """A decoder of samples with this one's labels and channels."""
    registry.answers["/schemas/ids/1"] = {"schema": json.dumps(flat_schema(sample))}
    fields = {"name_field": "metric", "time": "ts", "labels": list(sample.labels), "values": list(sample.values)}
    settings = {"fields": fields, "schema_registry": registry.url}
    return decoder_for(Input(format=format, **{key: settings[key] for key in FORMATS[format].needs}))


@contextmanager
def mock_registry():
    """A Schema Registry on loopback, with `.answers` by path, a `.failure` (status, body) to give, and `.requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            known = (200, server.answers[self.path]) if self.path in server.answers else server.unknown
            status, body = server.failure or known
            self.send_response(status)
            self.end_headers()
            self.wfile.write(as_json(body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.failure, server.requests = {}, None, []
        server.unknown = 404, {"error_code": 40403}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
