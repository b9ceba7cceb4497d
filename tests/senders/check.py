"""Real Telegraf, OpenTelemetry Collector and Prometheus 3, end to end. `make senders` builds them and runs this.

With TOCSIN_RECORD=1, a little of what they send replaces tests/fixtures/senders/, which test_recorded.py decodes.
"""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from stream.formats.remote_write import V1, V2
from tests.stream.cells import decode
from tests.stream.formats.producers import as_json, attributes, otlp_request
from tests.support.deployment import Deployment, wait_for
from tests.support.programs import get, running
from tests.tocsin.receiving.scraping import prometheus
from tests.tocsin.receiving.senders import post, receiver
from tests.tocsin.receiving.test_prometheus import through_an_outage
from tests.tocsin.receiving.test_recorded import FIXTURES, from_request
from tocsin.broker import free_port
from tocsin.receiving.metadata import Families
from tocsin.receiving.remote_write import RemoteWrite

PROGRAMS = Path(os.environ.get("TOCSIN_SENDERS", ".venv/senders")).resolve()
TOPICS = {"influx": "influx", "json": "telegraf", "msgpack": "telegraf", "otlp_proto": "otlp", "otlp_json": "otlp"}
SCORES = 5


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory):
    inputs = (f'[[input]]\ntopics = ["$PREFIX-{topic}"]\nformat = "{format}"\n' for topic, format in TOPICS.items())
    with Deployment(bootstrap, tmp_path_factory.mktemp("senders"), "".join(inputs)) as deployment:
        deployment.start().wait_until_ready()
        deployment.run(deployment.wire.watch(f"{deployment.prefix}-{topic}" for topic in TOPICS))
        with receiver(deployment) as deployment.receiver:
            yield deployment


