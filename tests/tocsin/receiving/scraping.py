"""A real Prometheus that scrapes an exporter and writes to `tocsin receive`."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.prometheus import Prometheus


@contextmanager
def exporter():
    """Its `.address`. `scrapes` counts the scrapes, and `passing` is there while `.has_passing`."""
    scrapes = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            text = f"# TYPE scrapes counter\nscrapes {next(scrapes)}\n# TYPE disks_total gauge\ndisks_total 2\n"
            self.wfile.write((text + "node_load1 0.5\n" + "passing 1\n" * server.has_passing).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.has_passing = f"127.0.0.1:{server.server_port}", True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def prometheus(folder, target, receiver_url, binary=None, flags=(), scrape=(), **remote_write):
    """Yields a function that gives the times and values that it has stored of a series. The target None is itself."""
    server = Prometheus(folder, *flags, binary=binary)
    job = {"job_name": "test", "static_configs": [{"targets": [target or server.address]}], **dict(scrape)}
    soon = {"metadata_config": {"send_interval": "1s"}, "queue_config": {"batch_send_deadline": "200ms"}}
    writing = {"url": f"{receiver_url}/api/v1/write", **soon, **remote_write}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job], "remote_write": [writing]}
    (folder / "prometheus.yml").write_text(json.dumps(config))

    def stored(name):
        points = (point for series in server.query(f"{name}[1h]") for point in series["values"])
        return [(round(time_s * 1000), float(value)) for time_s, value in points]

    with server.running():
        yield stored