@contextmanager
def relay(url):
    """Passes requests on, and keeps their `.bodies` and the answers' `.statuses`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = post(url + self.path, body, dict(self.headers))
            server.bodies.append(body)
            server.statuses.add(answer.status)
            self.send_response_only(answer.status)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.bodies, server.statuses = f"http://127.0.0.1:{server.server_port}", [], set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def keep(name, content):
    if os.environ.get("TOCSIN_RECORD"):
        FIXTURES.mkdir(exist_ok=True)
        (FIXTURES / name).write_bytes(content)


def record_at(deployment, topic, time_ms, name=b""):
    records = (record for record in deployment.raw(f"{deployment.prefix}-{topic}") if name in record)
    return next(record for record in records if decode(record, format=TOPICS[topic]).samples.time_ms[0] == time_ms)


def latest_score(deployment, name, **labels):
    """Once the series has had several."""

    def scores():
        return [one for one in deployment.events("scores", name=name) if labels.items() <= one["labels"].items()]

    wait_for(lambda: len(scores()) >= SCORES, f"scores of {name}")
    assert not deployment.events("rejected")
    return {channel: about["value"] for channel, about in scores()[-1]["channels"].items()}


def test_telegraf(deployment, tmp_path):
    formats = "influx", "json", "msgpack"
    with relay(deployment.receiver.url) as http:
        config = '[agent]\ninterval = "1s"\nflush_interval = "1s"\nhostname = "edge-7"\n[[inputs.system]]\n'
        for format in formats:
            config += f'[[outputs.kafka]]\nbrokers = ["{deployment.settings.bootstrap}"]\nname_prefix = "{format}_"\n'
            config += f'topic = "{deployment.prefix}-{format}"\ndata_format = "{format}"\n'
        config += f'[[outputs.http]]\nurl = "{http.url}/api/v1/write"\ndata_format = "prometheusremotewrite"\n'
        config += 'headers = {Content-Type = "application/x-protobuf", Content-Encoding = "snappy"}\n'
        (tmp_path / "telegraf.conf").write_text(config + "[[inputs.mem]]\n")
        with running(subprocess.Popen([PROGRAMS / "telegraf", "--config", tmp_path / "telegraf.conf"])):
            for format in formats:
                assert 0 < latest_score(deployment, f"{format}_mem")["used_percent"] < 100
            assert 0 < latest_score(deployment, "mem_used_percent")["value"] < 100
    assert http.statuses == {204}
    keep("telegraf.remote-write", http.bodies[1])
    time_ms = from_request(http.bodies[1], RemoteWrite(Families()), "snappy", V1).time_ms.max()
    for format in formats:
        keep(f"telegraf.{format}", record_at(deployment, format, time_ms, b"_mem"))


def shop_metrics(service, start_s, step):
    """A second apart: 10 orders, and 4 requests of 0.25 seconds."""
    times = {"startTimeUnixNano": f"{start_s}000000000", "timeUnixNano": f"{start_s + step}000000000"}
    totals, cumulative = times | {"count": 4 * step, "sum": step}, {"aggregationTemporality": 2}
    buckets = {"explicitBounds": [0.5], "bucketCounts": [4 * step, 0]}
    metrics = {
        "queue": {"gauge": {"dataPoints": [times | {"asDouble": 2.5, "attributes": attributes({"zone": "süd"})}]}},
        "orders": {"sum": {"dataPoints": [times | {"asInt": 10 * step}], "isMonotonic": True} | cumulative},
        "wait": {"histogram": {"dataPoints": [totals | buckets]} | cumulative},
        "lookup": {"exponentialHistogram": {"dataPoints": [totals | {"zeroCount": 4 * step}]} | cumulative},
        "pause": {"summary": {"dataPoints": [totals]}},
    }
    named = [{"name": name, **data} for name, data in metrics.items()]
    return otlp_request(named, attributes({"service.name": service}), "shop")


@pytest.mark.parametrize("way", ["otlp_proto", "otlp_json", "http_proto", "http_json"])
def test_the_collector(deployment, tmp_path, way):
    address, topic = f"127.0.0.1:{free_port()}", f"{deployment.prefix}-{way}"
    with relay(deployment.receiver.url) as http:
        if way in TOPICS:
            brokers = [deployment.settings.bootstrap]
            exporters = {"kafka": {"brokers": brokers, "metrics": {"topic": topic, "encoding": way}}}
        else:
            exporters = {"otlp_http": {"endpoint": http.url, "encoding": way.removeprefix("http_")}}
        pipelines = {"metrics": {"receivers": ["otlp"], "exporters": list(exporters)}}
        service = {"pipelines": pipelines, "telemetry": {"metrics": {"level": "none"}}}
        receivers = {"otlp": {"protocols": {"http": {"endpoint": address}}}}
        config = tmp_path / "collector.yaml"
        config.write_text(json.dumps({"receivers": receivers, "exporters": exporters, "service": service}))
        with running(subprocess.Popen([PROGRAMS / "otelcol", "--config", config])):
            wait_for(lambda: get(f"http://{address}/")[0], "the Collector")
            start_s = int(time.time())
            for step in range(1, SCORES + 3):
                body = as_json(shop_metrics(way, start_s, step))
                assert post(f"http://{address}/v1/metrics", body, {"Content-Type": "application/json"}).status == 200
                time.sleep(1)
            own = {"service.name": way}
            assert latest_score(deployment, "queue", zone="süd", **own) == {"value": 2.5}
            assert latest_score(deployment, "orders", **own) == {"value": 10}
            for name in ("wait", "lookup", "pause"):
                assert latest_score(deployment, name, **own) == {"rate": 4, "mean": 0.25}
    assert http.statuses <= {200}
    keep(f"collector.{way}", record_at(deployment, way, 1000 * (start_s + 1)) if way in TOPICS else http.bodies[0])


def prometheus_3(version):
    # Without this feature, 2.0 states no types.
    flags = ["--enable-feature=metadata-wal-records"] if version == 2 else []
    return {"binary": PROGRAMS / "prometheus", "flags": flags, "protobuf_message": V2 if version == 2 else V1}


@pytest.mark.parametrize("version", [1, 2])
def test_prometheus_3_with_native_histograms(deployment, tmp_path, version):
    names = "up|go_goroutines|go_gc_duration_seconds.*|prometheus_http_request_duration_seconds"
    only = [{"source_labels": ["__name__"], "regex": names, "action": "keep"}]
    scrape = {"job_name": f"v{version}", "scrape_native_histograms": True, "metric_relabel_configs": only}
    with relay(deployment.receiver.url) as http:
        options = prometheus_3(version) | {"send_native_histograms": True, "scrape": scrape}
        with prometheus(tmp_path, None, http.url, **options):
            own = {"job": f"v{version}"}
            assert latest_score(deployment, "up", **own) == {"value": 1}
            requests = latest_score(deployment, "prometheus_http_request_duration_seconds", **own)
            assert (requests.keys(), requests["rate"] > 0, requests["mean"] > 0) == ({"rate", "mean"}, True, True)
    assert http.statuses == {204}
    keep(f"prometheus.{version}", [body for body in http.bodies if len(body) < 2000][-1])


@pytest.mark.parametrize("version", [1, 2])
def test_prometheus_3_states_types_and_loses_nothing_while_kafka_is_stopped(tmp_path, version):
    assert through_an_outage(tmp_path, **prometheus_3(version)) >= 5
